"""COCO files among their images: as Roboflow exports them, and as CVAT imports them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from eigencontour_d2.errors import InputError
from eigencontour_d2.files import write_json
from eigencontour_d2.io.dataset import Category, CocoDataset, ImageRecord, coco_annotation, coco_tables
from eigencontour_d2.io.formats.coco import inspect_coco
from eigencontour_d2.io.formats.listing import Listing
from eigencontour_d2.io.formats.writing import DECIMALS, Labelled, Writer
from eigencontour_d2.shapes.polygons import areas_and_perimeters

SUBSET = "default"  # CVAT's name for the images of a task


def read(listing: Listing) -> CocoDataset:
    files = listing.json_files("coco")
    if len(files) != 1:
        held = f"holds both {files[0]} and {files[1]}" if files else "holds no COCO file"
        raise InputError(f"{listing.source} {held}; name one file")
    return inspect_coco(files[0], crowds_as_objects=listing.reading.crowds_as_objects)


class FormatWriter(Writer):
    def __init__(self, folder: Path, class_names: Sequence[str]) -> None:
        super().__init__(folder, class_names)
        self.images: list[ImageRecord] = []
        self.annotations: list[dict[str, Any]] = []

    def _write(self, labelled: Labelled, stem: str) -> None:
        name = self._place_image(labelled, "images", SUBSET, stem)
        image = ImageRecord(len(self.images) + 1, name, labelled.image.width, labelled.image.height)
        shapes = labelled.shapes.with_vertices(labelled.shapes.vertices.round(DECIMALS))
        boxes, areas = shapes.boxes(), areas_and_perimeters(shapes)[:, 0].round(DECIMALS).tolist()
        entries = []
        for row, class_index in enumerate(labelled.classes.tolist()):
            segmentation = shapes.segmentation(row, image.height, image.width)
            ids = (len(self.annotations) + row + 1, image.id, class_index + 1)
            entries.append(coco_annotation(*ids, segmentation, boxes[row], areas[row]))
        self.annotations += entries
        self.images.append(image)

    def close(self) -> None:
        tables = coco_tables(self.images, [Category(*entry) for entry in enumerate(self.class_names, 1)])
        write_json(
            self.folder / f"annotations/instances_{SUBSET}.json", tables | {"annotations": self.annotations}
        )
