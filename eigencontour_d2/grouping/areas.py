"""Symmetric axes: where waves that spread from the contours meet, and the areas around them."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from eigencontour_d2.grouping.chains import trace
from eigencontour_d2.grouping.local_global import whole_window
from eigencontour_d2.parallel import kernel

CELL = 2  # areas are broad, so they are found on a grid of this many pixels, at a quarter of the cost
MIN_AXIS = 5  # this and the next are in cells
PROMINENCE = 1.0  # of a waist or bulge at which an axis is split


class Areas(NamedTuple):
    """Area `i` has the axis `points[spans[i, 0]:spans[i, 1]]`, which is `radii` away from the contours."""

    points: np.ndarray
    radii: np.ndarray
    spans: np.ndarray
    # Direction of opening, elongation, opening angle, the width at the narrow and the wide end,
    # flex, flex position, axis curvature, then the four values of appearance. In radians and pixels.
    vectors: np.ndarray


def find_areas(contour_points: np.ndarray, appearance: np.ndarray) -> Areas:
    """`appearance` is the height x width x 2 map from `edges.appearance_map`."""
    free = np.ones([-(-side // CELL) for side in appearance.shape[:2]], np.uint8)
    columns, rows = ((contour_points + 0.5) / CELL).astype(np.intp).T
    free[rows, columns] = 0
    arrival = cv2.distanceTransform(free, cv2.DIST_L2, cv2.DIST_MASK_5)
    ridges = np.zeros_like(free)
    if len(contour_points):
        _mark_ridges(arrival, ridges)
    points, offsets = trace(ridges, MIN_AXIS)
    columns, rows = (points + 0.5).astype(np.intp).T
    radii = arrival[rows, columns]
    spans = np.empty((len(points), 2), np.int64)
    spans = spans[: _split_axes(radii, offsets, spans)]
    points, radii = points * CELL + (CELL - 1) / 2, radii * CELL
    vectors = np.zeros((len(spans), 12), np.float32)
    _measure(points, radii, spans, appearance, vectors)
    return Areas(points, radii, spans, vectors)


@kernel
def _mark_ridges(arrival: np.ndarray, ridges: np.ndarray) -> None:
    """High-pass the arrival times. Each test is across a ridge, so the result is one cell thick."""
    for y in range(1, arrival.shape[0] - 1):
        above, row, below, marks = arrival[y - 1], arrival[y], arrival[y + 1], ridges[y]
        for x in range(len(row) - 2):
            here, left, right, up, down = row[x + 1], row[x], row[x + 2], above[x + 1], below[x + 1]
            across, along = here + here - left - right, here + here - up - down
            upright = (across >= along) & (across > 0.6) & (here > left) & (here >= right)
            level = (along > across) & (along > 0.6) & (here > up) & (here >= down)
            marks[x + 1] = upright | level


@kernel
def _split_axes(radii: np.ndarray, offsets: np.ndarray, spans: np.ndarray) -> int:
    """Cut at each waist and bulge, so that a piece only widens or only narrows."""
    count = 0
    for chain in range(len(offsets) - 1):
        start, stop = offsets[chain], offsets[chain + 1]
        extreme, trend = start, 0.0
        for i in range(start + 1, stop + 1):
            change = radii[i] - radii[extreme] if i < stop else 0.0
            if i == stop or change * trend < -PROMINENCE:
                end = stop if i == stop else extreme + 1
                if end - start >= MIN_AXIS:
                    spans[count, 0], spans[count, 1] = start, end
                    count += 1
                start, extreme, trend = extreme, i, -trend
            elif change * trend > 0 or (trend == 0 and abs(change) > PROMINENCE):
                extreme, trend = i, 1.0 if change > 0 else -1.0
    return count


@kernel
def _measure(
    points: np.ndarray, radii: np.ndarray, spans: np.ndarray, appearance: np.ndarray, vectors: np.ndarray
) -> None:
    height, width, _ = appearance.shape
    for row in range(len(spans)):
        start, stop, vector = spans[row, 0], spans[row, 1], vectors[row]
        steps, first, last = stop - start - 1, radii[start], radii[stop - 1]
        angle = math.atan2(points[stop - 1, 1] - points[start, 1], points[stop - 1, 0] - points[start, 0])
        normal_x, normal_y = -math.sin(angle), math.cos(angle)
        total = widest = flex = 0.0
        flex_position = 0.5
        for i in range(start, stop):
            total, widest = total + radii[i], max(widest, radii[i])
            along = (i - start) / steps
            deviation = radii[i] - first - (last - first) * along
            if abs(deviation) > max(abs(flex), 1.0):
                flex, flex_position = deviation, along if first <= last else 1 - along
            for across in (-0.5, 0.0, 0.5):
                x = min(max(int(points[i, 0] + across * radii[i] * normal_x), 0), width - 1)
                y = min(max(int(points[i, 1] + across * radii[i] * normal_y), 0), height - 1)
                for cue in range(2):
                    vector[8 + 2 * cue] += appearance[y, x, cue]
                    vector[9 + 2 * cue] += appearance[y, x, cue] ** 2
        length = steps * CELL
        vector[0] = (angle if first <= last else angle + math.pi) % (2 * math.pi)
        vector[1] = length / (length + 2 * total / (steps + 1))
        vector[2] = math.asin(min(1.0, abs(last - first) / length)) * 2 / math.pi
        vector[3], vector[4] = 2 * min(first, last), 2 * max(first, last)
        vector[5], vector[6] = flex / max(widest, 1.0), flex_position
        vector[7] = whole_window(points, start, stop)[1]
        for mean in (8, 10):
            vector[mean] /= 3 * (steps + 1)
            vector[mean + 1] = math.sqrt(max(0.0, vector[mean + 1] / (3 * (steps + 1)) - vector[mean] ** 2))
