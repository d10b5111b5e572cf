"""A checked data set: what every reader gives, and everything else takes."""

from __future__ import annotations

import colorsys
import hashlib
import json
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pycocotools import mask as mask_api

from eigencontour_d2.errors import InputError
from eigencontour_d2.io.fields import Id, coco_box, shown
from eigencontour_d2.io.pixel_sizes import PixelSize
from eigencontour_d2.shapes.mask_batch import MaskBatch
from eigencontour_d2.shapes.outlines import Outlines, offsets_of
from eigencontour_d2.shapes.rle import Rle, parts_to_rle

# An LVIS image lists the classes that it is known to lack, and those of which only some objects are labelled.
ABSENT, PARTLY_LABELLED = "neg_category_ids", "not_exhaustive_category_ids"
UNNAMED = "object"  # the class of labels that name none
IMAGE_FOLDER = "image_folder"  # in the `info` of a converted COCO file, from that file's own folder


class Category(NamedTuple):
    id: Id | None  # None for a model's class that a file does not list
    name: str


def ids_by_name(categories: Sequence[Category], class_names: Sequence[str]) -> list[Id | None]:
    """The id that `categories` give each of a model's classes. Classes are matched by name, and only here."""
    ids = {name: id_ for id_, name in categories}
    if len(categories) == len(class_names) == 1 and UNNAMED in (*ids, *class_names):
        return [categories[0].id]
    return [ids.get(name) for name in class_names]


def class_colour(index: int) -> tuple[int, ...]:
    return tuple(round(255 * value) for value in colorsys.hsv_to_rgb((0.12 + 0.618 * index) % 1, 0.8, 1))


class Fingerprint(NamedTuple):
    """What is kept of an image that has been read."""

    digest: Hashable  # equal for equal pixels
    thumbnail: np.ndarray
    is_plain: bool  # opaque, 8-bit grey or colour, which any library reads rightly


@dataclass
class ImageRecord:
    id: Id
    file_name: str
    width: int = 0  # 0 until known
    height: int = 0
    path: Path | None = None  # set by `locate_images`, as the next two are
    pages: int = 1
    fingerprint: Fingerprint | None = field(default=None, repr=False, compare=False)
    checked_for: dict[str, list[Id]] = field(default_factory=dict)  # LVIS's lists of category ids
    split: str = ""  # "train", "val" or "test", where the data set has such parts
    numbers: np.ndarray | None = field(default=None, repr=False, compare=False)  # its objects' own, if any
    pixel_size: PixelSize | None = None  # of an image that was predicted on

    def is_plain(self, channels: Sequence[int]) -> bool:
        """Whether it is known to need no conversion for a model that takes these channels."""
        return bool(self.fingerprint and self.fingerprint.is_plain and not channels)

    def to_coco(self) -> dict[str, Any]:
        size = {"width": self.width, "height": self.height} if self.width else {}
        return {"id": self.id, "file_name": self.file_name, **size, **self.checked_for}


def coco_annotation(
    id_: Id, image_id: Id, category_id: Any, mask: Any, box: Any, area: float
) -> dict[str, Any]:
    ids = {"id": id_, "image_id": image_id, "category_id": category_id}
    return {**ids, "segmentation": mask, "bbox": coco_box(box), "area": area, "iscrowd": 0}


def coco_tables(images: Sequence[ImageRecord], categories: Sequence[Category]) -> dict[str, Any]:
    """A COCO file's content, less its annotations."""
    listed = [category._asdict() for category in categories]
    return {"info": {}, "images": [image.to_coco() for image in images], "categories": listed}


@dataclass(eq=False)
class CocoDataset:
    """Images and categories, each in the order of their ids, and one column entry an object."""

    source: str
    images: list[ImageRecord]
    categories: list[Category]
    annotation_ids: list[Id]
    image_index: np.ndarray
    class_index: np.ndarray
    crowd: np.ndarray
    has_mask: np.ndarray  # False for an object with no usable mask; its shape is then the region to ignore
    polygons: Outlines  # as labelled, not cut to the image; empty for an RLE
    rles: dict[int, Rle]
    placeholder_ids: list[Id] = field(default_factory=list)  # categories that are listed but are no class
    problems: list[str] = field(default_factory=list)  # faults that cannot be repaired
    notes: list[str] = field(default_factory=list)  # repairs that a user should hear of
    image_root: Path | None = None  # what the images' names start from, where that is known
    is_predicted: bool = False  # and not labelled
    has_only_masks: bool = False  # which have their images' names, and must not be taken for those

    def __len__(self) -> int:
        return len(self.annotation_ids)

    @property
    def class_names(self) -> list[str]:
        return [category.name for category in self.categories]

    @property
    def usable(self) -> np.ndarray:
        """Which objects are single instances with a mask."""
        return self.has_mask & ~self.crowd

    def raise_problems(self) -> None:
        if self.problems:
            others = len(self.problems) - 1
            more = f" (and {others:,} more; `eigencontour check` lists them)" if others else ""
            raise InputError(f"{self.source}: {self.problems[0]}{more}")

    def frame_sizes(self) -> np.ndarray:
        """(objects, 2) width and height of each object's image; infinite where unknown."""
        sizes = [(image.width or np.inf, image.height or np.inf) for image in self.images]
        return np.array(sizes, np.float64).reshape(-1, 2)[self.image_index]

    @cached_property
    def outlines(self) -> Outlines:
        """Every object's outline, cut to its image."""
        boxes, sizes = self.polygons.boxes(), self.frame_sizes()
        leaving = np.flatnonzero((boxes[:, :2] < 0).any(axis=1) | (boxes[:, 2:] > sizes).any(axis=1))
        changed = np.concatenate([leaving, list(self.rles)]).astype(np.int64)
        if len(changed) == 0:
            return self.polygons
        cut = self.polygons[leaving].clipped(sizes[leaving]) if len(leaving) else self.polygons[:0]
        traced = MaskBatch.from_rles(list(self.rles.values())).outlines()
        return self.polygons.with_shapes(changed, Outlines.concatenate([cut, traced]))

    @cached_property
    def masks(self) -> MaskBatch:
        return MaskBatch.from_rles([self.rle(index) for index in range(len(self))])

    def object_numbers(self) -> np.ndarray:
        """Within each image: those that a label image or `predict` gave, or else counted from 1."""
        numbers = np.zeros(len(self), np.int64)
        for image, objects in zip(self.images, self.objects_by_image(), strict=True):
            numbers[objects] = np.arange(len(objects)) + 1 if image.numbers is None else image.numbers
        return numbers

    def usable_shapes(self) -> tuple[Outlines, list[str]]:
        """The outlines and class names of the usable objects."""
        usable, names = self.usable, self.class_names
        outlines = self.outlines if usable.all() else self.outlines[usable]
        return outlines, [names[index] for index in self.class_index[usable].tolist()]

    def objects_by_image(self) -> list[np.ndarray]:
        ends = offsets_of(np.bincount(self.image_index, minlength=len(self.images)))[1:]
        return np.split(np.argsort(self.image_index, kind="stable"), ends)[:-1]

    def rle(self, index: int) -> Rle:
        """An object's mask. Where the image's size is unknown, the frame just holds the object."""
        if index in self.rles:
            return self.rles[index]
        image, parts = self.images[self.image_index[index]], self.polygons.polygons(index)
        points = np.concatenate([np.ones(2), *parts]).reshape(-1, 2)
        width, height = (image.width, image.height) if image.width else np.ceil(points.max(axis=0))
        if np.abs(points).max() > 4 * max(width, height):  # the rasteriser would walk all the way there
            parts = self.polygons[index : index + 1].clipped((width, height)).polygons(0)
        return parts_to_rle(parts, int(height), int(width))

    def with_images(self, chosen: np.ndarray) -> CocoDataset:
        """The part of the data set that lies in the images with these indices."""
        kept = np.sort(chosen)
        objects = np.flatnonzero(np.isin(self.image_index, kept))
        return replace(
            self,
            images=[self.images[index] for index in kept],
            annotation_ids=[self.annotation_ids[index] for index in objects],
            image_index=np.searchsorted(kept, self.image_index[objects]),
            class_index=self.class_index[objects],
            crowd=self.crowd[objects],
            has_mask=self.has_mask[objects],
            polygons=self.polygons[objects],
            rles={new: self.rles[old] for new, old in enumerate(objects.tolist()) if old in self.rles},
        )

    def cropped(self, index: int, window: Sequence[int]) -> CocoDataset:
        """A data set of one window (x0, y0, x1, y1) of one image, with its objects cut to it."""
        start, end = np.reshape(window, (2, 2))
        objects = np.flatnonzero(self.image_index == index)
        boxes = self.outlines.take(objects).boxes()
        objects = objects[((boxes[:, :2] < end) & (boxes[:, 2:] > start)).all(axis=1)]
        shapes = self.outlines.take(objects)
        shapes = shapes.with_vertices(shapes.vertices - start).clipped(end - start)
        boxes = shapes.boxes()
        is_visible = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
        objects, (width, height) = objects[is_visible], (end - start).tolist()
        return replace(
            self,
            images=[replace(self.images[index], width=width, height=height)],
            annotation_ids=[self.annotation_ids[index] for index in objects],
            image_index=np.zeros(len(objects), np.int64),
            class_index=self.class_index[objects],
            crowd=self.crowd[objects],
            has_mask=self.has_mask[objects],
            polygons=shapes[is_visible],
            rles={},
        )

    def with_categories(self, categories: list[Category]) -> CocoDataset:
        """The same objects under a list that has all of this one's ids, in any order."""
        places = {category.id: index for index, category in enumerate(categories)}
        new_indices = np.array([places[category.id] for category in self.categories], np.int64)
        class_index = new_indices[self.class_index]
        return replace(self, categories=categories, class_index=class_index, placeholder_ids=[])

    def category_ids_of(self, class_names: Sequence[str]) -> list[Id | None]:
        """This data set's id for each of a model's classes. Its objects must all be of those classes."""
        ids = ids_by_name(self.categories, class_names)
        used = (self.categories[index] for index in np.unique(self.class_index))
        if unknown := sorted(name for id_, name in used if id_ not in ids):
            raise InputError(
                f"{self.source} has objects of classes that the model is not trained on: {shown(unknown)}. "
                f"The training classes are {shown(list(class_names))}; give both the same class names"
            )
        return ids

    def digest(self) -> str:
        """Stands for the images' names and the classes of their objects, wherever the files lie."""
        listing = [
            (image.file_name, sorted(self.categories[index].name for index in self.class_index[objects]))
            for image, objects in zip(self.images, self.objects_by_image(), strict=True)
        ]
        return hashlib.sha256(json.dumps(sorted(listing)).encode()).hexdigest()

    def to_coco(self, as_labelled: bool = False) -> dict[str, Any]:
        """A clean COCO file's content, which pycocotools scores rightly. Annotation ids start at 1.

        An object with no mask becomes a crowd, which is ignored, unless the file is to stay `as_labelled`.
        """
        annotations = []
        is_crowd = self.crowd if as_labelled else ~self.usable
        for index, box in enumerate(self.outlines.boxes()):
            image, category = self.images[self.image_index[index]], self.categories[self.class_index[index]]
            segmentation: Any = self.rle(index)
            area = int(mask_api.area(segmentation))
            if as_labelled and index not in self.rles:
                labelled = self.polygons.segmentation(index, image.height, image.width)
                segmentation = labelled if self.has_mask[index] else []
            annotation = coco_annotation(index + 1, image.id, category.id, segmentation, box, area)
            annotations.append(annotation | {"iscrowd": int(is_crowd[index])})
        return coco_tables(self.images, self.categories) | {"annotations": annotations}
