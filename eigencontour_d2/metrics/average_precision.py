"""COCO box and mask AP, AP_F and Boundary AP, from one pass over the masks."""

import logging
from typing import Any, NamedTuple

import numpy as np

from eigencontour_d2.io.dataset import ABSENT, PARTLY_LABELLED, CocoDataset
from eigencontour_d2.io.formats.coco_tables import look_up
from eigencontour_d2.io.formats.results import Detections
from eigencontour_d2.metrics import matching
from eigencontour_d2.metrics.matching import HIT, IGNORED, MISS, match_groups
from eigencontour_d2.parallel import kernel, map_chunks, thread_map
from eigencontour_d2.shapes.links import linked_groups, touching_pairs
from eigencontour_d2.shapes.mask_batch import MaskBatch

logger = logging.getLogger(__name__)

BOX_IOU = -1
F_THRESHOLD = 0.3
COCO_MAX_DETS = 100  # for each image and class
LVIS_MAX_DETS = 300  # for each image
CROWDED_DETS = 3  # for each object of the busiest image and class, where COCO's would not cover them
MAX_PAIRS = 4_000_000  # in one image and class; past it, only boxes that overlap are compared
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


def score_detections(
    dataset: CocoDataset, detections: Detections, max_dets: int | None = None
) -> dict[str, Any]:
    """Metrics in percent, and under `per_class` the same for each class name.

    A metric is None where there is no object to find. `max_dets` holds for each image and class. By
    default it is COCO's 100, or enough for the busiest image.
    """
    if max_dets and (most := _most_objects(dataset)) > max_dets:
        logger.warning("an image has %d objects of a class, but only %d detections count", most, max_dets)
    metrics = BOX_METRICS if detections.masks is None else MASK_METRICS | BOX_METRICS
    trials = sorted({trial for members in metrics.values() for trial in members})
    precisions = class_precisions(dataset, _matched(dataset, detections, trials, max_dets))
    by_class = {
        name: 100 * precisions[:, [trials.index(trial) for trial in members]].mean(axis=1)
        for name, members in metrics.items()
    }

    def summary(classes: slice) -> dict[str, float | None]:
        known = {name: values[classes][~np.isnan(values[classes])] for name, values in by_class.items()}
        return {name: float(values.mean()) if len(values) else None for name, values in known.items()}

    per_class = {name: summary(slice(index, index + 1)) for index, name in enumerate(dataset.class_names)}
    return {**summary(slice(None)), "per_class": per_class}


def main_ap(dataset: CocoDataset, detections: Detections) -> float:
    """Mask AP, or box AP where there are no masks."""
    trials = BOX_METRICS["AP_box"] if detections.masks is None else MASK_METRICS["AP"]
    return float(100 * np.nanmean(class_precisions(dataset, _matched(dataset, detections, trials, None))))


def _outside_ranges(areas: np.ndarray) -> np.ndarray:
    return (areas < AREA_RANGES[:, :1]) | (areas > AREA_RANGES[:, 1:])


class Matches(NamedTuple):
    """The detections that count, sorted by class."""

    classes: np.ndarray
    scores: np.ndarray
    outcomes: np.ndarray  # (trials, detections) HIT, MISS or IGNORED
    objects: np.ndarray  # (classes, trials) how many there are to find


def _keys(dataset: CocoDataset, things: Detections | CocoDataset) -> np.ndarray:
    """A number for each class and image."""
    return things.class_index * len(dataset.images) + things.image_index


def _listed_keys(dataset: CocoDataset, listing: str) -> np.ndarray:
    """The keys that LVIS's images name in one of their lists."""
    pairs = [
        (id_, index)
        for index, image in enumerate(dataset.images)
        for id_ in image.checked_for.get(listing, ())
    ]
    classes = look_up((id_ for id_, _ in pairs), [category.id for category in dataset.categories])
    images = np.array([index for _, index in pairs], np.int64)
    return (classes * len(dataset.images) + images)[classes >= 0]


def is_partly_labelled(dataset: CocoDataset, detections: Detections) -> np.ndarray:
    """Whether only some objects of each one's class are labelled in its image."""
    return np.isin(_keys(dataset, detections), _listed_keys(dataset, PARTLY_LABELLED))


def _best_of_each(keys: np.ndarray, scores: np.ndarray, count: int) -> np.ndarray:
    """Indices, sorted by key and then best first."""
    order = np.lexsort((-scores, keys))
    return order[np.arange(len(order)) - np.searchsorted(keys[order], keys[order]) < count]


def _most_objects(dataset: CocoDataset) -> int:
    """Of one class in one image."""
    return int(np.unique(_keys(dataset, dataset)[dataset.usable], return_counts=True)[1].max(initial=0))


def counting(dataset: CocoDataset, detections: Detections, max_dets: int | None) -> np.ndarray:
    """The indices of the detections that are scored, sorted by key and then best first."""
    keys, true_keys, scores = _keys(dataset, detections), _keys(dataset, dataset), detections.scores
    most = _most_objects(dataset)
    if not any(image.checked_for for image in dataset.images):
        usual = COCO_MAX_DETS if most <= COCO_MAX_DETS else CROWDED_DETS * most
        return _best_of_each(keys, scores, max_dets or usual)
    found = _best_of_each(detections.image_index, scores, max(max_dets or 0, LVIS_MAX_DETS))
    found = found[np.isin(keys[found], np.append(true_keys, _listed_keys(dataset, ABSENT)))]
    return found[_best_of_each(keys[found], scores[found], max_dets or LVIS_MAX_DETS)]


def _neighbourhoods(keys: np.ndarray, boxes: np.ndarray, count: int) -> np.ndarray:
    """For `count` detections and then the objects: keys that part a slide into sets that match apart."""
    sizes = [np.bincount(part, minlength=keys.max(initial=0) + 1) for part in np.split(keys, [count])]
    members = np.flatnonzero((sizes[0] * sizes[1])[keys] > MAX_PAIRS)
    found, objects = members[members < count], members[members >= count]
    pairs = touching_pairs(boxes[found], boxes[objects])
    links = np.column_stack([found[pairs[0]], objects[pairs[1]]])
    groups = np.zeros(len(keys), np.int64)
    groups[members] = linked_groups(len(keys), links[keys[links[:, 0]] == keys[links[:, 1]]])[members]
    return keys * len(keys) + groups


def _matched(
    dataset: CocoDataset, detections: Detections, trials: list[Trial], max_dets: int | None
) -> Matches:
    found = counting(dataset, detections, max_dets)
    keys, true_keys = _keys(dataset, detections)[found], _keys(dataset, dataset)
    is_doubtful = is_partly_labelled(dataset, detections)[found]
    true_boxes = dataset.outlines.boxes()
    if (
        np.prod([np.unique(each, return_counts=True)[1].max(initial=0) for each in (keys, true_keys)])
        > MAX_PAIRS
    ):
        all_boxes = np.vstack([detections.boxes[found], true_boxes])
        keys, true_keys = np.split(
            _neighbourhoods(np.append(keys, true_keys), all_boxes, len(keys)), [len(keys)]
        )
    # Detections and objects are both sorted by key, so that a group is a slice of each.
    order, objects = np.argsort(keys, kind="stable"), np.argsort(true_keys, kind="stable")
    found, keys, true_keys = found[order], keys[order], true_keys[objects]
    shared = np.intersect1d(keys, true_keys)
    groups = np.hstack([np.searchsorted(each, shared[:, None] + (0, 1)) for each in (keys, true_keys)])

    true_masks = dataset.masks[objects]
    masks = detections.masks or MaskBatch.from_rles([])
    table = masks.table[found] if len(masks) else masks.table
    boxes, true_boxes = detections.boxes[found], true_boxes[objects]
    crowd = ~dataset.usable[objects]
    ignored = _outside_ranges(true_masks.areas) | crowd

    outside_by_box = _outside_ranges((boxes[:, 2:] - boxes[:, :2]).prod(axis=1))
    outside_by_mask = _outside_ranges(masks.areas[found]) if len(masks) else outside_by_box
    outside = [
        (outside_by_box if trial.similarity == BOX_IOU else outside_by_mask)[trial.area_range]
        for trial in trials
    ]
    outcomes = np.where(outside | is_doubtful[order], np.int8(IGNORED), np.int8(MISS))
    columns = tuple(np.array(column) for column in zip(*trials, strict=True))
    all_masks = (masks.text, table, true_masks.text, true_masks.table)

    def match_chunk(chunk: slice) -> None:
        match_groups(groups[chunk], (boxes, true_boxes), all_masks, crowd, ignored, columns, outcomes)

    list(map_chunks(match_chunk, len(groups), 256))
    counts = [
        np.bincount(dataset.class_index[objects][~row], minlength=len(dataset.categories)) for row in ignored
    ]
    by_trial = np.ascontiguousarray(np.transpose(counts)[:, columns[2]])
    return Matches(detections.class_index[found], detections.scores[found], outcomes, by_trial)


def class_precisions(dataset: CocoDataset, matches: Matches) -> np.ndarray:
    """(classes, trials) AP; NaN where nothing counts."""

    def precisions_of(index: int) -> np.ndarray:
        start, end = np.searchsorted(matches.classes, [index, index + 1])
        ranking = start + np.argsort(-matches.scores[start:end], kind="stable")
        return _interpolated_precisions(matches.outcomes, ranking, matches.objects[index])

    by_class = list(thread_map(precisions_of, range(len(dataset.categories))))
    return np.reshape(by_class, (-1, len(matches.outcomes)))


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
