"""Predicting on an image too large to be seen whole."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from eigencontour_d2.errors import InputError
from eigencontour_d2.inference.duplicates import distinct
from eigencontour_d2.inference.predictions import Predictions

OVERLAP = 0.25  # of a tile's side; an object up to this size is whole in some tile
BORDER = 0.01  # of a tile's side: a box this near an inner border counts as cut
TILES_PER_BATCH = 4
MIN_TILE = 32


def _spans(length: int, side: int) -> list[tuple[int, int, float, float]]:
    """Along one axis: each tile's start and end, and the stretch in which it owns an object's middle."""
    count = max(math.ceil((length - side) / (side * (1 - OVERLAP))) + 1, 1)
    starts = np.linspace(0, max(length - side, 0), count).round().astype(int)
    seams = [-math.inf, *(starts[1:] + starts[:-1] + side) / 2, math.inf]
    # Ownership overlaps a little, or an object on a seam could be left to the other tile by both.
    slack = side * OVERLAP / 8
    return [
        (start, min(start + side, length), seams[index] - slack, seams[index + 1] + slack)
        for index, start in enumerate(starts)
    ]


def predict_in_tiles(
    predict: Callable[[Sequence[np.ndarray]], list[Predictions]], image: np.ndarray, side: int
) -> Predictions:
    if side < MIN_TILE:
        raise InputError(f"a tile must be at least {MIN_TILE} pixels wide, not {side}")
    height, width = image.shape[:2]
    tiles = np.array([np.transpose([x, y]) for y, x in product(_spans(height, side), _spans(width, side))])
    parts, cuts = [], []
    for batch in np.split(tiles, range(TILES_PER_BATCH, len(tiles), TILES_PER_BATCH)):
        crops = [image[y0:y1, x0:x1] for (x0, y0), (x1, y1) in batch[:, :2].astype(int)]
        for (start, end, low, high), found in zip(batch, predict(crops), strict=True):
            found = found.shifted(start.astype(np.float32))
            middles = (found.boxes[:, :2] + found.boxes[:, 2:]) / 2
            found = found[((middles >= low) & (middles <= high)).all(axis=1)]
            at_start = (found.boxes[:, :2] < start + BORDER * side) & (start > 0)
            at_end = (found.boxes[:, 2:] > end - BORDER * side) & (end < (width, height))
            parts.append(found)
            cuts.append((at_start | at_end).any(axis=1))
    merged = replace(Predictions.concatenate(parts), height=height, width=width, image=image)
    tile_of = np.repeat(np.arange(len(parts)), list(map(len, parts)))

    def may_be_one(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return (tile_of[first] != tile_of[second]) & (merged.classes[first] == merged.classes[second])

    return merged[distinct(merged.shapes, merged.scores, may_be_one, np.concatenate(cuts))]
