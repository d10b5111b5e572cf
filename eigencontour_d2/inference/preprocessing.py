"""The size at which a network sees an image. Training, both predictors and the exported graph share it."""

from collections.abc import Sequence

import cv2
import numpy as np

from eigencontour_d2.parallel import one_opencv_thread
from eigencontour_d2.shapes.code import Array


def network_scale(size: Array, min_size: float, max_size: float, fixed: float = 0) -> Array:
    """detectron2's rule: the short side becomes `min_size`, unless the long one would pass `max_size`.

    `size` holds the image's two sides. A `min_size` of 0, or an unknown size of 0, leaves images as they are.
    A `fixed` scale holds whatever the size.
    """
    if fixed:
        return fixed
    return (min_size / size.min()).clip(max=max_size / size.max()) if min_size and size.min() else 1.0


def network_size(size: Array, sizes: Sequence[float]) -> Array:
    """The image's two sides after scaling, as whole numbers."""
    return ((size * network_scale(size, *sizes) + 0.5) // 1).clip(min=1)


@one_opencv_thread()
def resized(image: np.ndarray, size: Sequence[int]) -> np.ndarray:
    height, width = map(int, size)
    # Halving first keeps bilinear sampling from skipping pixels, and is far quicker than an area resize.
    while image.shape[0] >= 2 * height and image.shape[1] >= 2 * width:
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2), interpolation=cv2.INTER_LINEAR)
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)


def network_input(image: np.ndarray, sizes: Sequence[float]) -> np.ndarray:
    return resized(image, network_size(np.array(image.shape[:2]), sizes))
