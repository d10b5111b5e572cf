"""Which detections and objects of an image overlap, whatever their classes, and by how much."""

from typing import NamedTuple

import numpy as np

from eigencontour_d2.io.dataset import CocoDataset
from eigencontour_d2.io.formats.results import Detections
from eigencontour_d2.metrics.planes import mask_plane, overlap
from eigencontour_d2.parallel import kernel, map_chunks
from eigencontour_d2.shapes.links import SAME_OBJECT, unbeaten


class Pairs(NamedTuple):
    first: np.ndarray
    second: np.ndarray
    ious: np.ndarray

    def where(self, chosen: np.ndarray) -> "Pairs":
        return Pairs(*(column[chosen] for column in self))


def as_detections(dataset: CocoDataset, has_masks: bool) -> Detections:
    masks = dataset.masks if has_masks else None
    return Detections(
        dataset.image_index, dataset.class_index, np.ones(len(dataset)), dataset.outlines.boxes(), masks
    )


def _regions(things: Detections) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A mask batch's text and table, and for each thing its box, area and class."""
    if (masks := things.masks) is not None:
        facts = np.column_stack([masks.boxes, masks.areas, things.class_index]).astype(np.float64)
        return masks.text, masks.table, facts
    areas = (things.boxes[:, 2:] - things.boxes[:, :2]).prod(axis=1)
    facts = np.column_stack([things.boxes, areas, things.class_index])
    return np.frombuffer(b"", np.uint8), np.zeros((0, 9), np.int64), facts


def overlapping(
    first: Detections, second: Detections, least: float, crowd: np.ndarray | None = None
) -> Pairs:
    """The pairs from that IoU up. Where the second is a `crowd`, it is the share of the first inside it.

    Given the same things twice, it compares only those of different classes, and each pair once.
    """
    own, others = _regions(first), _regions(second)
    is_crowd = np.zeros(len(second), bool) if crowd is None else crowd
    # On one long axis, with the images side by side, a slide's objects meet only their neighbours.
    stride = 4 * max(abs(facts[:, :4]).max(initial=1) for *_, facts in (own, others))
    spans, other_spans = (
        facts[:, [0, 2]] + stride * things.image_index[:, None]
        for things, (*_, facts) in ((first, own), (second, others))
    )
    turns, order = np.argsort(spans[:, 0]), np.argsort(other_spans[:, 0])
    starts = np.searchsorted(np.maximum.accumulate(other_spans[order, 1]), spans[:, 0])
    ends = np.searchsorted(other_spans[order, 0], spans[:, 1])

    def search(chunk: slice) -> np.ndarray:
        return _search(turns[chunk], own, others, (order, starts, ends), is_crowd, least, first is second)

    rows = np.concatenate(list(map_chunks(search, len(first), 4096))).reshape(-1, 3)
    return Pairs(rows[:, 0].astype(np.int64), rows[:, 1].astype(np.int64), rows[:, 2])


@kernel
def _search(
    turns: np.ndarray,
    own: tuple[np.ndarray, np.ndarray, np.ndarray],
    others: tuple[np.ndarray, np.ndarray, np.ndarray],
    candidates: tuple[np.ndarray, np.ndarray, np.ndarray],
    crowd: np.ndarray,
    least: float,
    are_rivals: bool,
) -> np.ndarray:
    """`turns` go along the axis. Unpacking a mask takes far longer than comparing it, so planes are kept."""
    (text, table, facts), (other_text, other_table, other_facts) = own, others
    order, starts, ends = candidates
    found, margin = [0.0][:0], np.int64(1)
    no_plane = (np.zeros((0, 0), np.uint64), (0, 0))
    planes = [no_plane][:0]  # of `order`, from `first` on
    first = passed = starts[turns[0]] if len(turns) else 0
    for index in turns:
        while len(planes) < max(starts[index], ends[index]) - first:
            planes.append(no_plane)
        while passed < starts[index]:
            planes[passed - first] = no_plane
            passed += 1
        a, (plane, origin) = facts[index], no_plane
        for place in range(starts[index], ends[index]):
            other = order[place]
            b = other_facts[other]
            if are_rivals and a[5] <= b[5]:
                continue
            width, height = min(a[2], b[2]) - max(a[0], b[0]), min(a[3], b[3]) - max(a[1], b[1])
            shared = min(max(width, 0) * max(height, 0), a[4], b[4])
            if shared <= 0 or shared / (a[4] if crowd[other] else a[4] + b[4] - shared) < least:
                continue
            if len(table):
                if plane.size == 0:
                    plane, origin = mask_plane(text, table[index], margin)
                if planes[place - first][0].size == 0:
                    planes[place - first] = mask_plane(other_text, other_table[other], margin)
                other_plane, other_origin = planes[place - first]
                shared = overlap(plane, origin, other_plane, other_origin)
            iou = shared / (a[4] if crowd[other] else a[4] + b[4] - shared)
            if iou >= least:
                found.append(index)
                found.append(other)
                found.append(iou)
    return np.array(found)


def objects_among(detections: Detections, threshold: float) -> np.ndarray:
    """The indices of those from `threshold` up that have pixels, each object once, under its best class."""
    is_sure = detections.scores >= threshold
    sure = np.flatnonzero(is_sure if detections.masks is None else is_sure & (detections.masks.areas > 0))
    candidates = detections[sure]
    if len(np.unique(candidates.class_index)) < 2:
        return sure
    rivals = overlapping(candidates, candidates, np.nextafter(SAME_OBJECT, 1))
    return sure[unbeaten(candidates.scores, rivals.first, rivals.second)]
