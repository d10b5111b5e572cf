"""What the readers of label folders share: they collect objects, which are then checked as COCO's are."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from eigencontour_d2.errors import InputError
from eigencontour_d2.io.dataset import UNNAMED, CocoDataset
from eigencontour_d2.io.fields import first_few
from eigencontour_d2.io.formats.coco import build_dataset
from eigencontour_d2.io.formats.listing import Listing
from eigencontour_d2.io.formats.packing import WHERE, PolygonPacker
from eigencontour_d2.shapes.bridges import has_bridge, unbridged
from eigencontour_d2.shapes.outlines import Outlines, polygon_parts

NO_IMAGE = "label files have no image, and are passed over"


def relative_name(path: Path, folder: Path) -> str:
    text, start = str(path), f"{folder}{os.sep}"
    name = text[len(start) :] if text.startswith(start) else os.path.relpath(path, folder)  # which is slow
    return name.replace(os.sep, "/")


def drawn_shape(polygons: list[list[float]]) -> Outlines | list[list[float]]:
    """One object's polygons as they are, unless bridges join further parts or holes to them."""
    if not any(map(has_bridge, polygons)):
        return polygons
    parts = Outlines.concatenate([Outlines.from_segmentations([]), *map(unbridged, polygon_parts(polygons))])
    return Outlines(*parts.arrays[:3], np.array([0, len(parts.holes)]))


class Collector:
    def __init__(self, listing: Listing, class_names: Sequence[str] | None = None) -> None:
        """Without `class_names`, the classes are those that occur, in the order of their names."""
        self.listing, self.class_names = listing, class_names
        self.packer = PolygonPacker("segmentation")
        self.images: list[dict[str, Any]] = []
        self.entries: list[dict[Any, Any]] = []
        self.problems: list[str] = []
        self.remarks: dict[str, list[str]] = defaultdict(list)
        self._owners: dict[Path, Path] = {}
        self._faulty: set[str] = set()  # the stems of label files that could not be read

    def name_of(self, path: Path) -> str:
        return relative_name(path, self.listing.folder)

    def remark(self, fact: str, where: Path | str) -> None:
        """For a note, which gives the count of such places, the fact, and the first few."""
        self.remarks[fact].append(self.name_of(where) if isinstance(where, Path) else where)

    @contextmanager
    def faults_of(self, where: Path | str) -> Iterator[None]:
        """A fault in the block becomes a problem, and reading goes on."""
        try:
            yield
        except (InputError, OSError) as error:
            name = self.name_of(where) if isinstance(where, Path) else where
            self._faulty.add(Path(name).stem)
            cause = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
            self.problems.append(cause if cause.startswith(str(where)) else f"{name}: {cause}")

    def add_image(self, image: Path, size: Sequence[Any], label_file: Path, split: str | None = None) -> int:
        """`size` is the height and width, or zeros. It gives the image's id."""
        if (owner := self._owners.setdefault(image, label_file)) != label_file:
            raise InputError(f"it labels {image}, as {self.name_of(owner)} does; remove one of the two")
        name = relative_name(image, self.listing.image_root)
        self.images.append(
            {"id": len(self.images) + 1, "file_name": name, "height": size[0], "width": size[1]}
        )
        self.images[-1]["split"] = self.listing.split_of(label_file) if split is None else split
        return len(self.images)

    def add(
        self, image_id: int, class_name: str | int | None, shape: Any, where: str, box: Any = None
    ) -> None:
        """A class is a name, an index into the given names, or None for a region to ignore.

        A shape is one of `Outlines`, or a COCO segmentation. An object without one has a COCO `box`.
        """
        if isinstance(class_name, str):  # files from two systems may spell one accent in two ways
            class_name = unicodedata.normalize("NFC", class_name)
        entry = {"image_id": image_id, "class": class_name, "bbox": box, WHERE: where}
        if isinstance(shape, Outlines):
            self.packer.pack_shape(entry, shape)
        else:
            self.packer(entry := entry | {"segmentation": shape})
        self.entries.append(entry)

    def remark_unlabelled(self, images: Iterable[Path]) -> None:
        """Only for the data set's own images: a folder that is named apart may serve other splits too."""
        if self.listing.path == self.listing.image_root:
            for image in images:
                if image not in self._owners and image.stem not in self._faulty:
                    self.remark("images have no label file, and are passed over", image)

    def finished(self) -> CocoDataset:
        objects = [entry for entry in self.entries if entry["class"] is not None]
        names = self.class_names or sorted({entry["class"] for entry in objects}) or [UNNAMED]
        ids = {name: id_ for id_, name in enumerate(names, 1)}
        for entry in objects:
            entry["category_id"] = entry["class"] + 1 if self.class_names else ids[entry["class"]]
        entries: list[dict[Any, Any]] = []
        for entry in self.entries:  # COCO's crowds have a class, so a region to ignore is one of each
            crowds = (entry | {"category_id": id_, "iscrowd": 1} for id_ in range(1, len(names) + 1))
            entries += crowds if entry["class"] is None else [entry]
        categories = [{"id": id_, "name": name} for id_, name in enumerate(names, 1)]
        content = {"images": self.images, "categories": categories, "annotations": entries}
        dataset = build_dataset(content, self.packer, self.listing.source)
        dataset.image_root = self.listing.image_root
        for image, entry in zip(dataset.images, self.images, strict=True):
            image.split = entry["split"]
        dataset.problems[:0] = self.problems
        for folder in self.listing.predicted if self.listing.path.is_dir() else []:
            self.remark("folders hold predictions, and are passed over; move corrected labels out", folder)
        for fact, places in self.remarks.items():
            dataset.notes.append(f"{len(places):,} {fact}: {first_few(places, '; ')}")
        if not dataset.images and not dataset.problems:
            causes = "".join(f". {note}" for note in dataset.notes)
            dataset.problems.append(
                f"it has no image with labels; if the images lie apart, give --images{causes}"
            )
        return dataset
