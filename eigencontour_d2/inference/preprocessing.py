"""The size at which a network sees an image."""

import cv2
import numpy as np


def network_scale(height: int, width: int, min_size: float, max_size: float) -> float:
    """detectron2's rule: the short side becomes `min_size`, unless the long one would pass `max_size`."""
    if not (min_size and height and width):
        return 1.0
    return min(min_size / min(height, width), max_size / max(height, width))


def scaled_image(image: np.ndarray, scale: float) -> np.ndarray:
    height, width = (max(int(side * scale + 0.5), 1) for side in image.shape[:2])
    # Halving first keeps bilinear sampling from skipping pixels, and is far quicker than an area resize.
    while image.shape[0] >= 2 * height and image.shape[1] >= 2 * width:
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2), interpolation=cv2.INTER_LINEAR)
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)
