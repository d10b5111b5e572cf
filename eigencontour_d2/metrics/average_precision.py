"""COCO box and mask AP, AP_F and Boundary AP, from one pass over the masks."""

import logging
from typing import Any, NamedTuple

import numpy as np

from eigencontour_d2.io.dataset import CocoDataset
from eigencontour_d2.io.formats.results import Detections
from eigencontour_d2.metrics import matching
from eigencontour_d2.metrics.matching import HIT, IGNORED, MISS, match_groups
from eigencontour_d2.parallel import kernel, map_chunks, thread_map
from eigencontour_d2.shapes.mask_batch import MaskBatch

logger = logging.getLogger(__name__)

BOX_IOU = -1
F_THRESHOLD = 0.3
IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
RECALL_LEVELS = np.linspace(0, 1, 101)
# All, small, medium and large.
AREA_RANGES = np.array([[0, np.inf], [0, 32**2], [32**2, 96**2], [96**2, np.inf]])


class Trial(NamedTuple):
    similarity: int
    threshold: float
    area_range: int


def _trials(similarity: int, thresholds: Any, area_range: int = 0) -> list[Trial]:
    return [Trial(similarity, float(threshold), area_range) for threshold in thresholds]


def _coco_metrics(similarity: int, suffix: str) -> dict[str, list[Trial]]:
    return {
        f"AP{suffix}": _trials(similarity, IOU_THRESHOLDS),
        f"AP50{suffix}": _trials(similarity, IOU_THRESHOLDS[[0]]),
        f"AP75{suffix}": _trials(similarity, IOU_THRESHOLDS[[5]]),
        **{
            f"AP{size}{suffix}": _trials(similarity, IOU_THRESHOLDS, row) for row, size in enumerate("sml", 1)
        },
    }


# Each metric is the mean AP of its trials.
BOX_METRICS = _coco_metrics(BOX_IOU, "_box")
MASK_METRICS = {
    **_coco_metrics(matching.MASK_IOU, ""),
    "AP_F": _trials(matching.BOUNDARY_F, [F_THRESHOLD]),
    "AP_boundary": _trials(matching.BOUNDARY_IOU, IOU_THRESHOLDS),
}


def score_detections(dataset: CocoDataset, detections: Detections, max_dets: int = 100) -> dict[str, Any]:
    """Metrics in percent, and under `per_class` the same for each class name.

    A metric is None where there is no object to find. `max_dets` holds for each image and class.
    """
    metrics = BOX_METRICS if detections.masks is None else MASK_METRICS | BOX_METRICS
    trials = sorted({trial for members in metrics.values() for trial in members})
    precisions = _average_precisions(dataset, detections, trials, max_dets)
    by_class = {
        name: 100 * precisions[:, [trials.index(trial) for trial in members]].mean(axis=1)
        for name, members in metrics.items()
    }

    def summary(classes: slice) -> dict[str, float | None]:
        known = {name: values[classes][~np.isnan(values[classes])] for name, values in by_class.items()}
        return {name: float(values.mean()) if len(values) else None for name, values in known.items()}

    per_class = {name: summary(slice(index, index + 1)) for index, name in enumerate(dataset.class_names)}
    return {**summary(slice(None)), "per_class": per_class}


def _outside_ranges(areas: np.ndarray) -> np.ndarray:
    return (areas < AREA_RANGES[:, :1]) | (areas > AREA_RANGES[:, 1:])


def _average_precisions(
    dataset: CocoDataset, detections: Detections, trials: list[Trial], max_dets: int
) -> np.ndarray:
    """(classes, trials) AP; NaN where nothing counts."""
    # Detections and objects are both sorted by class, then image, so that a group is a slice of each.
    keys = detections.class_index * len(dataset.images) + detections.image_index
    found = np.lexsort((-detections.scores, keys))
    found = found[np.arange(len(found)) - np.searchsorted(keys[found], keys[found]) < max_dets]
    true_keys = dataset.class_index * len(dataset.images) + dataset.image_index
    objects = np.argsort(true_keys, kind="stable")
    keys, true_keys = keys[found], true_keys[objects]
    shared = np.intersect1d(keys, true_keys)
    groups = np.hstack([np.searchsorted(each, shared[:, None] + (0, 1)) for each in (keys, true_keys)])

    if (most := np.unique(true_keys, return_counts=True)[1].max(initial=0)) > max_dets:
        fact = "an image has %d objects of a class, but %d detections count"
        logger.warning(f"{fact}; raise --max-dets or TEST.MAX_DETS", most, max_dets)

    true_masks = MaskBatch.from_rles([dataset.rle(index) for index in objects.tolist()])
    masks = detections.masks or MaskBatch.from_rles([])
    table = masks.table[found] if len(masks) else masks.table
    boxes, true_boxes = detections.boxes[found], dataset.outlines.boxes()[objects]
    crowd = ~dataset.usable[objects]
    ignored = _outside_ranges(true_masks.areas) | crowd

    outside_by_box = _outside_ranges((boxes[:, 2:] - boxes[:, :2]).prod(axis=1))
    outside_by_mask = _outside_ranges(masks.areas[found]) if len(masks) else outside_by_box
    outside = [
        (outside_by_box if trial.similarity == BOX_IOU else outside_by_mask)[trial.area_range]
        for trial in trials
    ]
    outcomes = np.where(outside, np.int8(IGNORED), np.int8(MISS))
    columns = tuple(np.array(column) for column in zip(*trials, strict=True))
    all_masks = (masks.text, table, true_masks.text, true_masks.table)

    def match_chunk(chunk: slice) -> None:
        match_groups(groups[chunk], (boxes, true_boxes), all_masks, crowd, ignored, columns, outcomes)

    list(map_chunks(match_chunk, len(groups), 256))
    scores = detections.scores[found]

    def class_precisions(index: int) -> np.ndarray:
        bounds = [index * len(dataset.images), (index + 1) * len(dataset.images)]
        (start, end), (first, last) = np.searchsorted(keys, bounds), np.searchsorted(true_keys, bounds)
        ranking = start + np.argsort(-scores[start:end], kind="stable")
        return _interpolated_precisions(outcomes, ranking, (~ignored[:, first:last]).sum(axis=1)[columns[2]])

    by_class = list(thread_map(class_precisions, range(len(dataset.categories))))
    return np.reshape(by_class, (-1, len(trials)))


@kernel
def _interpolated_precisions(outcomes: np.ndarray, ranking: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """For each trial, the mean over 101 recall levels of the best precision at or past that level."""
    result = np.full(len(outcomes), np.nan)
    for trial, count in enumerate(objects):
        if count == 0:
            continue
        at_hit = np.zeros(count + 1)
        hits = tries = 0
        for index in ranking:
            tries += outcomes[trial, index] != IGNORED
            if outcomes[trial, index] == HIT:
                hits += 1
                at_hit[hits] = hits / tries
        total = best = 0.0
        for level in RECALL_LEVELS[::-1]:
            while hits > 0 and hits / count >= level:
                best, hits = max(best, at_hit[hits]), hits - 1
            total += best
        result[trial] = total / len(RECALL_LEVELS)
    return result
