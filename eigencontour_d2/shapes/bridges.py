"""Several rings as one polygon, for formats that have no other: a bridge is walked out and back."""

from typing import Any

import numpy as np

from eigencontour_d2.shapes.outlines import Outlines
from eigencontour_d2.shapes.polygons import geometries, outline_of


def bridged(rings: list[np.ndarray]) -> np.ndarray:
    """Each ring joins those before it where it comes nearest. Holes must wind against their parts."""
    from scipy.spatial import KDTree

    joined, *others = rings
    for ring in others:
        distances, nearest = KDTree(joined).query(ring)
        start = distances.argmin()
        anchor = nearest[start]
        joined = np.concatenate([joined[: anchor + 1], ring[start:], ring[: start + 1], joined[anchor:]])
    return joined


def bridged_parts(shape: Outlines) -> list[np.ndarray]:
    """One polygon for each part of one shape, with its holes."""
    import shapely

    if len(shape.holes) == 1:
        return shape.rings()
    parts = shapely.get_parts(shapely.orient_polygons(geometries(shape)[0]))
    return [bridged(outline_of(part).rings()) for part in parts if not part.is_empty] or shape.rings()[:1]


def has_bridge(coordinates: list[Any]) -> bool:
    """Whether a polygon, as x and y in turn, walks some edge in both directions."""
    points = list(zip(coordinates[::2], coordinates[1::2], strict=True))
    if len(set(points)) >= len(points) - 1:
        return False
    edges = set(zip(points, points[1:] + points[:1], strict=True))
    return any(start != end and (end, start) in edges for start, end in edges)


def unbridged(polygon: np.ndarray) -> Outlines:
    """The parts and holes of a (vertices, 2) polygon that has bridges, which rays would otherwise end on."""
    return outline_of(geometries(Outlines.from_polygons(polygon[None]))[0])
