"""Grouping: which segments pair, and the vector of the paper's equation 1."""

import math

import numpy as np

from eigencontour_d2.grouping.local_global import CURVATURE
from eigencontour_d2.grouping.segments import ARC, Segments
from eigencontour_d2.parallel import kernel

CLOSURE_RATIO = 1.1
CLOSURE_CANDIDATES = 40  # the longest segments; short ones close by accident, in quadratic numbers
MAX_SHARED = 0.3  # of the shorter segment's points; beyond it the two are one line found twice


def find_pairs(segments: Segments) -> tuple[np.ndarray, np.ndarray]:
    """Rows of two segment numbers, and of (o, d_c, d_m, d_o, l, y, b1, b2) in radians and pixels.

    Only smooth segments pair: each with its two nearest, and with any that it encloses an area with.
    The more curved segment comes first, and o is the mean orientation of the two chords.
    """
    smooth = np.flatnonzero(segments.kinds <= ARC)
    smooth = smooth[np.argsort(-segments.lengths[smooth], kind="stable")]
    marks = np.ascontiguousarray(segments.sample(3)[smooth].reshape(-1, 6).T)
    chosen = np.zeros((len(smooth), len(smooth)), bool)
    _choose(marks, segments.spans[smooth], np.empty(len(smooth), np.float32), chosen)
    pairs = np.stack(np.divmod(np.flatnonzero(chosen), max(len(smooth), 1)), axis=1)
    vectors = np.empty((len(pairs), 8), np.float32)
    _measure(marks, segments.lengths[smooth], segments.shapes[smooth, CURVATURE], pairs, vectors)
    return smooth[pairs], vectors


@kernel
def _choose(marks: np.ndarray, spans: np.ndarray, gaps: np.ndarray, chosen: np.ndarray) -> None:
    """`marks` has a column for each segment: x and y of its first, middle and last point."""
    count = len(spans)
    for i in range(count):
        for j in range(count):
            gaps[j] = math.inf
        for own, other in ((0, 0), (0, 4), (4, 0), (4, 4), (2, 2)):
            x, y, xs, ys = marks[own, i], marks[own + 1, i], marks[other], marks[other + 1]
            for j in range(count):
                gap = (xs[j] - x) * (xs[j] - x) + (ys[j] - y) * (ys[j] - y)
                gaps[j] = gap if gap < gaps[j] else gaps[j]
        nearest = second = -1
        nearest_gap = second_gap = math.inf
        for j in range(count):
            if gaps[j] < second_gap and not _overlap(spans, i, j):
                second, second_gap = j, gaps[j]
                if second_gap < nearest_gap:
                    nearest, nearest_gap, second, second_gap = second, second_gap, nearest, nearest_gap
        for j in (nearest, second):
            if j >= 0:
                chosen[min(i, j), max(i, j)] = True
        for j in range(i + 1, min(count, CLOSURE_CANDIDATES)):
            near, middle, far = _distances(marks, i, j)
            if middle > CLOSURE_RATIO * max(near, far) and not _overlap(spans, i, j):
                chosen[i, j] = True


@kernel
def _overlap(spans: np.ndarray, i: int, j: int) -> bool:
    shared = min(spans[i, 1], spans[j, 1]) - max(spans[i, 0], spans[j, 0])
    return shared > MAX_SHARED * min(spans[i, 1] - spans[i, 0], spans[j, 1] - spans[j, 0])


@kernel
def _distances(marks: np.ndarray, i: int, j: int) -> tuple[float, float, float]:
    """Between the two closest ends, the midpoints, and the other two ends."""
    near = far = math.inf
    for own, other in ((0, 0), (0, 4), (4, 0), (4, 4)):
        gap = (marks[own, i] - marks[other, j]) ** 2 + (marks[own + 1, i] - marks[other + 1, j]) ** 2
        if gap < near:
            dx, dy = marks[4 - own, i] - marks[4 - other, j], marks[5 - own, i] - marks[5 - other, j]
            near, far = gap, dx * dx + dy * dy
    middle = (marks[2, i] - marks[2, j]) ** 2 + (marks[3, i] - marks[3, j]) ** 2
    return math.sqrt(near), math.sqrt(middle), math.sqrt(far)


@kernel
def _measure(
    marks: np.ndarray, lengths: np.ndarray, curvatures: np.ndarray, pairs: np.ndarray, vectors: np.ndarray
) -> None:
    for row in range(len(pairs)):
        i, j = pairs[row, 0], pairs[row, 1]
        if curvatures[j] > curvatures[i]:
            i, j = j, i
        pairs[row, 0], pairs[row, 1] = i, j
        # Squaring a chord doubles its angle, so the sum does not depend on which end comes first.
        chord_i = complex(marks[4, i] - marks[0, i], marks[5, i] - marks[1, i])
        chord_j = complex(marks[4, j] - marks[0, j], marks[5, j] - marks[1, j])
        doubled = chord_i * chord_i + chord_j * chord_j
        vectors[row, 0] = math.atan2(doubled.imag, doubled.real) / 2 % math.pi
        vectors[row, 1], vectors[row, 2], vectors[row, 3] = _distances(marks, i, j)
        vectors[row, 4] = (lengths[i] + lengths[j]) / 2
        vectors[row, 5] = abs(lengths[i] - lengths[j]) / (lengths[i] + lengths[j])
        vectors[row, 6], vectors[row, 7] = curvatures[i], curvatures[j]
