"""The `paper` preset: a class is the descriptors that its images have in common, weighted by rarity.

The paper calls this a class's Cubist representation. It knows nothing of where a descriptor lies.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from eigencontour_d2.grouping import stored
from eigencontour_d2.grouping.description import (
    PAIR_CHANNELS,
    PAIR_STROKES,
    PAPER_CHANNELS,
    Channel,
    Description,
    dimensions,
)
from eigencontour_d2.grouping.metric import as_keys, as_queries, fit_whitening, whiten
from eigencontour_d2.parallel import across_cores

ALL_PAIRS_UP_TO = 8  # images in a class; beyond it each image meets only the next few
SAME_DISTANCE = 0.25  # squared, and whitened: a descriptor this near to a pooled one adds nothing
FAR = 6.0  # at this squared distance or more, an image lacks a descriptor altogether
SHARPNESS = 1.5
MIN_CHANCE = 0.05  # other classes may have no such descriptors at all


class Prototypes(NamedTuple):
    """The descriptors of all classes in one channel."""

    whitening: np.ndarray
    keys: np.ndarray
    labels: np.ndarray
    tolerances: (
        np.ndarray
    )  # the usual squared distance to the nearest descriptor in an image of another class
    weights: np.ndarray
    chance: np.ndarray  # the usual similarity in other classes

    def queries(self, description: Description, channel: Channel) -> np.ndarray:
        return as_queries(whiten(description.channels[channel].vectors, self.whitening))


@dataclass(frozen=True)
class CubistModel:
    class_count: int
    prototypes: dict[Channel, Prototypes]
    strokes: dict[Channel, np.ndarray]
    enabled: np.ndarray  # for each channel

    channels = PAPER_CHANNELS
    trims_margins = False

    @classmethod
    def learn(cls, descriptions: Sequence[Description], labels: np.ndarray) -> "CubistModel":
        learned = list(
            across_cores(lambda channel: _learn_channel(channel, descriptions, labels), cls.channels)
        )
        prototypes = {channel: each[0] for channel, each in zip(cls.channels, learned, strict=True)}
        strokes = {}
        for channel in PAIR_CHANNELS:
            sources = learned[cls.channels.index(channel)][1]
            strokes[channel] = np.concatenate([each.strokes[channel] for each in descriptions])[sources]
        return cls(int(labels.max()) + 1, prototypes, strokes, np.ones(len(cls.channels)))

    def match(self, description: Description) -> np.ndarray:
        """The weighted similarities, summed for each channel and class."""
        sums = []
        for channel, each in self.prototypes.items():
            similarities = _similarity(
                _nearest(each.queries(description, channel), each.keys), each.tolerances
            )
            sums.append(np.bincount(each.labels, each.weights * similarities, self.class_count))
        return np.array(sums)

    def score(self, matches: np.ndarray) -> np.ndarray:
        """How many times better than chance each class is matched."""
        return self.enabled @ matches / self._chance

    @cached_property
    def _chance(self) -> np.ndarray:
        sums = [
            np.bincount(p.labels, p.weights * p.chance, self.class_count) for p in self.prototypes.values()
        ]
        return self.enabled @ np.array(sums) + 1e-6

    def restricted(self, enabled: np.ndarray, training_matches: np.ndarray) -> "CubistModel":
        """The same model on some of its channels. It has nothing to fit again."""
        return replace(self, enabled=enabled)

    def evidence(self, description: Description) -> dict[Channel, np.ndarray]:
        """What each of the image's descriptors adds to each class's score."""
        evidence = {}
        for channel, each in self.prototypes.items():
            queries = each.queries(description, channel)
            evidence[channel] = np.zeros((len(queries), self.class_count))
            if len(queries):
                votes = each.weights * _similarity(_nearest(queries, each.keys), each.tolerances)
                nearest = (queries @ each.keys).argmax(axis=0)
                np.add.at(evidence[channel], (nearest, each.labels), votes / self._chance[each.labels])
        return evidence

    def weights(self, channel: Channel) -> tuple[np.ndarray, np.ndarray]:
        """The class and the weight of each stored descriptor."""
        return self.prototypes[channel].labels, self.prototypes[channel].weights

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {f"{channel}_strokes": strokes for channel, strokes in self.strokes.items()}
        for channel, each in self.prototypes.items():
            arrays |= {f"{channel}_{name}": array for name, array in each._asdict().items()}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], class_count: int) -> "CubistModel":
        prototypes, strokes = {}, {}
        for channel in cls.channels:
            size, labels = dimensions(channel), stored.class_numbers(arrays, f"{channel}_labels", class_count)
            columns = [
                stored.numbers(arrays, f"{channel}_{name}", len(labels)) for name in Prototypes._fields[3:]
            ]
            if any((column <= 0).any() for column in columns):
                raise ValueError(f"{channel} has a tolerance, weight or chance that is not above 0")
            whitening = stored.numbers(arrays, f"{channel}_whitening", size + 1, size)
            keys = stored.numbers(arrays, f"{channel}_keys", size + 2, len(labels))
            prototypes[channel] = Prototypes(whitening, keys, labels, *columns)
            if channel in PAIR_CHANNELS:
                strokes[channel] = stored.numbers(arrays, f"{channel}_strokes", len(labels), *PAIR_STROKES)
        return cls(class_count, prototypes, strokes, np.ones(len(cls.channels)))


def _nearest(queries: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """For each key, the squared distance to the nearest query."""
    return np.maximum(-2 * (queries @ keys).max(axis=0, initial=-FAR / 2), 0)


def _similarity(distances: np.ndarray, tolerances: np.ndarray) -> np.ndarray:
    return np.exp(-SHARPNESS * distances / tolerances) * (distances < FAR)


def common_descriptors(images: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Average the mutual nearest neighbours of each two images, and pool the averages that differ.

    Also gives, for each result, the row of the concatenated `images` that it came from.
    """
    starts = np.cumsum([0, *map(len, images)])
    present = [i for i, vectors in enumerate(images) if len(vectors)]
    if len(present) < 2:
        return np.concatenate(images), np.arange(starts[-1])
    reach = len(present) if len(present) <= ALL_PAIRS_UP_TO else ALL_PAIRS_UP_TO // 2
    pool, sources = images[0][:0], np.zeros(0, np.intp)
    for position, a in enumerate(present):
        for b in present[position + 1 : position + 1 + reach]:
            closeness = as_queries(images[a]) @ as_keys(images[b])
            partners = closeness.argmax(axis=1)
            mutual = np.flatnonzero(closeness.argmax(axis=0)[partners] == np.arange(len(partners)))
            averages = (images[a][mutual] + images[b][partners[mutual]]) / 2
            differs = _nearest(as_queries(pool), as_keys(averages)) > SAME_DISTANCE
            pool, sources = np.vstack([pool, averages[differs]]), np.r_[sources, starts[a] + mutual[differs]]
    return pool, sources


def _learn_channel(
    channel: Channel, descriptions: Sequence[Description], labels: np.ndarray
) -> tuple[Prototypes, np.ndarray]:
    """The prototypes, and for each one the training descriptor that stands for it in pictures."""
    whitening = fit_whitening(channel, descriptions)
    images = [whiten(each.channels[channel].vectors, whitening) for each in descriptions]
    row_labels = np.repeat(labels, [len(vectors) for vectors in images])
    pools, sources = [], []
    for label in range(labels.max() + 1):
        pool, rows = common_descriptors([images[i] for i in np.flatnonzero(labels == label)])
        pools.append(pool)
        sources.append(np.flatnonzero(row_labels == label)[rows])
    owners, keys = row_labels[np.concatenate(sources)], as_keys(np.concatenate(pools))

    def mean_over_others(values: np.ndarray, value_labels: np.ndarray) -> np.ndarray:
        return values.mean(axis=0, where=value_labels[:, None] != owners)

    def typical_distance(distances: np.ndarray, value_labels: np.ndarray) -> np.ndarray:
        return np.exp(mean_over_others(np.log(distances + 1e-3), value_labels))

    to_images = np.array([_nearest(as_queries(vectors), keys) for vectors in images])
    tolerances = typical_distance(to_images, labels)
    chance = mean_over_others(_similarity(to_images, tolerances), labels).clip(MIN_CHANCE)
    # The paper's cross-correlation: every class's representation is matched against every other's.
    to_classes = np.array([_nearest(as_queries(pool), keys) for pool in pools])
    weights = np.sqrt(typical_distance(to_classes, np.arange(len(pools))))
    return Prototypes(whitening, keys, owners, tolerances, weights, chance), np.concatenate(sources)
