"""The score from which a detection should count as an object."""

import sys

import numpy as np

from eigencontour_d2.io.dataset import CocoDataset
from eigencontour_d2.io.formats.results import Detections
from eigencontour_d2.manifest import USUAL_THRESHOLD
from eigencontour_d2.metrics.average_precision import BOX_IOU, Trial, matched
from eigencontour_d2.metrics.matching import HIT, IGNORED, MASK_IOU

THRESHOLDS = np.arange(10, 96) / 100
COUNT_WEIGHT = 1.0  # of the count's relative error, against F1
FEW_OBJECTS = 1.5  # thresholds whose merit differs by less than this many objects are equally good
MIN_F1 = 0.1  # a model that finds less says nothing about its threshold


def best_threshold(dataset: CocoDataset, objects: Detections) -> float:
    """It finds the most objects at IoU 0.5 and gets their count right. `objects` holds each one once."""
    trial = Trial(BOX_IOU if objects.masks is None else MASK_IOU, 0.5, 0)
    matches = matched(dataset, objects, [trial], sys.maxsize)
    (outcomes,), true_count = matches.outcomes, max(matches.objects.sum(), 1)
    rows, hits = (
        len(scores) - np.searchsorted(np.sort(scores), THRESHOLDS)
        for scores in (matches.scores[outcomes != IGNORED], matches.scores[outcomes == HIT])
    )
    f1 = 2 * hits / (rows + true_count)
    if f1.max() < MIN_F1:
        return USUAL_THRESHOLD
    merit = f1 - COUNT_WEIGHT * abs(rows - true_count) / true_count
    # The middle of the good ones is the furthest from failing on other images.
    good = THRESHOLDS[merit >= merit.max() - FEW_OBJECTS / true_count]
    return float(good[len(good) // 2])
