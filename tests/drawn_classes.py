"""Small drawn images in three classes, for the tests of the grouping classifier."""

import cv2
import numpy as np

from eigencontour_d2.io.images import write_image

CLASSES = ["ring", "square", "triangle"]


def drawing(name, seed=0):
    """One shape with a little noise, at a random place, size and tilt."""
    random = np.random.default_rng(seed)
    image = random.integers(225, 231, (120, 150, 3), np.uint8)
    corners = {"ring": 60, "square": 4, "triangle": 3}[name]
    angles = (np.arange(corners) + 0.5) * 2 * np.pi / corners + np.pi / 2 + random.uniform(-0.1, 0.1)
    outline = np.column_stack([np.cos(angles), np.sin(angles)]) * random.uniform(28, 42)
    outline += random.uniform((50, 48), (100, 72))
    cv2.polylines(image, [outline.round().astype(np.int32)], True, (20, 40, 90), 4, cv2.LINE_AA)
    return image


def examples(count, first_seed=0):
    labels = [name for name in CLASSES for _ in range(count)]
    return [drawing(name, first_seed + index) for index, name in enumerate(labels)], labels


def write_class_folders(folder, count=4, first_seed=0):
    for index, (image, name) in enumerate(zip(*examples(count, first_seed), strict=True)):
        write_image(folder / name / f"{index % count}.png", image)
    return folder
