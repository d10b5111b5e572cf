"""Label images, in which each object's pixels hold its id, to and from masks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from eigencontour_d2.parallel import kernel
from eigencontour_d2.shapes.outlines import Outlines
from eigencontour_d2.shapes.rle import Rle, paint_runs, unpack_runs

MAX_DIGITS = 7  # of a run in compressed counts, at five bits each


class LabelMasks(NamedTuple):
    """The objects of a label image, by rising id."""

    ids: np.ndarray
    rles: list[Rle]
    areas: np.ndarray
    run_counts: np.ndarray


@kernel
def _packed_runs(starts: np.ndarray, ids: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """COCO's compressed counts of all masks in turn, and each one's id, text's end, area and count of runs.

    Run r holds `ids[r]` from `starts[r]` to `starts[r + 1]`. `order` lists the objects' runs by id.
    """
    text = np.empty(3 * MAX_DIGITS * len(order), np.uint8)
    table = np.zeros((len(order), 4), np.int64)
    size = count = written = position = last = second_last = 0
    for place, run in enumerate(order):
        is_last = place + 1 == len(order) or ids[order[place + 1]] != ids[run]
        start, end = starts[run], starts[run + 1]
        lengths = (start - position, end - start, starts[-1] - end)
        for step in range(3 if is_last and end < starts[-1] else 2):
            value = lengths[step] - (second_last if written > 2 else 0)
            second_last, last = last, lengths[step]
            written += 1
            goes_on = True
            while goes_on:
                digit = value & 31
                value >>= 5
                goes_on = value != (-1 if digit & 16 else 0)
                text[size] = 48 + digit + 32 * goes_on
                size += 1
        position = end
        table[count, 2] += end - start
        table[count, 3] += 1
        if is_last:
            table[count, 0], table[count, 1] = ids[run], size
            count += 1
            written = position = 0
    return text[:size], table[:count]


def label_masks(columns: np.ndarray) -> LabelMasks:
    """From a width x height array of whole numbers, in one pass over it. 0 is the background."""
    flat = columns.ravel()
    starts = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1, [flat.size]])
    ids = flat[starts[:-1]]
    order = np.argsort(ids, kind="stable")
    digits, table = _packed_runs(starts, ids.astype(np.int64), order[ids[order] != 0])
    text, size, ends = digits.tobytes().decode("ascii"), list(columns.shape[::-1]), table[:, 1].tolist()
    rles = [{"size": size, "counts": text[start:end]} for start, end in zip([0, *ends], ends, strict=False)]
    return LabelMasks(table[:, 0], rles, table[:, 2], table[:, 3])


def paint_labels(shapes: Outlines, ids: np.ndarray, window: Sequence[int], labels: np.ndarray) -> np.ndarray:
    """Paint the shapes in turn into `labels`, which is that window of their image. It gives their areas."""
    boxes = shapes.boxes()
    starts, ends = np.floor(boxes[:, :2]).astype(int), np.ceil(boxes[:, 2:]).astype(int).clip(max=window[2:])
    shown = np.flatnonzero((starts.clip(min=window[:2]) < ends).all(axis=1))
    shapes, starts, ends = shapes[shown], starts[shown], ends[shown]
    # Each is rasterised in a frame of its own, as a slide has more pixels than an RLE can count.
    shapes = shapes.with_vertices(shapes.vertices - starts.repeat(np.diff(shapes.vertex_offsets), axis=0))
    frames = np.column_stack([window[:2] - starts, ends - starts]).tolist()
    areas = np.zeros(len(boxes), np.int64)
    for index, (left, top, width, height) in enumerate(frames):
        runs = unpack_runs(np.frombuffer(shapes.rle(index, height, width)["counts"].encode(), np.uint8))
        areas[shown[index]] = paint_runs(runs, height, left, top, labels, int(ids[shown[index]]))
    return areas
