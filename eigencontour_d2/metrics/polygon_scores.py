"""Boundary F and IoU of polygons against masks, with no RLE or bitmap of the polygons on the way."""

import numpy as np

from eigencontour_d2.errors import InputError
from eigencontour_d2.metrics.boundary import PairScores, boundary_of, boundary_rates, default_tolerance
from eigencontour_d2.metrics.planes import LAST_BIT, Origin, mask_plane, overlap
from eigencontour_d2.parallel import kernel
from eigencontour_d2.shapes.bits import FULL
from eigencontour_d2.shapes.mask_batch import MaskBatch

FINE = 5  # COCO walks a polygon's edges on a grid this many times finer than the pixels


def score_polygons(polygons: np.ndarray, true: MaskBatch) -> PairScores:
    """Each of the (shapes, vertices, 2) polygons against the mask at the same index.

    The scores are those of `score_pairs` on `polygons_to_rles`, several times as fast.
    """
    return PairScores(*_score(*_paired(polygons, true)).T)


def polygon_ious(polygons: np.ndarray, true: MaskBatch) -> np.ndarray:
    """Only the IoU, which spares large images the dilation of boundaries."""
    return _ious(*_paired(polygons, true))


def _paired(polygons: np.ndarray, true: MaskBatch) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if len(polygons) != len(true):
        raise InputError(f"there are {len(polygons):,} polygons for {len(true):,} masks")
    return np.ascontiguousarray(polygons.transpose(0, 2, 1), np.float64), true.text, true.table


@kernel
def _iou(plane: np.ndarray, origin: Origin, true: np.ndarray, true_origin: Origin, true_area: int) -> float:
    shared = overlap(plane, origin, true, true_origin)
    union = overlap(plane, origin, plane, origin) + true_area - shared
    return shared / union if union else 1.0


@kernel
def _ious(coordinates: np.ndarray, text: np.ndarray, table: np.ndarray) -> np.ndarray:
    ious = np.empty(len(table))
    margin = np.int64(1)  # a literal would make numba compile the planes a second time
    for index, row in enumerate(table):
        plane, origin = _polygon_plane(coordinates[index], row[2], row[3], margin)
        true, true_origin = mask_plane(text, row, margin)
        ious[index] = _iou(plane, origin, true, true_origin, row[8])
    return ious


@kernel
def _score(coordinates: np.ndarray, text: np.ndarray, table: np.ndarray) -> np.ndarray:
    scores = np.empty((len(table), 4))
    for index, row in enumerate(table):
        height, tolerance = row[2], default_tolerance(row[2], row[3])
        plane, origin = _polygon_plane(coordinates[index], height, row[3], tolerance + 1)
        true, true_origin = mask_plane(text, row, tolerance + 1)
        scores[index, 0], scores[index, 1], scores[index, 2] = boundary_rates(
            boundary_of(plane, origin, height, tolerance), boundary_of(true, true_origin, height, tolerance)
        )
        scores[index, 3] = _iou(plane, origin, true, true_origin, row[8])
    return scores


@kernel
def _polygon_plane(
    coordinates: np.ndarray, height: int, width: int, margin: int
) -> tuple[np.ndarray, Origin]:
    """The pixels that COCO gives the polygon whose x and y are the two rows of `coordinates`."""
    count, reach = coordinates.shape[1], 2.0 * max(height, width)
    fine, bounds = np.empty((2, count), np.int64), np.empty((2, 2), np.int64)
    for axis, side in enumerate((width, height)):
        least, most = FINE * side, 0
        for index in range(count):
            value = coordinates[axis, index]
            point = int(FINE * (min(value, reach) if value > -reach else -reach) + 0.5)
            fine[axis, index], least, most = point, min(least, point), max(most, point)
        bounds[axis, 0], bounds[axis, 1] = (
            max(least // FINE - margin, 0),
            min(most // FINE + 1 + margin, side),
        )
    left, top = bounds[0, 0], bounds[1, 0] // 64
    plane = np.zeros(((bounds[1, 1] + 63) // 64 - top, bounds[0, 1] - left), np.uint64)
    for index in range(count):
        ax, ay, bx, by = fine[0, index - 1], fine[1, index - 1], fine[0, index], fine[1, index]
        # An edge flips all that is below it in each column whose middle it passes.
        first, end = max((min(ax, bx) + 2) // FINE, 0), min((max(ax, bx) + 2) // FINE, width)
        for column in range(first, end):
            y = min(max((_crossing(ax, ay, bx, by, FINE * column + 2) + 2) // FINE, 0), height)
            if (y >> 6) - top < len(plane):
                plane[(y >> 6) - top, column - left] ^= FULL << np.uint64(y & 63)
    for word in range(1, len(plane)):
        for column in range(plane.shape[1]):
            plane[word, column] ^= FULL * (plane[word - 1, column] >> LAST_BIT)
    return plane, (top, left)


@kernel
def _crossing(ax: int, ay: int, bx: int, by: int, x: int) -> int:
    """The upper y of the step between `x` and `x + 1`, when the edge is walked along its longer axis."""
    if abs(bx - ax) >= abs(by - ay):
        if ax > bx:
            ax, ay, bx, by = bx, by, ax, ay
        slope = (by - ay) / (bx - ax)
        return int(ay + slope * (x - ax + (slope < 0)) + 0.5)
    if ay > by:
        ax, ay, bx, by = bx, by, ax, ay
    slope = (bx - ax) / (by - ay)
    steps = max(int((x + 0.5 - ax) / slope) - 1, 0)  # rounding decides a tie, so walk the last steps
    while (ax + slope * (steps + 1) + 0.5 < x + 1) == (slope > 0):
        steps += 1
    return ay + steps
