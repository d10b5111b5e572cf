"""The local/global space of a contour, and the five shape values read from it.

A window slides along the contour, and its amplitude is the largest distance from its own chord. Doing
this for many window sizes resembles a scale space, but the contour is never smoothed.
"""

import math
from typing import NamedTuple

import numpy as np

from eigencontour_d2.grouping.chains import Chains
from eigencontour_d2.parallel import kernel

WINDOWS = np.array([5, 7, 11, 15, 23, 31, 45, 63, 91, 127, 181, 255])
FLAT, BOW_POSITIVE, BOW_NEGATIVE, INFLEXION = range(4)
ARC_STRENGTH, ALTERNATION, CURVATURE, EDGINESS, SYMMETRY = range(5)
ALIASING = 0.75  # the amplitude, in pixels, that rounding to the pixel grid can add


class LocalGlobalSpace(NamedTuple):
    """Entry `[level, i]` is about the `WINDOWS[level]` points from `i` on, if they lie in one chain."""

    amplitudes: np.ndarray  # signed by the side of the chord
    labels: np.ndarray  # FLAT, BOW_POSITIVE, BOW_NEGATIVE or INFLEXION


def local_global_space(chains: Chains) -> LocalGlobalSpace:
    size = len(WINDOWS), len(chains.points)
    space = LocalGlobalSpace(np.zeros(size, np.float32), np.zeros(size, np.uint8))
    x, y = np.ascontiguousarray(chains.points.T)
    _slide_windows(x, y, chains.offsets, np.empty((2, len(x)), np.float32), *space)
    return space


@kernel
def _slide_windows(
    x: np.ndarray,
    y: np.ndarray,
    offsets: np.ndarray,
    scratch: np.ndarray,
    amplitudes: np.ndarray,
    labels: np.ndarray,
) -> None:
    above, below = scratch[0], scratch[1]
    for chain in range(len(offsets) - 1):
        start, stop = offsets[chain], offsets[chain + 1]
        for level in range(len(WINDOWS)):
            window = WINDOWS[level]
            count = stop - start - window + 1
            if count < 1:
                break
            x0, y0, x1, y1 = x[start:], y[start:], x[start + window - 1 :], y[start + window - 1 :]
            for v in range(count):
                above[v] = below[v] = 0
            # Positions run innermost, over slices, so that the loop compiles to vector instructions.
            for inner in range(start + 1, start + window - 1):
                xi, yi = x[inner:], y[inner:]
                for v in range(count):
                    cross = (x1[v] - x0[v]) * (yi[v] - y0[v]) - (y1[v] - y0[v]) * (xi[v] - x0[v])
                    above[v] = cross if cross > above[v] else above[v]
                    below[v] = -cross if -cross > below[v] else below[v]
            for v in range(count):
                chord = max(math.sqrt((x1[v] - x0[v]) ** 2 + (y1[v] - y0[v]) ** 2), 1e-3)
                high, low = above[v] / chord, below[v] / chord
                amplitudes[level, start + v] = high if high >= low else -low
                labels[level, start + v] = window_label(high, low, window)


@kernel
def window_label(above: float, below: float, window: int) -> int:
    amplitude = max(above, below)
    if amplitude <= max(1.0, 0.02 * window):
        return FLAT
    if min(above, below) > 0.33 * amplitude:
        return INFLEXION
    return BOW_POSITIVE if above >= below else BOW_NEGATIVE


@kernel
def whole_window(points: np.ndarray, start: int, stop: int) -> tuple[int, float, float]:
    """The label, curvature and symmetry of `points[start:stop]`, measured against its one chord."""
    x, y = points[start, 0], points[start, 1]
    dx, dy = points[stop - 1, 0] - x, points[stop - 1, 1] - y
    chord = max(math.sqrt(dx * dx + dy * dy), 1e-3)
    above = below = total = uneven = 0.0
    for i in range(start, stop):
        twin = start + stop - 1 - i
        distance = (dx * (points[i, 1] - y) - dy * (points[i, 0] - x)) / chord
        twin_distance = (dx * (points[twin, 1] - y) - dy * (points[twin, 0] - x)) / chord
        above, below = max(above, distance), max(below, -distance)
        total += abs(distance)
        uneven += abs(abs(distance) - abs(twin_distance))
    label = window_label(above, below, stop - start)
    if label == FLAT:
        return label, 0.0, 1.0
    return label, math.atan2(2 * max(above, below), chord) * 2 / math.pi, 1 - uneven / (2 * total)


@kernel
def edginess(amplitudes: np.ndarray, start: int, stop: int) -> float:
    """How far the amplitude peaks above its mean: an arc's is a plateau, and a corner's a triangle."""
    level = 0
    while level + 1 < len(WINDOWS) and 3 * (WINDOWS[level] + WINDOWS[level + 1]) <= 2 * (stop - start):
        level += 1
    count = stop - start - WINDOWS[level] + 1
    peak = total = 0.0
    for v in range(start, start + count):
        peak = max(peak, abs(amplitudes[level, v]))
        total += amplitudes[level, v]
    return max(0.0, peak - abs(total) / count - ALIASING) / max(peak, 1.0)


def measure_shapes(points: np.ndarray, space: LocalGlobalSpace, spans: np.ndarray) -> np.ndarray:
    """The paper's a, w, b, e and s, each from 0 to 1, for every (start, stop) row of `spans`."""
    shapes = np.empty((len(spans), 5), np.float32)
    _measure_shapes(points, *space, spans, shapes)
    return shapes


@kernel
def _measure_shapes(
    points: np.ndarray, amplitudes: np.ndarray, labels: np.ndarray, spans: np.ndarray, shapes: np.ndarray
) -> None:
    for i in range(len(spans)):
        start, stop = spans[i, 0], spans[i, 1]
        label, shapes[i, CURVATURE], shapes[i, SYMMETRY] = whole_window(points, start, stop)
        strength = bent_sum = 1.0 * (label != FLAT)
        side_sum = 1.0 * (label == BOW_POSITIVE) - (label == BOW_NEGATIVE)
        for level in range(len(WINDOWS)):
            count = stop - start - WINDOWS[level] + 1
            if count < 2:
                break
            row = labels[level, start:]
            bent = side = 0
            for v in range(count):
                bent += row[v] != FLAT
                side += (row[v] == BOW_POSITIVE) - (row[v] == BOW_NEGATIVE)
            strength = max(strength, bent / count)
            bent_sum += bent / count
            side_sum += side / count
        one_sided = abs(side_sum) / max(bent_sum, 1e-9)
        shapes[i, ARC_STRENGTH], shapes[i, ALTERNATION] = strength * one_sided, strength * (1 - one_sided)
        shapes[i, EDGINESS] = edginess(amplitudes, start, stop)
