"""Which descriptors of an image spoke for a class, and where they lie."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from eigencontour_d2.grouping.contexts import PLACES
from eigencontour_d2.grouping.description import CONTEXTS, Channel, Description


class WeightedPair(NamedTuple):
    weight: float
    sigma: int
    segments: np.ndarray  # two polylines of (x, y) points


class Explanation(NamedTuple):
    """Evidence is what descriptors add to the class's score, less what they add to the average class's."""

    class_name: str
    pairs: list[WeightedPair]  # those with the most evidence, in pixels of the image
    by_kind: dict[str, float]  # the evidence from each kind of descriptor
    contexts: np.ndarray | None  # rows of x, y and evidence; None under `paper`

    def to_json(self) -> dict[str, Any]:
        pairs = [{**pair._asdict(), "segments": pair.segments.round(1).tolist()} for pair in self.pairs]
        return {"class": self.class_name, "evidence": self.by_kind, "pairs": pairs}


def explain(
    description: Description,
    evidence: Mapping[Channel, np.ndarray],
    class_name: str,
    label: int,
    pair_count: int,
) -> Explanation:
    margins = {channel: values[:, label] - values.mean(axis=1) for channel, values in evidence.items()}
    by_kind: dict[str, float] = {}
    for channel, values in margins.items():
        by_kind[channel.kind] = by_kind.get(channel.kind, 0) + float(values.sum())
    corner, extent = np.reshape(description.box, (2, 2))
    zoom = extent / description.size
    pairs = {
        channel: (corner + strokes * zoom, margins[channel])
        for channel, strokes in description.strokes.items()
    }
    contexts = np.column_stack([corner + PLACES * extent, margins[CONTEXTS]]) if CONTEXTS in margins else None
    return Explanation(class_name, heaviest_pairs(pairs, pair_count), by_kind, contexts)


def heaviest_pairs(
    candidates: Mapping[Channel, tuple[np.ndarray, np.ndarray]], count: int
) -> list[WeightedPair]:
    """From each channel's strokes and weights, the `count` pairs of most weight, if that is above 0."""
    pairs = [
        WeightedPair(float(weight), channel.sigma, segments)
        for channel, (strokes, weights) in candidates.items()
        for segments, weight in zip(strokes, weights, strict=True)
        if weight > 0
    ]
    return sorted(pairs, key=lambda pair: -pair.weight)[:count]
