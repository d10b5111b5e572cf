"""Thin lines of pixels to chains of points, one pixel of arc length apart."""

import math
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from eigencontour_d2.parallel import kernel

# The 8 neighbours, then the 16 pixels around those.
_STEP_X, _STEP_Y = np.array(
    sorted(product(range(-2, 3), repeat=2), key=lambda step: math.hypot(*step))[1:]
).T.copy()
_STEP_LENGTH = np.hypot(_STEP_X, _STEP_Y)
_BORDER = 2
MAX_SPUR = 2


class Chains(NamedTuple):
    """Chain `i` is `points[offsets[i]:offsets[i + 1]]`. Points are (x, y), whole at a pixel's centre."""

    points: np.ndarray
    offsets: np.ndarray


def trace(lines: np.ndarray, min_length: int) -> Chains:
    """Follow the non-zero pixels of a `uint8` image, going straight on at junctions."""
    unvisited = cv2.copyMakeBorder(lines, _BORDER, _BORDER, _BORDER, _BORDER, cv2.BORDER_CONSTANT)
    seeds = np.flatnonzero(unvisited != 0)
    points = np.empty((3 * len(seeds), 2), np.float32)
    offsets = np.zeros(len(seeds) + 1, np.int64)
    path = np.empty((2 * len(seeds) + 1, 2), np.int64)
    count = _trace(unvisited, seeds, min_length, path, points, offsets)
    return Chains(points[: offsets[count]], offsets[: count + 1])


@kernel
def _trace(
    unvisited: np.ndarray,
    seeds: np.ndarray,
    min_length: int,
    path: np.ndarray,
    points: np.ndarray,
    offsets: np.ndarray,
) -> int:
    count, middle = 0, len(seeds)
    for seed in seeds:
        seed_y, seed_x = divmod(seed, unvisited.shape[1])
        if not unvisited[seed_y, seed_x]:
            continue
        unvisited[seed_y, seed_x] = 0
        path[middle, 0], path[middle, 1] = seed_x, seed_y
        # A seed may lie anywhere on its line, so the path grows from the middle of the buffer both ways.
        last = _follow(unvisited, path, middle, middle, np.int64(1))
        first = _follow(unvisited, path, middle, last, np.int64(-1))
        filled, ahead = offsets[count], 0.0
        for i in range(first, last):
            dx, dy = path[i + 1, 0] - path[i, 0], path[i + 1, 1] - path[i, 1]
            step = math.sqrt(dx * dx + dy * dy)
            while ahead <= step:
                points[filled, 0] = path[i, 0] - _BORDER + dx * ahead / step
                points[filled, 1] = path[i, 1] - _BORDER + dy * ahead / step
                filled += 1
                ahead += 1
            ahead -= step
        if filled - offsets[count] >= min_length:
            count += 1
            offsets[count] = filled
    return count


@kernel
def _follow(unvisited: np.ndarray, path: np.ndarray, tip: int, tail: int, growth: int) -> int:
    """Extend `path` beyond `tip`, away from `tail`, and give the new tip."""
    retreat = 0
    while retreat <= min(MAX_SPUR, abs(tip - tail)):
        here = tip - growth * retreat
        x, y = path[here, 0], path[here, 1]
        behind = here - growth * min(4, abs(here - tail))
        heading_x, heading_y = x - path[behind, 0], y - path[behind, 1]
        best, best_alignment = -1, -math.inf
        for k in range(len(_STEP_X)):
            if k == 8 and best >= 0:
                break
            if unvisited[y + _STEP_Y[k], x + _STEP_X[k]]:
                alignment = (heading_x * _STEP_X[k] + heading_y * _STEP_Y[k]) / _STEP_LENGTH[k]
                if alignment > best_alignment and (k < 8 or alignment < 0):
                    best, best_alignment = k, alignment
        if best < 0:
            # A dead end may be the tip of a sharp corner, whose other leg parts from it a little way back.
            retreat += 1
            continue
        next_x, next_y = x + _STEP_X[best], y + _STEP_Y[best]
        # A diagonal step also takes the pixels that it cuts past, or they would start a twin chain.
        unvisited[next_y, next_x] = unvisited[y, next_x] = unvisited[next_y, x] = 0
        tip, retreat = here + growth, 0
        path[tip, 0], path[tip, 1] = next_x, next_y
    return tip
