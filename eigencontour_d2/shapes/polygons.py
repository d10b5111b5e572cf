"""Measures of (shapes, vertices, 2) arrays of decoded polygons."""

import numpy as np

from eigencontour_d2.shapes.outlines import Outlines


def polygon_areas(polygons: np.ndarray) -> np.ndarray:
    x, y = np.moveaxis(polygons - polygons[:, :1], -1, 0)
    return np.abs((x[:, :-1] * y[:, 1:] - x[:, 1:] * y[:, :-1]).sum(axis=1)) / 2


def polygon_perimeters(polygons: np.ndarray) -> np.ndarray:
    return np.linalg.norm(polygons - np.roll(polygons, 1, axis=1), axis=2).sum(axis=1)


def mask_polygons(outlines: Outlines, vertices: int = 360) -> np.ndarray:
    """Each shape's largest ring, resampled evenly along its length. An empty shape's is all 0."""
    polygons = np.zeros((len(outlines), vertices, 2))
    for index, polygon in enumerate(polygons):
        shape = outlines[index : index + 1]
        if len(shape.vertices):
            ring = max(
                np.split(shape.vertices, shape.ring_offsets[1:-1]),
                key=lambda ring: polygon_areas(ring[None])[0],
            )
            closed = np.vstack([ring, ring[:1]])
            lengths = np.append(0, np.linalg.norm(np.diff(closed, axis=0), axis=1).cumsum())
            stops = np.linspace(0, lengths[-1], vertices, endpoint=False)
            polygon[:] = np.stack([np.interp(stops, lengths, column) for column in closed.T], axis=1)
    return polygons
