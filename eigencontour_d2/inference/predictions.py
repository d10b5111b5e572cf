"""One image's detections, as arrays."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice
from typing import Any

import numpy as np

from eigencontour_d2.errors import InputError
from eigencontour_d2.io.dataset import Category
from eigencontour_d2.io.fields import Id, coco_box
from eigencontour_d2.shapes.outlines import Outlines
from eigencontour_d2.shapes.polygons import mask_polygons
from eigencontour_d2.shapes.rle import Rle, polygons_to_rles

BATCH_PIXELS = 1_000_000  # images of one size share a batch up to this much


@dataclass(eq=False)
class Predictions:
    """K objects, in the image's own pixels. A contour model sets `polygons`, a bitmap model `masks`."""

    height: int
    width: int
    boxes: np.ndarray  # (K, 4) x0, y0, x1, y1
    scores: np.ndarray
    classes: np.ndarray  # indices into the model's categories
    polygons: np.ndarray | None = None  # (K, N, 2)
    coefficients: np.ndarray | None = None  # (K, M) in box units
    masks: list[Rle] | None = None

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, chosen: Any) -> Predictions:
        indices = np.arange(len(self))[chosen]
        arrays = {name: value[indices] for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        masks = None if self.masks is None else [self.masks[index] for index in indices]
        return replace(self, **arrays, masks=masks)

    def rles(self) -> list[Rle] | None:
        """None for a model that predicts only boxes."""
        return (
            self.masks if self.polygons is None else polygons_to_rles(self.polygons, self.height, self.width)
        )

    def outlines(self) -> np.ndarray:
        """(K, vertices, 2) polygons from any model: its contours, its masks' outlines, or its boxes."""
        if self.polygons is not None:
            return self.polygons
        if self.masks is not None:
            return mask_polygons(Outlines.from_segmentations(self.masks))
        return self.boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]

    def to_coco(self, image_id: Id, category_ids: Sequence[Id | None]) -> list[dict[str, Any]]:
        """COCO result entries. A class whose id is None is left out."""
        entries = [
            {
                "image_id": image_id,
                "category_id": category_ids[index],
                "bbox": coco_box(box),
                "score": round(score, 6),
            }
            for index, box, score in zip(
                self.classes.tolist(), self.boxes.tolist(), self.scores.tolist(), strict=True
            )
        ]
        for entry, rle in zip(entries, self.rles() or [], strict=False):
            entry["segmentation"] = rle
        return [entry for entry in entries if entry["category_id"] is not None]


def checked_image(image: Any) -> np.ndarray:
    if (
        not isinstance(image, np.ndarray)
        or image.dtype != np.uint8
        or image.shape[2:] != (3,)
        or not image.size
    ):
        raise InputError("an image must be a height x width x 3 array of uint8; `read_image` gives one")
    return image


class BasePredictor:
    """Call it with an RGB `uint8` image."""

    categories: list[Category]  # of the training data
    native_size: int  # the training images' usual short side; 0 if unknown

    @property
    def class_names(self) -> list[str]:
        return [category.name for category in self.categories]

    def __call__(self, image: np.ndarray) -> Predictions:
        return self.predict_batch([image])[0]

    def predict_batch(self, images: Sequence[np.ndarray]) -> list[Predictions]:
        return self._predict(list(map(checked_image, images)))

    def predict_stream(self, images: Iterable[np.ndarray]) -> Iterator[Predictions]:
        """For many images, in the way that gets through them soonest. It reads only a few ahead."""
        for (height, width), alike in groupby(map(checked_image, images), key=lambda image: image.shape[:2]):
            size = int(np.clip(BATCH_PIXELS // (height * width), 1, 4))
            while batch := list(islice(alike, size)):
                yield from self._predict(batch)

    def _predict(self, images: Sequence[np.ndarray]) -> list[Predictions]:
        raise NotImplementedError
