"""One image's detections, as arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from PIL import Image

from eigencontour_d2.errors import InputError
from eigencontour_d2.inference.duplicates import distinct
from eigencontour_d2.inference.measuring import measurements
from eigencontour_d2.io.fields import Id, coco_box
from eigencontour_d2.io.georeference import pixel_size_of
from eigencontour_d2.io.images import USUAL_RULE, ImageLike, as_picture
from eigencontour_d2.io.intensity import PixelRule
from eigencontour_d2.io.pixel_sizes import PixelSize
from eigencontour_d2.manifest import USUAL_THRESHOLD
from eigencontour_d2.shapes.label_images import paint_labels
from eigencontour_d2.shapes.mask_batch import MaskBatch
from eigencontour_d2.shapes.measures import Columns
from eigencontour_d2.shapes.outlines import Outlines
from eigencontour_d2.shapes.polygons import areas_and_perimeters
from eigencontour_d2.shapes.rle import Rle
from eigencontour_d2.viz.overlays import Overlay

COLUMNS = ("boxes", "scores", "classes", "shapes", "polygons", "coefficients")  # an entry a detection


@dataclass(eq=False, repr=False)
class Predictions:
    """One image's K detections, best first, in the image's own pixels. Index it as you would an array.

    Args:
        height, width: of the image.
        boxes: (K, 4) x0, y0, x1, y1.
        scores: (K,) from 0 to 1.
        classes: (K,) indices into `class_names`.
        shapes: the K `Outlines`, with their parts and holes, from any model.
        polygons: (K, N, 2) star contours; None unless the model has a contour head.
        coefficients: (K, M) of those contours, in box units; NaN for an object joined from tiles.
        has_masks: False for a model that predicts only boxes. Its `shapes` are the boxes.
        class_names: the model's.
        threshold: the score from which a detection counts as an object.
        image: what `plot` draws on: the image's file, or else the pixels that the network saw.
        pixel_rule: how the model reads a deep image.

    >>> found = load_predictor("run")("photo.jpg")
    >>> best = found[:2]
    >>> best.boxes.shape, best.polygons.shape, len(best.shapes), len(best.rles())
    ((2, 4), (2, 360, 2), 2, 2)
    >>> found.objects().plot().save("outlined.png")
    >>> measures = found.measure(pixel_size=0.5)
    >>> bool(measures["area_um2"][0] == measures["area"][0] / 4), found.label_image().shape
    (True, (64, 64))
    """

    height: int
    width: int
    boxes: np.ndarray
    scores: np.ndarray
    classes: np.ndarray
    shapes: Outlines
    polygons: np.ndarray | None = None
    coefficients: np.ndarray | None = None
    has_masks: bool = True
    class_names: Sequence[str] = field(default_factory=list)
    threshold: float = USUAL_THRESHOLD
    image: ImageLike | None = None
    pixel_rule: PixelRule = USUAL_RULE

    def _columns(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in COLUMNS if getattr(self, name) is not None}

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, chosen: Any) -> Predictions:
        indices = np.atleast_1d(np.arange(len(self))[chosen])
        return replace(self, **{name: column[indices] for name, column in self._columns().items()})

    def __repr__(self) -> str:
        counts = f"{len(self.objects())} objects among {len(self)} detections"
        return f"Predictions({counts}, in {self.width} x {self.height} pixels)"

    @staticmethod
    def concatenate(parts: Sequence[Predictions]) -> Predictions:
        columns = {}
        for name in parts[0]._columns():
            join: Any = Outlines.concatenate if name == "shapes" else np.concatenate
            columns[name] = join([getattr(part, name) for part in parts])
        return replace(parts[0], **columns)

    def placed(self, offset: np.ndarray, height: int, width: int) -> Predictions:
        """In the pixels of a larger image of that size, in which this one's corner lies at (x, y)."""
        shapes = self.shapes.with_vertices(self.shapes.vertices + offset)
        polygons = None if self.polygons is None else self.polygons + offset
        boxes = self.boxes + np.tile(offset, 2)
        return replace(self, height=height, width=width, boxes=boxes, shapes=shapes, polygons=polygons)

    def resized(self, height: int, width: int) -> Predictions:
        """In the pixels of the same image at that size."""
        scales = np.array([width / self.width, height / self.height], np.float32)
        shapes = self.shapes.with_vertices(self.shapes.vertices * scales)
        polygons = None if self.polygons is None else self.polygons * scales
        boxes = self.boxes * np.tile(scales, 2)
        return replace(self, height=height, width=width, boxes=boxes, shapes=shapes, polygons=polygons)

    def objects(self, threshold: float | None = None) -> Predictions:
        """The detections from `threshold` up (by default the model's), each once, under its best class."""
        threshold = self.threshold if threshold is None else threshold
        judged = replace(self, threshold=threshold)
        return judged[judged.object_indices()]

    def object_indices(self) -> np.ndarray:
        """Of the detections that are objects, best first."""
        sure = np.flatnonzero(self.scores >= self.threshold)
        shapes = self.shapes[sure]
        indices = distinct(shapes, self.scores[sure], self.classes[sure])
        areas, perimeters = areas_and_perimeters(shapes).T
        # A sliver may hold no pixel's middle, and a shape may lie outside the image. Neither has a mask.
        boxes = shapes.boxes()
        leaves = (boxes[:, :2] < 0).any(axis=1) | (boxes[:, 2:] > (self.width, self.height)).any(axis=1)
        doubtful = np.flatnonzero((areas <= perimeters / 2) | leaves)
        if len(doubtful):
            areas[doubtful] = MaskBatch.from_rles(shapes[doubtful].rles(self.height, self.width)).areas
        return sure[indices[areas[indices] > 0]]

    def measure(self, image: ImageLike | None = None, pixel_size: float | None = None) -> Columns:
        """A column for each measure of the objects, as in `objects.csv`. `pandas.DataFrame` takes it.

        Intensities and units come from the image's file. If there was none, pass the `image` again.
        `pixel_size` is in micrometres, and overrules the file's.
        """
        source = self.image if image is None and not isinstance(self.image, np.ndarray) else image
        raster = None if source is None else as_picture(source, self.pixel_rule).raster
        if raster and (raster.height, raster.width) != (self.height, self.width):
            sizes = f"{raster.width} x {raster.height}, not {self.width} x {self.height}"
            raise InputError(f"{raster.name} is {sizes}; measure the image that the objects were found in")
        size = None if pixel_size is None else PixelSize.given(pixel_size)
        size = size or (pixel_size_of(raster) if raster else None)
        objects = self.objects()
        masks = MaskBatch.from_rles(objects.shapes.rles(self.height, self.width))
        names = np.array(self.class_names)[objects.classes] if self.class_names else objects.classes
        labels = {"object": np.arange(1, len(objects) + 1), "class": names, "score": objects.scores}
        return labels | measurements(masks, raster, size)

    def label_image(self) -> np.ndarray:
        """Each pixel holds its object's number, or 0. Where objects overlap, it is the surer one's."""
        shapes = self.shapes[self.object_indices()[::-1]]
        labels = np.zeros((self.height, self.width), np.int32)
        paint_labels(shapes, np.arange(len(shapes), 0, -1), (0, 0, self.width, self.height), labels)
        return labels

    def plot(self, image: ImageLike | None = None) -> Image.Image:
        """The objects, numbered from 1, on their image or on `image`, which is that image at any scale."""
        picture = as_picture(self.image if image is None else image, self.pixel_rule)
        overlay, objects = Overlay(picture, (self.height, self.width), self.class_names), self.objects()
        overlay.add(objects.shapes, objects.classes, objects.scores)
        return overlay.finished()

    def rles(self) -> list[Rle] | None:
        """The masks in COCO's form. None for a model that predicts only boxes."""
        return self.shapes.rles(self.height, self.width) if self.has_masks else None

    def to_coco(self, image_id: Id, category_ids: Sequence[Id | None]) -> list[dict[str, Any]]:
        """COCO result entries. A class whose id is None is left out."""
        return [entry for entry in self.entries(image_id, category_ids) if entry["category_id"] is not None]

    def entries(self, image_id: Id, category_ids: Sequence[Id | None]) -> list[dict[str, Any]]:
        """One for each detection."""
        entries, rles = [], self.rles()
        for index, (box, score) in enumerate(zip(self.boxes.tolist(), self.scores.tolist(), strict=True)):
            ids = {"image_id": image_id, "category_id": category_ids[self.classes[index]]}
            mask = {"segmentation": rles[index]} if rles else {}
            entries.append({**ids, "bbox": coco_box(box), "score": round(score, 6), **mask})
        return entries
