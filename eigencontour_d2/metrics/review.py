"""All that is said of one list of results: its AP, its objects at a threshold, and where it goes wrong."""

import sys
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from eigencontour_d2.io.dataset import CocoDataset
from eigencontour_d2.io.formats.results import Detections
from eigencontour_d2.metrics import matching, outcomes
from eigencontour_d2.metrics.average_precision import Matches, class_precisions, counting, score_detections
from eigencontour_d2.metrics.outcomes import DUPLICATE, FALSE, POOR_OUTLINE, RIGHT, WRONG_CLASS, Outcomes
from eigencontour_d2.metrics.overlaps import objects_among
from eigencontour_d2.metrics.thresholds import THRESHOLDS, best_threshold

MENDED_IN_TURN = {
    "poor outline": POOR_OUTLINE,
    "wrong class": WRONG_CLASS,
    "duplicate": DUPLICATE,
    "false": FALSE,
}


def _percent(part: float, whole: float) -> float | None:
    return float(100 * part / whole) if whole else None


def _count_scores(true: int, found: int, right: int, matches: int, tried: int) -> dict[str, Any]:
    return {
        "true_count": int(true),
        "count": int(found),
        "count_error": _percent(found - true, true),
        "precision": _percent(right, max(found, 1)) if true or found else None,
        "recall": _percent(right, true),
        "F1": _percent(2 * right, true + found),
        "matching_accuracy": _percent(matches, true + tried - matches),
    }


class Review:
    def __init__(
        self,
        dataset: CocoDataset,
        detections: Detections,
        threshold: float | None,
        max_dets: int | None = None,
    ) -> None:
        """With no `threshold`, the best one for these images is chosen."""
        self.dataset, self.detections, self.max_dets = dataset, detections, max_dets
        self.is_threshold_chosen = threshold is None
        self.threshold = best_threshold(self.candidates) if threshold is None else threshold
        self.true_counts = np.bincount(dataset.class_index[dataset.usable], minlength=len(dataset.categories))

    def _objects_from(self, threshold: float) -> Outcomes:
        found = self.detections[objects_among(self.detections, threshold)]
        is_class = found.class_index < len(self.dataset.categories)  # a placeholder's index lies past them
        found = found[np.flatnonzero(is_class)]
        return Outcomes.of(self.dataset, found[np.sort(counting(self.dataset, found, sys.maxsize))])

    @cached_property
    def candidates(self) -> Outcomes:
        """The objects at the lowest of `THRESHOLDS`."""
        return self._objects_from(THRESHOLDS[0])

    @cached_property
    def objects(self) -> Outcomes:
        if self.is_threshold_chosen:
            return self.candidates.from_score(self.threshold)
        return self._objects_from(self.threshold)

    @cached_property
    def scores(self) -> dict[str, Any]:
        """What `evaluate` gives."""
        scores, objects = score_detections(self.dataset, self.detections, self.max_dets), self.objects
        found = objects.by_class(objects.kinds != outcomes.IGNORED)
        right = objects.by_class(objects.kinds == RIGHT)
        counts = np.vstack([self.true_counts, found, right, objects.matching_counts(matching.LOWEST_IOU)])
        per_class = {
            name: row | _count_scores(*column)
            for (name, row), column in zip(scores.pop("per_class").items(), counts.T, strict=True)
        }
        return (
            scores
            | {"threshold": self.threshold}
            | _count_scores(*counts.sum(axis=1))
            | {"per_class": per_class}
        )

    def matching_accuracy(self, iou: float) -> float:
        """StarDist's: matches over matches, false finds and misses, pooled over the images."""
        matches, tried = self.objects.matching_counts(iou).sum(axis=1)
        return _percent(matches, self.true_counts.sum() + tried - matches) or 0.0

    def counts_by_image(self) -> dict[str, np.ndarray]:
        objects, count = self.objects, len(self.dataset.images)
        is_counted = objects.kinds != outcomes.IGNORED
        images = {
            "true": self.dataset.image_index[self.dataset.usable],
            "found": objects.found.image_index[is_counted],
            "missed": self.dataset.image_index[objects.is_missed],
            "wrong": objects.found.image_index[is_counted & (objects.kinds != RIGHT)],
        }
        return {name: np.bincount(indices, minlength=count) for name, indices in images.items()}

    def confusions(self) -> np.ndarray:
        """(2, entries) true and predicted classes, with -1 for nothing, of each match, miss and stray."""
        objects, true_classes = self.objects, self.dataset.class_index
        is_paired = (objects.partners >= 0) & (objects.kinds != POOR_OUTLINE)
        is_alone = self.dataset.usable
        is_alone[objects.partners[is_paired]] = False
        true = np.full(len(is_paired), -1)
        true[is_paired] = true_classes[objects.partners[is_paired]]
        found = np.vstack([true, objects.found.class_index])[:, objects.kinds != outcomes.IGNORED]
        return np.hstack([found, [true_classes[is_alone], np.full(is_alone.sum(), -1)]]).astype(np.int64)

    @cached_property
    def lost_ap(self) -> dict[str, float]:
        """The points that mending each kind of error in turn would gain. With the AP, they add up to 100."""
        ranked = Outcomes.of(
            self.dataset, self.detections[counting(self.dataset, self.detections, self.max_dets)]
        )
        kinds, found = ranked.kinds.copy(), replace(ranked.found, class_index=ranked.found.class_index.copy())
        reached, losses = self.scores.get("AP", self.scores["AP_box"]), {}
        for name, kind in MENDED_IN_TURN.items():
            is_mended = (kinds == kind) & (ranked.partners >= 0)
            found.class_index[is_mended] = self.dataset.class_index[ranked.partners[is_mended]]
            kinds[kinds == kind] = outcomes.IGNORED
            kinds[is_mended] = RIGHT
            before, reached = reached, self._ap50(found, kinds)
            losses[name] = reached - before
        return losses | {"missed": 100 - reached}

    def _ap50(self, found: Detections, kinds: np.ndarray) -> float:
        order = np.argsort(found.class_index, kind="stable")
        results = np.select(
            [kinds == RIGHT, kinds == outcomes.IGNORED], [matching.HIT, matching.IGNORED], matching.MISS
        )
        rows = results[None, order].astype(np.int8)
        matches = Matches(found.class_index[order], found.scores[order], rows, self.true_counts[:, None])
        return float(100 * np.nanmean(class_precisions(self.dataset, matches)))
