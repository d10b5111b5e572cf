"""Slow, plain twins of the kernels, and shapes to try them on."""

import math

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import ndimage

bitmaps = arrays(bool, st.tuples(st.integers(1, 12), st.integers(1, 12)))
seeds = st.integers(0, 2**32 - 1)


def square(x, y, side):
    return [x, y, x + side, y, x + side, y + side, x, y + side]


def random_polygon(seed, size=100):
    """A simple, usually concave polygon, as a flat list."""
    random = np.random.default_rng(seed)
    count = random.integers(5, 30)
    angles = (np.arange(count) + random.random(count)) * 2 * np.pi / count
    points = random.uniform(0.1, 0.5, (count, 1)) * np.c_[np.cos(angles), np.sin(angles)]
    return ((points * random.uniform(0.4, 1, 2) + 0.5) * size).reshape(-1).tolist()


def random_blobs(seed, height, width):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(height, width)), 9)
    return noise > np.quantile(noise, 0.6)


def boundary(mask):
    padded = np.pad(mask, ((0, 1), (0, 1)), "edge")
    return (mask != padded[:-1, 1:]) | (mask != padded[1:, :-1]) | (mask != padded[1:, 1:])


def boundary_f(predicted, true, tolerance=None):
    if tolerance is None:
        tolerance = math.ceil(0.008 * math.hypot(*true.shape))
    first, second = boundary(predicted), boundary(true)
    if not first.any() or not second.any():
        return float(first.any() == second.any())
    precision = (ndimage.distance_transform_edt(~second)[first] <= tolerance).mean()
    recall = (ndimage.distance_transform_edt(~first)[second] <= tolerance).mean()
    return 2 * precision * recall / (precision + recall) if precision + recall else 0.0


def iou(first, second):
    return (first & second).sum() / max((first | second).sum(), 1)


def boundary_iou(first, second):
    depth = max(round(0.02 * math.hypot(*first.shape)), 1)
    bands = (mask & ~ndimage.binary_erosion(mask, np.ones((3, 3)), depth) for mask in (first, second))
    return min(iou(first, second), iou(*bands))
