"""Chains to segments: cut where a contour turns back, and extract its straight and smooth parts."""

import math
from typing import NamedTuple

import numpy as np

from eigencontour_d2.grouping.chains import Chains
from eigencontour_d2.grouping.local_global import (
    ALTERNATION,
    ARC_STRENGTH,
    CURVATURE,
    EDGINESS,
    FLAT,
    INFLEXION,
    WINDOWS,
    edginess,
    local_global_space,
    measure_shapes,
    whole_window,
)
from eigencontour_d2.parallel import kernel

STRAIGHT, ARC, CORNER, ALTERNATING = range(4)
MIN_CONTOUR = 12  # lengths are in pixels of the working image
MIN_EXTRACT = 15
MAX_SMOOTH_EDGINESS = 0.2
MAX_STRAIGHT_CURVATURE = 0.07  # a turn of 25 degrees
U_TURN = math.radians(170)  # the paper's 180, less what a direction read from pixels loses
SHARP_AMPLITUDE = 2.0  # in the 11-point window: a turn of about 50 degrees
MIN_PEAK = 1.0  # above that window's mean; a turn with no such peak is even, and is cut in the middle
_BEND_LEVEL, _BEND_REACH = 2, 5  # that window's level, and the distance from its first point to its middle


class Segments(NamedTuple):
    """Segment `i` is `points[spans[i, 0]:spans[i, 1]]`. Segments may overlap."""

    points: np.ndarray
    spans: np.ndarray
    shapes: np.ndarray  # arc strength, alternation, curvature, edginess, symmetry
    kinds: np.ndarray  # STRAIGHT, ARC, CORNER or ALTERNATING

    @property
    def lengths(self) -> np.ndarray:
        return self.spans[:, 1] - self.spans[:, 0]

    def sample(self, count: int) -> np.ndarray:
        """Evenly spaced points from end to end: segments x `count` x 2."""
        steps = (self.lengths[:, None] - 1) * np.arange(count) // (count - 1)
        return self.points.take(self.spans[:, :1] + steps, axis=0)


def partition(chains: Chains) -> Segments:
    points = chains.points.copy()
    _open_loops(chains.points, chains.offsets, points)
    space = local_global_space(Chains(points, chains.offsets))
    bends = np.roll(space.amplitudes[_BEND_LEVEL], _BEND_REACH)
    corners, directions = np.zeros(len(points), bool), np.empty(len(points))
    spans = np.empty((len(points), 2), np.int64)
    spans = spans[: _partition(points, chains.offsets, *space, bends, corners, directions, spans)]
    shapes = measure_shapes(points, space, spans)

    corners_before = np.cumsum(corners)
    one_corner = corners_before[spans[:, 1] - 2] - corners_before[spans[:, 0]] == 1
    smooth_kind = np.where(shapes[:, CURVATURE] > MAX_STRAIGHT_CURVATURE, ARC, STRAIGHT)
    edgy_kind = np.where(one_corner | (shapes[:, ARC_STRENGTH] > shapes[:, ALTERNATION]), CORNER, ALTERNATING)
    kinds = np.where(shapes[:, EDGINESS] < MAX_SMOOTH_EDGINESS, smooth_kind, edgy_kind)
    return Segments(points, spans, shapes, kinds)


@kernel
def _open_loops(points: np.ndarray, offsets: np.ndarray, opened: np.ndarray) -> None:
    """Start each closed chain at its sharpest bend, not wherever tracing happened to meet it."""
    for chain in range(len(offsets) - 1):
        start, stop = offsets[chain], offsets[chain + 1]
        if abs(points[start, 0] - points[stop - 1, 0]) + abs(points[start, 1] - points[stop - 1, 1]) > 3.5:
            continue
        count, sharpest, shortest = stop - start, 0, math.inf
        for i in range(count):
            p, q = start + (i - _BEND_REACH) % count, start + (i + _BEND_REACH) % count
            chord = (points[p, 0] - points[q, 0]) ** 2 + (points[p, 1] - points[q, 1]) ** 2
            if chord < shortest:
                sharpest, shortest = i, chord
        for i in range(count):
            source = start + (i + sharpest) % count
            opened[start + i, 0], opened[start + i, 1] = points[source, 0], points[source, 1]


@kernel
def _partition(
    points: np.ndarray,
    offsets: np.ndarray,
    amplitudes: np.ndarray,
    labels: np.ndarray,
    bends: np.ndarray,
    corners: np.ndarray,
    directions: np.ndarray,
    spans: np.ndarray,
) -> int:
    count = 0
    for chain in range(len(offsets) - 1):
        start, stop, first = offsets[chain], offsets[chain + 1], count
        # Smooth parts are taken before any cut, which is how an arc beyond 180 degrees stays whole.
        stretch = start
        for i in range(start, stop):
            if _is_corner(bends, i, start, stop) or i == stop - 1:
                corners[i] = i < stop - 1
                count = _extract(points, amplitudes, labels, stretch, i + 1, spans, count)
                stretch = i
        _unwrap_directions(points, start, stop, directions)
        extracted = count
        while start < stop - 1:
            end, cut = stop, stop - 1
            while cut >= 0:
                end = cut + 1
                cut = _find_cut(directions, bends, start, end)
            if end - start >= MIN_CONTOUR and not _is_covered(spans, first, extracted, start, end, 0.85):
                spans[count, 0], spans[count, 1] = start, end
                count += 1
            start = end - 1
    return count


@kernel
def _is_corner(bends: np.ndarray, i: int, start: int, stop: int) -> bool:
    bend = abs(bends[i])
    if bend < SHARP_AMPLITUDE:
        return False
    for j in range(max(start, i - _BEND_REACH), min(stop, i + _BEND_REACH + 1)):
        if abs(bends[j]) > bend or (abs(bends[j]) == bend and j < i):
            return False
    return True


@kernel
def _extract(
    points: np.ndarray,
    amplitudes: np.ndarray,
    labels: np.ndarray,
    start: int,
    stop: int,
    spans: np.ndarray,
    count: int,
) -> int:
    """Append the straight and smooth parts of a stretch without corners, from global to local."""
    if stop - start < MIN_EXTRACT:
        return count
    if edginess(amplitudes, start, stop) < MAX_SMOOTH_EDGINESS:
        spans[count, 0], spans[count, 1] = start, stop
        return count + 1
    first = count
    for level in range(len(WINDOWS) - 1, 1, -1):
        last = stop - WINDOWS[level]
        block = start
        for v in range(start, last + 1):
            label = labels[level, v]
            if v < last and labels[level, v + 1] == label:
                continue
            end = v + WINDOWS[level]
            if (
                label != INFLEXION
                and end - block >= MIN_EXTRACT
                and not _is_covered(spans, first, count, block, end, 0.7)
                and edginess(amplitudes, block, end) < MAX_SMOOTH_EDGINESS
                and (label != FLAT or whole_window(points, block, end)[0] == FLAT)
            ):
                spans[count, 0], spans[count, 1] = block, end
                count += 1
            block = v + 1
    return count


@kernel
def _is_covered(spans: np.ndarray, first: int, count: int, start: int, stop: int, share: float) -> bool:
    for i in range(first, count):
        if min(stop, spans[i, 1]) - max(start, spans[i, 0]) >= share * (stop - start):
            return True
    return False


@kernel
def _unwrap_directions(points: np.ndarray, start: int, stop: int, directions: np.ndarray) -> None:
    previous = 0.0
    for i in range(start + 4, stop - 4):
        angle = math.atan2(points[i + 4, 1] - points[i - 4, 1], points[i + 4, 0] - points[i - 4, 0])
        previous = directions[i] = angle - 2 * math.pi * math.floor((angle - previous) / (2 * math.pi) + 0.5)


@kernel
def _find_cut(directions: np.ndarray, bends: np.ndarray, start: int, stop: int) -> int:
    """The point of highest curvature in the widest turn, or -1 if that is no U-turn."""
    least = most = start + 4
    if stop - start < MIN_CONTOUR:
        return -1
    for i in range(start + 4, stop - 4):
        least = i if directions[i] < directions[least] else least
        most = i if directions[i] > directions[most] else most
    if directions[most] - directions[least] < U_TURN:
        return -1
    side = -1.0 if least < most else 1.0
    first, last = min(least, most), max(least, most)
    sharpest, total = first, 0.0
    for i in range(first, last + 1):
        total += side * bends[i]
        sharpest = i if side * bends[i] > side * bends[sharpest] else sharpest
    is_even = side * bends[sharpest] - total / (last + 1 - first) < MIN_PEAK
    return (first + last) // 2 if is_even else sharpest
