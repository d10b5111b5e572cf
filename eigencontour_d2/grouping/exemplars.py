"""The `default` preset: match an image with every training image, and weigh those scores linearly.

Each descriptor finds its nearest in a training image, by shape and by position, as the image is and mirrored.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from eigencontour_d2.grouping import contexts, stored
from eigencontour_d2.grouping.description import (
    CONTEXTS,
    MOST,
    PAIR_CHANNELS,
    PAIR_STROKES,
    Channel,
    Description,
    Descriptors,
    dimensions,
    mirror,
)
from eigencontour_d2.grouping.edges import SIGMAS
from eigencontour_d2.grouping.metric import as_keys, as_queries, embedded_dimensions, fit_whitening, whiten
from eigencontour_d2.parallel import across_cores, kernel

# Each kind's weight and scales. Textures, and areas and clusters at every scale, would add only time.
KINDS = {
    "contexts": (1.0, (CONTEXTS.sigma,)),
    "contours": (0.11, SIGMAS),
    "pairs": (0.06, SIGMAS),
    "areas": (0.06, (1, 3)),
    "clusters": (0.06, (1, 3)),
}
CONTEXT_PLACE_WEIGHT = 1.8  # a shift by the image's side, against a context's length of 1
PLACE_WEIGHT = 2.5
SHAPE_WEIGHT = 0.9
MIRROR_HANDICAP = 0.93  # a mirrored match must be clearly the better one, or it only adds chance matches
RIDGE = 0.03

CHANNELS = tuple(Channel(kind, sigma) for kind, (_, sigmas) in KINDS.items() for sigma in sigmas)
_CHANNEL_WEIGHTS = np.array([KINDS[channel.kind][0] for channel in CHANNELS], np.float32)
_VIEW_WEIGHTS = np.array([[1], [MIRROR_HANDICAP]], np.float32)


def _context_reach() -> np.ndarray:
    """For each stored context, the plain and mirrored query rows within three grid steps, then -1s."""
    query_places = np.vstack([contexts.PLACES, contexts.PLACES * (-1, 1) + (1, 0)])
    is_near = np.linalg.norm(contexts.PLACES[:, None] - query_places, axis=-1) < 3.05 * contexts.SPACING
    rows = np.argsort(~is_near, axis=1, kind="stable")[:, : is_near.sum(axis=1).max()]
    return np.where(np.take_along_axis(is_near, rows, axis=1), rows, -1)


_CONTEXT_REACH = _context_reach()


class Exemplars(NamedTuple):
    """The descriptors of all training images in one channel."""

    channel: Channel
    whitening: np.ndarray
    keys: np.ndarray  # slots x columns x images; a slot that an image does not fill is all 0

    @classmethod
    def collect(cls, channel: Channel, descriptions: Sequence[Description]) -> "Exemplars":
        whitening = fit_whitening(channel, descriptions)
        keys = np.zeros((*_key_shape(channel), len(descriptions)), np.float32)
        for image, description in enumerate(descriptions):
            vectors = _embed(channel, description.channels[channel], whitening)
            keys[: len(vectors), :, image] = as_keys(vectors).T
        return cls(channel, whitening, keys)

    def similarities(self, description: Description) -> np.ndarray:
        """max(0, 1 - d^2 / 2)^2 to the nearest: (as it is, mirrored) x descriptors x training images."""
        channel, whitening, keys = self
        plain = description.channels[channel]
        both = Descriptors(*map(np.concatenate, zip(plain, mirror(channel, plain), strict=True)))
        queries = as_queries(_embed(channel, both, whitening))
        queries[:, -1] += 1
        reach = _CONTEXT_REACH if channel == CONTEXTS else _full_reach(len(queries))
        best = np.zeros((len(queries), keys.shape[2]), np.float32)
        if len(queries):
            _keep_best(queries, keys, reach, np.empty_like(queries), np.empty_like(best), best)
        return np.square(best, out=best).reshape(2, len(plain.vectors), keys.shape[2])


@dataclass(frozen=True)
class ExemplarModel:
    exemplars: list[Exemplars]
    labels: np.ndarray  # of the training images
    coefficients: np.ndarray  # training images x classes
    offsets: np.ndarray
    # These two are only drawn. They have a row for each stored descriptor, image by image.
    rarities: dict[Channel, np.ndarray]
    strokes: dict[Channel, np.ndarray]
    channel_weights: np.ndarray = field(default_factory=_CHANNEL_WEIGHTS.copy)

    channels = CHANNELS
    trims_margins = True

    @classmethod
    def learn(cls, descriptions: Sequence[Description], labels: np.ndarray) -> "ExemplarModel":
        exemplars = [Exemplars.collect(channel, descriptions) for channel in CHANNELS]

        def match_training_image(image: int) -> tuple[np.ndarray, list[np.ndarray]]:
            similarities = [each.similarities(descriptions[image]) for each in exemplars]
            others = (labels != labels[image]).astype(np.float32)
            rarities = [1 - values[0] @ others / others.sum() for values in similarities]
            return _views(_means(similarities), _CHANNEL_WEIGHTS).max(axis=0), rarities

        rows, rarities = zip(*across_cores(match_training_image, range(len(labels))), strict=True)
        return cls(
            exemplars,
            labels,
            *_fit_ridge(np.array(rows), labels),
            dict(zip(CHANNELS, map(np.concatenate, zip(*rarities, strict=True)), strict=True)),
            {
                channel: np.concatenate([d.strokes[channel] for d in descriptions])
                for channel in PAIR_CHANNELS
            },
        )

    def match(self, description: Description) -> np.ndarray:
        """Mean similarities: channels x (as it is, mirrored) x training images."""
        return _means(each.similarities(description) for each in self.exemplars)

    def score(self, matches: np.ndarray) -> np.ndarray:
        """About 1 for a training image's own class, and 0 on average."""
        return _views(matches, self.channel_weights).max(axis=-2) @ self.coefficients + self.offsets

    def restricted(self, enabled: np.ndarray, training_matches: np.ndarray) -> "ExemplarModel":
        """The model that learning would have given from only some of the channels."""
        weights = self.channel_weights * enabled.astype(np.float32)
        coefficients, offsets = _fit_ridge(_views(training_matches, weights).max(axis=-2), self.labels)
        return replace(self, channel_weights=weights, coefficients=coefficients, offsets=offsets)

    def evidence(self, description: Description) -> dict[Channel, np.ndarray]:
        """What each of the image's descriptors adds to each class's score."""
        similarities = [each.similarities(description) for each in self.exemplars]
        is_mirrored = _views(_means(similarities), self.channel_weights).argmax(axis=0)
        evidence = {}
        for channel, weight, values in zip(CHANNELS, self.channel_weights, similarities, strict=True):
            plain, mirrored = values * _VIEW_WEIGHTS[:, None] * weight / max(values.shape[1], 1)
            evidence[channel] = np.where(is_mirrored, mirrored, plain) @ self.coefficients
        return evidence

    def weights(self, channel: Channel) -> tuple[np.ndarray, np.ndarray]:
        """The class of each stored descriptor, and 1 less its mean similarity to images of other classes."""
        keys = self.exemplars[CHANNELS.index(channel)].keys
        return np.repeat(self.labels, _filled_slots(keys)), self.rarities[channel]

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {"labels": self.labels, "coefficients": self.coefficients, "offsets": self.offsets}
        for channel, whitening, keys in self.exemplars:
            arrays |= {f"{channel}_whitening": whitening, f"{channel}_keys": keys}
            arrays[f"{channel}_rarities"] = self.rarities[channel]
        return arrays | {f"{channel}_strokes": strokes for channel, strokes in self.strokes.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], class_count: int) -> "ExemplarModel":
        labels = stored.class_numbers(arrays, "labels", class_count)
        if len(set(labels)) < class_count:
            raise ValueError("a class has no training image")
        exemplars, rarities, strokes = [], {}, {}
        for channel in CHANNELS:
            shape = dimensions(channel) + 1, embedded_dimensions(channel)
            keys = stored.numbers(arrays, f"{channel}_keys", *_key_shape(channel), len(labels))
            exemplars.append(Exemplars(channel, stored.numbers(arrays, f"{channel}_whitening", *shape), keys))
            count = _filled_slots(keys).sum()
            rarities[channel] = stored.numbers(arrays, f"{channel}_rarities", count)
            if channel in PAIR_CHANNELS:
                strokes[channel] = stored.numbers(arrays, f"{channel}_strokes", count, *PAIR_STROKES)
        coefficients = stored.numbers(arrays, "coefficients", len(labels), class_count)
        offsets = stored.numbers(arrays, "offsets", class_count)
        return cls(exemplars, labels, coefficients, offsets, rarities, strokes)


def _fit_ridge(similarities: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Kernel ridge regression, from the similarities among the training images to their classes."""
    usual = similarities.mean(axis=0, dtype=float)
    centred = similarities - usual
    centred -= centred.mean(axis=1, keepdims=True)
    # Without this scaling, a class with many images would outscore one with few.
    counts = np.bincount(labels)
    targets = np.diag(np.sqrt(counts.mean() / counts))[labels]
    targets -= targets.mean(axis=0)
    # Nearest-neighbour similarities are not quite a kernel. Their asymmetry is a measure of their noise,
    # and a negative eigenvalue must not cancel the ridge.
    values, axes = np.linalg.eigh((centred + centred.T) / 2)
    noise = np.linalg.norm(centred - centred.T) / 2 / np.sqrt(len(labels))
    coefficients = axes / (abs(values) + noise + RIDGE * abs(values).mean() + 1e-6) @ (axes.T @ targets)
    coefficients -= coefficients.mean(axis=0)
    return coefficients.astype(np.float32), (-usual @ coefficients).astype(np.float32)


def _means(similarities: Iterable[np.ndarray]) -> np.ndarray:
    return np.array([values.sum(axis=1) / max(values.shape[1], 1) for values in similarities])


def _views(matches: np.ndarray, channel_weights: np.ndarray) -> np.ndarray:
    return np.einsum("c,...cvn->...vn", channel_weights, matches) * _VIEW_WEIGHTS


def _filled_slots(keys: np.ndarray) -> np.ndarray:
    return np.count_nonzero(keys[:, -1], axis=0)


@cache
def _full_reach(query_count: int) -> np.ndarray:
    return np.tile(np.arange(query_count), (MOST, 1))


def _key_shape(channel: Channel) -> tuple[int, int]:
    return len(contexts.PLACES) if channel == CONTEXTS else MOST, embedded_dimensions(channel) + 4


def _embed(channel: Channel, descriptors: Descriptors, whitening: np.ndarray) -> np.ndarray:
    vectors = whiten(descriptors.vectors, whitening)
    if channel == CONTEXTS:
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-6
        return np.hstack([vectors, CONTEXT_PLACE_WEIGHT * (descriptors.places - 0.5)], dtype=np.float32)
    return np.hstack([SHAPE_WEIGHT * vectors, PLACE_WEIGHT * (descriptors.places - 0.5)], dtype=np.float32)


@kernel
def _keep_best(
    queries: np.ndarray,
    keys: np.ndarray,
    reach: np.ndarray,
    gathered: np.ndarray,
    products: np.ndarray,
    best: np.ndarray,
) -> None:
    """One slot at a time, so that its products are still in the cache when they are compared."""
    for slot in range(len(keys)):
        count = 0
        for row in reach[slot]:
            if row >= 0:
                for column in range(queries.shape[1]):
                    gathered[count, column] = queries[row, column]
                count += 1
        np.dot(gathered[:count], keys[slot], products[:count])
        for i in range(count):
            new, old = products[i], best[reach[slot, i]]
            for image in range(len(old)):
                old[image] = new[image] if new[image] > old[image] else old[image]
