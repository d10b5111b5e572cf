"""Outlines with few enough vertices to be edited by hand."""

import numpy as np

from eigencontour_d2.parallel import kernel
from eigencontour_d2.shapes.outlines import Outlines, offsets_of
from eigencontour_d2.shapes.polygons import areas_and_perimeters, ring_measures

TOLERANCE = 0.022  # the share of a shape's area that may change sides
MIN_VERTICES = 4
STIFFNESS = 0.05  # holds a vertex whose two edges are nearly parallel, and would meet far away


@kernel
def _misfit(ring: np.ndarray, start: int, end: int) -> tuple[float, float]:
    """The area between a stretch of the ring and its chord, once moved to balance it; and that move."""
    dx, dy = ring[end, 0] - ring[start, 0], ring[end, 1] - ring[start, 1]
    length = max(np.hypot(dx, dy), 1e-9)
    shift = area = 0.0
    for is_shifted in (False, True):
        index, along, aside = start, 0.0, -shift
        while index != end:
            index = (index + 1) % len(ring)
            x, y = ring[index, 0] - ring[start, 0], ring[index, 1] - ring[start, 1]
            next_along, next_aside = (x * dx + y * dy) / length, (x * dy - y * dx) / length
            if is_shifted:
                next_aside -= shift
                height = abs(aside + next_aside)
                if aside * next_aside < 0:  # two triangles
                    height = (aside**2 + next_aside**2) / abs(aside - next_aside)
                area += height * abs(next_along - along) / 2
            else:
                shift += (aside + next_aside) * (next_along - along) / (2 * length)
            along, aside = next_along, next_aside
    return area + shift**2, shift  # a move also drags the neighbouring edges


@kernel
def _corners(ring: np.ndarray, allowance: float) -> np.ndarray:
    """Which vertices stay, if the cheapest is dropped until the allowed area is spent."""
    count = len(ring)
    before, after = (np.arange(count) - 1) % count, (np.arange(count) + 1) % count
    errors, costs = np.zeros(count), np.empty(count)  # of the edge from each vertex, and of dropping it
    for index in range(count):
        costs[index] = _misfit(ring, before[index], after[index])[0]
    for _ in range(count - MIN_VERTICES):
        index = int(costs.argmin())
        allowance -= costs[index]
        if allowance < 0:
            break
        start, end = before[index], after[index]
        errors[start] += errors[index] + costs[index]
        after[start], before[end], costs[index] = end, start, np.inf
        for each in (start, end):
            costs[each] = _misfit(ring, before[each], after[each])[0] - errors[before[each]] - errors[each]
    return np.flatnonzero(costs < np.inf)


@kernel
def _simplified_ring(ring: np.ndarray, allowance: float) -> np.ndarray:
    """Chords alone would shrink each round object, and a model that learns them would shrink it again."""
    corners = _corners(ring, allowance)
    moved = np.empty((len(corners), 2))
    for place, corner in enumerate(corners):
        # Least squares, for the point that lies on both of its moved edges.
        xx = xy = yy = pull_x = pull_y = 0.0
        for start, end in ((corners[place - 1], corner), (corner, corners[(place + 1) % len(corners)])):
            dx, dy = ring[end, 0] - ring[start, 0], ring[end, 1] - ring[start, 1]
            length, shift = max(np.hypot(dx, dy), 1e-9), _misfit(ring, start, end)[1]
            xx += dy * dy / length + STIFFNESS * length
            yy += dx * dx / length + STIFFNESS * length
            xy -= dx * dy / length
            pull_x += shift * dy
            pull_y -= shift * dx
        moved[place, 0] = ring[corner, 0] + (yy * pull_x - xy * pull_y) / (xx * yy - xy * xy)
        moved[place, 1] = ring[corner, 1] + (xx * pull_y - xy * pull_x) / (xx * yy - xy * xy)
    return moved


def simplified(outlines: Outlines, height: int, width: int) -> Outlines:
    """Each shape keeps its rings, its area and nearly all of its pixels, and stays inside the image."""
    areas, perimeters = areas_and_perimeters(outlines).T
    depths = np.repeat(TOLERANCE * areas / perimeters.clip(min=1e-9), np.diff(outlines.shape_offsets))
    rings = list(map(_simplified_ring, outlines.rings(), depths * ring_measures(outlines)[1]))
    vertices = np.concatenate([np.empty((0, 2)), *rings]).clip(0, (width, height))
    return Outlines(vertices, offsets_of(list(map(len, rings))), outlines.holes, outlines.shape_offsets)
