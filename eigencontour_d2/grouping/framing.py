"""Any image array to the grey picture that is described: one size, and if asked, no empty margins."""

import cv2
import numpy as np

from eigencontour_d2.io.images import as_rgb

WORKING_SIDE = 300  # the longer side of every image, in pixels, while it is described
MIN_SIDE = 8
FAINT = 0.15  # of the strongest contrast; below it a margin counts as empty
STRAY = 0.002  # the share of all contrast that may be cut off at each side
PADDING = 0.05  # of the content's longer side

Box = tuple[int, int, int, int]  # left, top, width, height


def grey_image(image: np.ndarray) -> np.ndarray:
    """A grey, RGB or RGBA array as 8-bit grey. Alpha is ignored."""
    return cv2.cvtColor(as_rgb(image), cv2.COLOR_RGB2GRAY)


def working_image(grey: np.ndarray, square: bool = False) -> np.ndarray:
    zoom = WORKING_SIDE / max(grey.shape)
    size = [WORKING_SIDE if square else max(MIN_SIDE, round(side * zoom)) for side in grey.shape[::-1]]
    return cv2.resize(grey, size, interpolation=cv2.INTER_AREA if zoom < 1 else cv2.INTER_LINEAR)


def local_contrast(grey: np.ndarray) -> np.ndarray:
    """The range of grey levels in each 3 x 3 neighbourhood."""
    return cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))


def content_box(grey: np.ndarray) -> Box:
    """The image less its empty margins, so that an object on a plain ground may lie anywhere, at any size."""
    small = working_image(grey)
    contrast = local_contrast(cv2.blur(small, (3, 3))).astype(np.float32)
    contrast = np.maximum(contrast - FAINT * contrast.max(), 0)
    size = np.array(grey.shape[::-1])
    if not contrast.any():
        return 0, 0, *size.tolist()
    running = [contrast.sum(axis=axis).cumsum(dtype=float) for axis in (0, 1)]
    low, high = np.transpose([np.searchsorted(sums / sums[-1], (STRAY, 1 - STRAY)) for sums in running])
    padding, zoom = PADDING * (high - low).max() + 2, size / small.shape[::-1]
    start = np.floor((low - padding) * zoom).clip(0).astype(int)
    stop = np.ceil((high + 1 + padding) * zoom).clip(max=size).astype(int)
    return *start.tolist(), *(stop - start).tolist()
