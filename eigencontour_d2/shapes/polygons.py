"""Measures of (shapes, vertices, 2) arrays of decoded polygons."""

import numpy as np


def polygon_areas(polygons: np.ndarray) -> np.ndarray:
    x, y = np.moveaxis(polygons - polygons[:, :1], -1, 0)
    return np.abs((x[:, :-1] * y[:, 1:] - x[:, 1:] * y[:, :-1]).sum(axis=1)) / 2


def polygon_perimeters(polygons: np.ndarray) -> np.ndarray:
    return np.linalg.norm(polygons - np.roll(polygons, 1, axis=1), axis=2).sum(axis=1)
