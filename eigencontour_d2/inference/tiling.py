"""Predicting on an image too large, or too crowded, to be seen in one pass."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import compress, product
from typing import NamedTuple

import numpy as np

from eigencontour_d2.inference.predictions import Predictions
from eigencontour_d2.inference.seams import Pieces, joined
from eigencontour_d2.io.rasters import Window

BORDER = 0.04  # of the overlap: a box this near an inner border counts as cut
SLACK = 1 / 8  # of the overlap, by which a tile's share reaches past the seam
JOINED_AT_ONCE = 1000  # detections; a whole row of a slide would take a gigabyte
Look = Callable[[Iterable[Window]], Iterator[Predictions]]  # each window's detections, in its own pixels


class Span(NamedTuple):
    """A tile along one axis, and the stretch in which it owns an object's middle."""

    start: int
    end: int
    low: float
    high: float


def spans(length: int, side: int, overlap: int) -> list[Span]:
    """Tiles of at most this side that cover a length."""
    count = max(math.ceil((length - overlap) / (side - overlap)), 1)
    side = math.ceil((length + (count - 1) * overlap) / count)  # no larger than it must be
    starts = np.linspace(0, length - side, count).round().astype(int).tolist()
    seams = [-math.inf, *(start + overlap / 2 for start in starts[1:]), math.inf]
    # Ownership overlaps a little, or an object on a seam could be left to the other tile by both.
    return [
        Span(start, start + side, seams[index] - SLACK * overlap, seams[index + 1] + SLACK * overlap)
        for index, start in enumerate(starts)
    ]


def _pieces(found: Predictions, column: Span, row: Span, size: tuple[int, int], margin: float) -> Pieces:
    """Those of a tile's detections that it owns."""
    start, end, low, high = np.transpose([column, row])
    found = found.placed(start.astype(np.float32), *size)
    middles = (found.boxes[:, :2] + found.boxes[:, 2:]) / 2
    found = found[((middles >= low) & (middles <= high)).all(axis=1)]
    at_start = (found.boxes[:, :2] < start + margin) & (start > 0)
    at_end = (found.boxes[:, 2:] > end - margin) & (end < size[::-1])
    return Pieces(found, np.tile([*start, *end], (len(found), 1)), (at_start | at_end).any(axis=1))


def _with_next_starts(tiles: list[Span]) -> Iterator[tuple[Span, float]]:
    return zip(tiles, [*(span.start for span in tiles[1:]), math.inf], strict=True)


def tiled(look: Look, size: tuple[int, int], side: int, overlap: int) -> Iterator[Predictions]:
    """The objects of an image of this height and width, a few tiles' at a time."""
    rows, columns = (spans(length, side, overlap) for length in size)
    seen = look((x.start, y.start, x.end, y.end) for y, x in product(rows, columns))
    margin = max(BORDER * overlap, 1)
    for_next_row: list[Pieces] = []
    for row, next_top in _with_next_starts(rows):
        above, for_next_row, waiting = for_next_row, [], []
        for column, next_left in _with_next_starts(columns):
            waiting.append(_pieces(next(seen), column, row, size, margin))
            if next_left < math.inf and sum(len(each.found) for each in waiting) < JOINED_AT_ONCE:
                continue
            are_reached = [each.found.boxes[:, 0].min(initial=math.inf) <= column.end for each in above]
            waiting += compress(above, are_reached)
            above = list(compress(above, np.logical_not(are_reached)))
            finished, beside, below = joined(Pieces.concatenate(waiting), next_left, next_top)
            waiting = [beside]
            for_next_row.append(below)
            yield finished
