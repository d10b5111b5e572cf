"""Bright discs on a dark ground, and a detector for them that needs no training."""

import cv2
import numpy as np

from eigencontour_d2.inference.predictions import Predictions
from eigencontour_d2.inference.predictor import Predictor
from eigencontour_d2.io.dataset import Category
from eigencontour_d2.manifest import Magnification, Manifest
from eigencontour_d2.shapes.outlines import Outlines
from eigencontour_d2.shapes.rle import bitmap_to_rle


def disc_labels(seed, count=10, side=192, step=48, radius=12):
    """A label image."""
    random, labels = np.random.default_rng(seed), np.zeros((side, side), np.int32)
    cells = [(x, y) for y in range(step // 2, side, step) for x in range(step // 2, side, step)]
    for number, index in enumerate(random.permutation(len(cells))[:count], 1):
        cv2.circle(labels, cells[index], int(random.uniform(0.7, 1.2) * radius), number, -1)
    return labels


def picture_of(labels, seed=0):
    noise = np.random.default_rng(seed).normal(0, 3, labels.shape)
    return (np.where(labels, 200, 25) + noise).clip(0, 255).astype(np.uint8)


def coco_of(folder, label_images, classes=None):
    """Writes an image for each name's labels, and gives the content of their COCO file."""
    images, annotations = [], []
    for id_, (name, labels) in enumerate(label_images.items(), 1):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        cv2.imencode(".png", picture_of(labels, id_))[1].tofile(folder / name)
        images.append({"id": id_, "file_name": name, "height": labels.shape[0], "width": labels.shape[1]})
        ids = {"image_id": id_, "category_id": (classes or {}).get(name, 1)}
        annotations += [
            ids | {"segmentation": bitmap_to_rle(labels == each)} for each in np.unique(labels)[1:]
        ]
    categories = [
        {"id": id_, "name": f"class {id_}"} for id_ in {entry["category_id"] for entry in annotations}
    ]
    return {"images": images, "annotations": annotations, "categories": categories}


class BlobPredictor(Predictor):
    """It is sure only of blobs of the `width` that it was trained on, and lists at most 100 in a pass."""

    def __init__(self, side=192, width=None, **magnification):
        scales = Magnification(**{"trained": (1, 1, 1), "object_length": 32, **magnification})
        super().__init__(Manifest([Category(1, "class 1")], (side, 2 * side), magnification=scales), 0.05)
        self.width = width

    def _predict(self, views):
        return [self._found(view.pixels).resized(*view.size) for view in views]

    def _found(self, pixels):
        count, labels = cv2.connectedComponents((pixels[..., 0] > 110).astype(np.uint8))
        shapes = Outlines.from_bitmaps(labels == number for number in range(1, min(count, 101)))
        boxes = shapes.boxes().astype(np.float32)
        widths = (boxes[:, 2:] - boxes[:, :2]).max(axis=1)
        scores = np.where(abs(np.log(widths / (self.width or widths))) < 0.5, 0.9, 0.2)
        return Predictions(*pixels.shape[:2], boxes, scores, np.zeros(len(boxes), int), shapes)
