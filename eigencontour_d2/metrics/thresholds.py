"""The score from which a detection should count as an object."""

import numpy as np

from eigencontour_d2.manifest import USUAL_THRESHOLD
from eigencontour_d2.metrics.outcomes import IGNORED, RIGHT, Outcomes

THRESHOLDS = np.arange(10, 96) / 100
# Of the count's relative error, against F1. With more, wrong finds would make up for objects that are missed.
COUNT_WEIGHT = 0.2
FEW_OBJECTS = 1.5  # thresholds whose merit differs by less than this many objects are equally good
MIN_F1 = 0.1  # a model that finds less says nothing about its threshold


def counts_by_threshold(objects: Outcomes) -> tuple[np.ndarray, np.ndarray]:
    """At each of `THRESHOLDS`, how many objects are found, and how many of those are right."""
    found, right = (
        len(scores) - np.searchsorted(np.sort(scores), THRESHOLDS)
        for scores in (
            objects.found.scores[objects.kinds != IGNORED],
            objects.found.scores[objects.kinds == RIGHT],
        )
    )
    return found, right


def best_threshold(objects: Outcomes) -> float:
    """It finds the most objects at IoU 0.5 and gets their count right."""
    (found, right), true_count = counts_by_threshold(objects), max(objects.dataset.usable.sum(), 1)
    f1 = 2 * right / (found + true_count)
    if f1.max() < MIN_F1:
        return USUAL_THRESHOLD
    merit = f1 - COUNT_WEIGHT * abs(found - true_count) / true_count
    # The middle of the good ones is the furthest from failing on other images.
    good = THRESHOLDS[merit >= merit.max() - FEW_OBJECTS / true_count]
    return float(good[len(good) // 2])
