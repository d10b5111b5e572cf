"""Outlines as measures, as polygons of one length, and as shapely's geometries."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from eigencontour_d2.parallel import kernel
from eigencontour_d2.shapes.outlines import Outlines, offsets_of


def ring_measures(outlines: Outlines) -> tuple[np.ndarray, np.ndarray]:
    """Each ring's area and length."""
    starts, ends = outlines.ring_offsets[:-1], outlines.ring_offsets[1:]
    x, y = outlines.vertices.T
    following = np.arange(len(x)) + 1
    following[ends - 1] = starts
    dx, dy = x[following] - x, y[following] - y
    return np.abs(np.add.reduceat(x * dy - y * dx, starts)) / 2, np.add.reduceat(np.hypot(dx, dy), starts)


def areas_and_perimeters(outlines: Outlines) -> np.ndarray:
    """(shapes, 2), for shapes whose parts do not overlap. A hole's edge counts toward the perimeter."""
    areas, lengths = ring_measures(outlines)
    owners = np.repeat(np.arange(len(outlines)), np.diff(outlines.shape_offsets))
    by_ring = (np.where(outlines.holes, -areas, areas), lengths)
    return np.column_stack([np.bincount(owners, values, len(outlines)) for values in by_ring])


def largest_rings(outlines: Outlines) -> Outlines:
    """Each shape without its holes and its lesser parts."""
    counts = np.diff(outlines.shape_offsets)
    if counts.max(initial=0) <= 1:
        return outlines
    owners = np.repeat(np.arange(len(outlines)), counts)
    largest = np.lexsort((-ring_measures(outlines)[0], owners))[outlines.shape_offsets[:-1][counts > 0]]
    rings = replace(outlines, shape_offsets=np.arange(len(owners) + 1)).take(largest)
    return replace(rings, shape_offsets=offsets_of(counts > 0))


@kernel
def evenly_along(vertices: np.ndarray, offsets: np.ndarray, count: int) -> np.ndarray:
    """(rings, count, 2) points at equal steps along each ring, from its first vertex; 0 with no length."""
    samples = np.zeros((len(offsets) - 1, count, 2))
    for index, points in enumerate(samples):
        ring = vertices[offsets[index] : offsets[index + 1]]
        edges, total = np.empty((len(ring), 3)), 0.0
        for corner, edge in enumerate(edges):
            following = corner + 1 if corner + 1 < len(ring) else 0
            edge[0], edge[1] = ring[following, 0] - ring[corner, 0], ring[following, 1] - ring[corner, 1]
            edge[2] = math.sqrt(edge[0] ** 2 + edge[1] ** 2)
            total += edge[2]
        corner, walked = 0, 0.0
        for sample in range(count if 0 < total < math.inf else 0):
            wanted = total * sample / count
            while walked + edges[corner, 2] <= wanted:
                walked += edges[corner, 2]
                corner += 1
            share = (wanted - walked) / edges[corner, 2]
            points[sample, 0] = ring[corner, 0] + share * edges[corner, 0]
            points[sample, 1] = ring[corner, 1] + share * edges[corner, 1]
    return samples


def mask_polygons(outlines: Outlines, vertices: int = 360) -> np.ndarray:
    """Each shape's largest ring, resampled evenly along its length. An empty shape's is all 0."""
    rings = largest_rings(outlines)
    return evenly_along(rings.vertices, rings.vertex_offsets, vertices)


def geometries(outlines: Outlines) -> list:
    """A valid shapely polygon or multipolygon for each shape."""
    import shapely

    # Where a contour's radius is 0 it touches itself, and both QuPath and GIS tools refuse that.
    rings = np.array([shapely.Polygon(ring) for ring in outlines.rings()], object)
    rings = shapely.make_valid(rings, method="structure", keep_collapsed=False)
    shapes = []
    for first, end in zip(outlines.shape_offsets[:-1], outlines.shape_offsets[1:], strict=True):
        shape = rings[first] if end > first else shapely.Polygon()
        for ring in range(first + 1, end):
            shape = shape.difference(rings[ring]) if outlines.holes[ring] else shape.union(rings[ring])
        shapes.append(shape)
    return shapes


def geometries_at(outlines: Outlines, indices: np.ndarray) -> np.ndarray:
    """An array with those shapes' geometries in their places, and None elsewhere."""
    regions = np.empty(len(outlines), object)
    regions[indices] = geometries(outlines[indices])
    return regions


def outline_of(geometry: Any) -> Outlines:
    """One shape, from shapely's polygon or multipolygon."""
    import shapely

    # A part may lie in a larger one's hole, and must be painted after it.
    parts = sorted(shapely.get_parts(geometry), key=lambda part: -part.envelope.area)
    rings = [(ring, index > 0) for part in parts for index, ring in enumerate(shapely.get_rings(part))]
    corners = [shapely.get_coordinates(ring)[:-1] for ring, _ in rings]
    holes = np.array([is_hole for _, is_hole in rings], bool)
    vertices = np.concatenate([np.empty((0, 2)), *corners])
    return Outlines(vertices, offsets_of(list(map(len, corners))), holes, np.array([0, len(rings)]))
