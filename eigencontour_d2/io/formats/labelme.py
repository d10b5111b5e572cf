"""LabelMe's files: one JSON file an image, with a list of `shapes`."""

import json
import os
from collections import defaultdict
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from pycocotools import mask as mask_api

from eigencontour_d2.errors import InputError
from eigencontour_d2.files import read_json
from eigencontour_d2.io.dataset import CocoDataset
from eigencontour_d2.io.decoding import embedded_image, image_size
from eigencontour_d2.io.fields import id_key, number, shown
from eigencontour_d2.io.formats.collecting import NO_IMAGE, Collector, drawn_shape
from eigencontour_d2.io.formats.listing import Listing
from eigencontour_d2.io.formats.writing import DECIMALS, Labelled, Writer
from eigencontour_d2.io.rasters import refuse_oversized
from eigencontour_d2.limits import MAX_COORDINATE
from eigencontour_d2.shapes.bridges import bridged_parts
from eigencontour_d2.shapes.outlines import Outlines
from eigencontour_d2.shapes.rays import ray_directions
from eigencontour_d2.shapes.rle import as_rle, bitmap_to_rle

IGNORED, BACKGROUND = "__ignore__", "_background_"
VERSION = "5.0.1"  # of the oldest LabelMe that needs nothing else
CIRCLE_VERTICES = 96
AREA_TYPES = ("polygon", "rectangle", "oriented_rectangle", "rotation", "circle", "mask")
Size = tuple[int, int]


def _image_of(file: Path, content: dict[str, Any], listing: Listing) -> Path | None:
    """A file is preferred to the embedded copy, which may have been compressed again."""
    named = PureWindowsPath(str(content.get("imagePath") or ""))
    beside = Path(os.path.normpath(file.parent / named.as_posix()))
    # A copy of a JSON file, renamed for another image, still names the first.
    is_named_alike = named.stem.casefold() == file.stem.casefold()
    if is_named_alike and not listing.reading.images and os.path.isfile(beside):  # noqa: PTH113
        return beside
    image = listing.pairing.image_for(file, *[named.name] * is_named_alike, file.stem)
    if image is None and os.path.isfile(beside):  # noqa: PTH113
        return beside
    return (
        image or listing.pairing.image_for(file, named.name) or (file if content.get("imageData") else None)
    )


def _mask(shape: dict[str, Any], corner: np.ndarray, size: Size) -> np.ndarray:
    patch = embedded_image(shape.get("mask"), "its mask").whole()[..., 0]
    (left, top), (height, width) = corner.astype(int).tolist(), size
    refuse_oversized("its image", height * width)
    bitmap = np.zeros(size, bool)
    seen = patch[max(-top, 0) : max(height - top, 0), max(-left, 0) : max(width - left, 0)]
    bitmap[max(top, 0) :, max(left, 0) :][: seen.shape[0], : seen.shape[1]] = seen > 0
    return bitmap


def _region(shape: dict[str, Any], kind: str, size: Size) -> Any:
    """A polygon as x and y in turn, or a bitmap."""
    try:
        points = np.array(shape["points"], np.float64).reshape(len(shape["points"]), 2)
    except (KeyError, TypeError, ValueError, OverflowError):
        raise InputError("its `points` are not a list of x, y pairs") from None
    if not (np.abs(points) <= MAX_COORDINATE).all():
        raise InputError(f"it has a NaN or null coordinate, or one past the limit of {MAX_COORDINATE:,}")
    if kind in ("rectangle", "circle", "mask") and len(points) < 2:
        raise InputError(f"a {kind} needs two points")
    if kind == "mask":
        return _mask(shape, points.min(axis=0), size)
    if kind == "circle":
        points = points[0] + np.linalg.norm(points[1] - points[0]) * ray_directions(CIRCLE_VERTICES)
    elif kind == "rectangle" and len(points) == 2:
        points = points.ravel()[[0, 1, 2, 1, 2, 3, 0, 3]]
    return points.ravel().tolist()


def _joined(regions: list[Any], size: Size) -> Any:
    polygons = drawn_shape([region for region in regions if isinstance(region, list)])
    rles = [bitmap_to_rle(region) for region in regions if not isinstance(region, list)]
    if not rles:
        return polygons
    outlines = polygons if isinstance(polygons, Outlines) else Outlines.from_segmentations([polygons])
    return as_rle(mask_api.merge([*rles, outlines.clipped(size[::-1]).rle(0, *size)]))


def _add_shapes(collector: Collector, image_id: int, size: Size, shapes: list[Any], name: str) -> None:
    objects: dict[tuple[str, Any], list[tuple[str, Any]]] = defaultdict(list)
    for index, shape in enumerate(shapes):
        with collector.faults_of(where := f"{name}, shapes[{index}]"):
            if not isinstance(shape, dict) or id_key(shape.get("label")) in (None, ""):
                raise InputError("it has no `label`")
            label, kind = str(shape["label"]).strip(), shape.get("shape_type") or "polygon"
            if kind not in AREA_TYPES:
                collector.remark("shapes are points or lines, and are passed over", where)
            elif label == BACKGROUND:
                collector.remark(f"shapes are {BACKGROUND}, and are passed over", where)
            else:
                group = id_key(shape.get("group_id"))
                region = _region(shape, kind, size)
                objects[label, where if group in (None, "") else group].append((where, region))
    for (label, _), parts in objects.items():
        with collector.faults_of(where := parts[0][0]):
            joined = _joined([region for _, region in parts], size)
            collector.add(image_id, None if label == IGNORED else label, joined, where)


def read(listing: Listing) -> CocoDataset:
    collector, imageless = Collector(listing), []

    def add(file: Path, content: dict[str, Any], image: Path) -> None:
        height, width = (round(number(content.get(key)) or 0) for key in ("imageHeight", "imageWidth"))
        size = (height, width) if min(height, width) > 0 else image_size(image)
        image_id = collector.add_image(image, size, file)
        _add_shapes(collector, image_id, size, content["shapes"], collector.name_of(file))

    for file in listing.json_files("labelme"):
        with collector.faults_of(file):
            content = read_json(file)
            if not isinstance(content, dict) or not isinstance(content.get("shapes"), list):
                raise InputError(f"it has no list of `shapes`, but {shown(content)}")
            if image := _image_of(file, content, listing):
                add(file, content, image)
            else:
                imageless.append((file, content))
    has_images = bool(collector.images)  # labels without any can still be scored against, or converted
    for file, content in imageless:
        with collector.faults_of(file):
            if has_images:
                collector.remark(NO_IMAGE, file)
            else:
                add(file, content, file.with_suffix(PureWindowsPath(str(content.get("imagePath"))).suffix))
    collector.remark_unlabelled(listing.images if listing.path.is_dir() else [])
    return collector.finished()


class FormatWriter(Writer):
    can_ignore = needs_common_images = True

    def _write(self, labelled: Labelled, stem: str) -> None:
        image, shapes = labelled.image, []
        for row, class_index in enumerate(labelled.classes):
            shape = labelled.shapes[row : row + 1]
            self.lose(
                "objects have holes, which lines of no width now join to their edges", int(shape.holes.any())
            )
            parts = bridged_parts(shape)
            common: dict[str, Any] = {
                "label": IGNORED if labelled.is_ignored[row] else self.class_names[class_index],
                "group_id": row + 1 if len(parts) > 1 else None,
                "shape_type": "polygon",
                "flags": {},
            }
            shapes += [common | {"points": part.round(DECIMALS).tolist()} for part in parts]
        name = self._place_image(labelled, image.split, stem)
        content: dict[str, Any] = {
            "version": VERSION,
            "flags": {},
            "shapes": shapes,
            "imagePath": name,
            "imageData": None,
        }
        content |= {"imageHeight": image.height, "imageWidth": image.width}
        self._new_file(image.split, f"{stem}.json").write_text(json.dumps(content), encoding="utf-8")
