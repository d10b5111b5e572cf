"""Contour contexts: which way the contours run around each point of a grid laid over the image.

Segments break in different places from one image to the next. A context does not depend on the breaks.
"""

import numpy as np

from eigencontour_d2.grouping.edges import Edges

GRID = 10  # contexts along each side; the grid stretches with the image
SPACING = 0.08  # this and the next two are shares of the image's side
CELL_SPACING = 0.1
CELL_BLUR = 0.045
CELLS = 3  # along each side of a context
DIRECTIONS = 16
DIMENSIONS = CELLS**2 * DIRECTIONS
POLARITY_WEIGHT = 0.6  # which side of a contour is the darker counts, but less than its orientation
_BINS = 40

_centres = (np.arange(GRID) - (GRID - 1) / 2) * SPACING + 0.5
PLACES = np.stack(np.meshgrid(_centres, _centres), axis=-1).reshape(-1, 2)
_cell_centres = (_centres[:, None] + (np.arange(CELLS) - (CELLS - 1) / 2) * CELL_SPACING).reshape(-1, 1)
_POOLING = np.exp(-(((_cell_centres - (np.arange(_BINS) + 0.5) / _BINS) / CELL_BLUR) ** 2) / 2).astype("f4")
_POOLING[_POOLING < 1e-4] = 0  # far tails would underflow, which is slow

_half = DIRECTIONS // 2
_unit = np.eye(DIRECTIONS, dtype=np.float32)
_coarse = (_unit + (np.roll(_unit, 1, axis=0) + np.roll(_unit, -1, axis=0)) / 2)[:, ::2]
# Gradient directions to 8 orientations that ignore polarity, then 8 coarser directions that keep it.
_CHANNELS = np.hstack([_unit[:, :_half] + _unit[:, _half:], POLARITY_WEIGHT * _coarse])
_mirrored_channels = np.r_[-np.arange(_half) % _half, _half + (_half // 2 - np.arange(_half)) % _half]
_MIRRORED_COLUMNS = np.arange(DIMENSIONS).reshape(CELLS, CELLS, -1)[:, ::-1, _mirrored_channels].ravel()


def find_contexts(edges: Edges) -> np.ndarray:
    """A histogram of contour directions for each row of `PLACES`, at most 1 long."""
    height, width = edges.lines.shape
    pixels = np.flatnonzero(edges.lines != 0)
    rows, columns = np.divmod(pixels, width)
    dx, dy = edges.dx.take(pixels), edges.dy.take(pixels)
    bins = (2 * rows + 1) * _BINS // (2 * height) * _BINS + (2 * columns + 1) * _BINS // (2 * width)
    direction = np.arctan2(dy, dx) * (DIRECTIONS / (2 * np.pi)) + DIRECTIONS
    lower, contrast = direction.astype(np.intp), np.sqrt(dx * dx + dy * dy)
    upper_share = direction - lower
    votes = np.bincount(
        (bins * DIRECTIONS + np.stack([lower, lower + 1]) % DIRECTIONS).ravel(),
        (contrast * np.stack([1 - upper_share, upper_share])).ravel(),
        minlength=_BINS**2 * DIRECTIONS,
    )
    cells = _POOLING @ (_POOLING @ votes.astype(np.float32).reshape(_BINS, -1)).reshape(-1, _BINS, DIRECTIONS)
    cells = (cells @ _CHANNELS).reshape(GRID, CELLS, GRID, CELLS, -1).swapaxes(1, 2)
    # The root keeps one strong contour from drowning the rest.
    contexts = cells.reshape(GRID**2, DIMENSIONS) ** 0.4
    norms = np.linalg.norm(contexts, axis=1, keepdims=True)
    return contexts / (norms + 0.2 * norms.mean() + 1e-6)


def mirror_contexts(contexts: np.ndarray) -> np.ndarray:
    """Each context as it would be if the image were flipped left to right."""
    return contexts.take(_MIRRORED_COLUMNS, axis=1)
