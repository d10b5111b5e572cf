"""An image to its edges at each scale, and to the appearance values that descriptors sample."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from eigencontour_d2.grouping.framing import local_contrast

SIGMAS = (1, 2, 3, 5)
HYSTERESIS = (0.6, 0.8)  # quantiles of the gradient magnitude
MIN_STEP = 4.0  # grey levels; without it, the quantiles would find contours in the noise of a blank image


class Edges(NamedTuple):
    """Gradients are scaled so that a step edge measures its height in grey levels at every sigma."""

    lines: np.ndarray
    dx: np.ndarray
    dy: np.ndarray


def blurred_scales(grey: np.ndarray) -> Iterator[np.ndarray]:
    """Each blur builds on the one before, with a shorter kernel than it would need alone."""
    for previous, sigma in zip((0, *SIGMAS), SIGMAS, strict=False):
        extra = math.sqrt(sigma**2 - previous**2)
        taps = 2 * math.ceil(3 * extra) + 1
        grey = cv2.GaussianBlur(grey, (taps, taps), extra)
        yield grey


def find_edges(blurred: np.ndarray, sigma: float) -> Edges:
    """Canny's edges, with thresholds that follow the image's own contrast."""
    precision = 32  # Canny takes whole numbers
    gain = sigma * math.sqrt(2 * math.pi) / 8
    dx = cv2.Sobel(blurred, cv2.CV_32F, 1, 0, scale=gain)
    dy = cv2.Sobel(blurred, cv2.CV_32F, 0, 1, scale=gain)
    low, high = _quantiles(np.sqrt(dx[::4, ::4] ** 2 + dy[::4, ::4] ** 2), HYSTERESIS)
    lines = cv2.Canny(
        (dx * precision).astype(np.int16),
        (dy * precision).astype(np.int16),
        precision * max(low, MIN_STEP),
        precision * max(high, 2 * MIN_STEP),
        L2gradient=True,
    )
    return Edges(lines, dx, dy)


def appearance_map(grey: np.ndarray, fine: np.ndarray, coarse: np.ndarray) -> np.ndarray:
    """Contrast (the 3 x 3 range) and fuzziness (a blob filter's response), with 1 for full scale."""
    return cv2.merge([np.sqrt(local_contrast(grey) / 255), np.sqrt(cv2.absdiff(fine, coarse) / 64)])


def _quantiles(values: np.ndarray, shares: tuple[float, ...]) -> list[float]:
    ordered = np.sort(values, axis=None)  # several times quicker than np.quantile at this size
    return [float(ordered[int(share * len(ordered))]) for share in shares]
