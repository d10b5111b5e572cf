"""Predicting on an image too large, or too crowded, to be seen in one pass."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from eigencontour_d2.inference.predictions import Predictions
from eigencontour_d2.inference.seams import Pieces, joined
from eigencontour_d2.io.rasters import Window

BORDER = 0.04  # of the overlap: a box this near an inner border counts as cut
SLACK = 1 / 8  # of the overlap, by which a tile's share reaches past the seam
Look = Callable[[Iterable[Window]], Iterator[Predictions]]  # each window's detections, in its own pixels


class Span(NamedTuple):
    """A tile along one axis, and the stretch in which it owns an object's middle."""

    start: int
    end: int
    low: float
    high: float


def _spans(length: int, side: int, overlap: int) -> list[Span]:
    count = max(math.ceil((length - overlap) / (side - overlap)), 1)
    side = math.ceil((length + (count - 1) * overlap) / count)  # no larger than it must be
    starts = np.linspace(0, length - side, count).round().astype(int).tolist()
    seams = [-math.inf, *(start + overlap / 2 for start in starts[1:]), math.inf]
    # Ownership overlaps a little, or an object on a seam could be left to the other tile by both.
    return [
        Span(start, start + side, seams[index] - SLACK * overlap, seams[index + 1] + SLACK * overlap)
        for index, start in enumerate(starts)
    ]


def tile_rows(look: Look, size: tuple[int, int], side: int, overlap: int) -> Iterator[Predictions]:
    """The objects of an image of this height and width, a row of tiles at a time."""
    rows, columns = (_spans(length, side, overlap) for length in size)
    seen = look((x.start, y.start, x.end, y.end) for y, x in product(rows, columns))
    margin, waiting = max(BORDER * overlap, 1), []
    for row, next_top in zip(rows, [*(row.start for row in rows[1:]), math.inf], strict=True):
        for column, found in zip(columns, islice(seen, len(columns)), strict=True):
            start, end, low, high = np.transpose([column, row])
            found = found.shifted(start.astype(np.float32))
            found.height, found.width = size
            middles = (found.boxes[:, :2] + found.boxes[:, 2:]) / 2
            found = found[((middles >= low) & (middles <= high)).all(axis=1)]
            at_start = (found.boxes[:, :2] < start + margin) & (start > 0)
            at_end = (found.boxes[:, 2:] > end - margin) & (end < size[::-1])
            windows = np.tile([*start, *end], (len(found), 1))
            waiting.append(Pieces(found, windows, (at_start | at_end).any(axis=1)))
        finished, rest = joined(Pieces.concatenate(waiting), next_top)
        waiting = [rest]
        yield finished
