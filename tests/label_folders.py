"""Small label folders, and what a data set's masks are."""

import json

import numpy as np
from PIL import Image

from eigencontour_d2.shapes.rle import rles_to_bitmaps

HEIGHT, WIDTH = 40, 60


def save(path, content=None):
    """Text, JSON, an array as an image, or with no content a photo."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if content is None:
        content = np.random.default_rng(sum(path.name.encode())).integers(
            0, 256, (HEIGHT, WIDTH, 3), np.uint8
        )
    if isinstance(content, np.ndarray):
        Image.fromarray(content).save(path)
    else:
        path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return path


def block(x0, y0, x1, y1):
    mask = np.zeros((HEIGHT, WIDTH), bool)
    mask[y0:y1, x0:x1] = True
    return mask


def corners(x0, y0, x1, y1):
    return [[x0, y0], [x1, y0], [x1, y1], [x0, y1]]


def masks_of(dataset):
    return np.array(
        [rles_to_bitmaps([rle], *rle["size"])[0] for rle in map(dataset.rle, range(len(dataset)))]
    )


def names_of(dataset):
    return [dataset.class_names[index] for index in dataset.class_index]


def files_of(dataset):
    return [image.file_name for image in dataset.images]
