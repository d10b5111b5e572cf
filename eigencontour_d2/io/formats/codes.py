"""Codes files: a data set's shapes as coefficients, with all that is needed to get a COCO file back."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from eigencontour_d2.errors import InputError
from eigencontour_d2.files import PathLike, load_archive, save_archive
from eigencontour_d2.io.dataset import CocoDataset
from eigencontour_d2.io.fields import coco_box
from eigencontour_d2.parallel import map_chunks
from eigencontour_d2.shapes.code import FORMAT_VERSION, ShapeCode
from eigencontour_d2.shapes.polygons import polygon_areas


def save_codes(path: PathLike, dataset: CocoDataset, code: ShapeCode) -> int:
    """Encode the data set's usable objects, and return their count."""
    usable = dataset.usable
    outlines, names = dataset.usable_shapes()
    ids = [dataset.annotation_ids[index] for index in np.flatnonzero(usable)]
    fits_int64 = all(type(value) is int and abs(value) < 2**63 for value in ids)
    tables = {
        "images": [image.to_coco() for image in dataset.images],
        "categories": [category._asdict() for category in dataset.categories],
        "annotation_ids": None if fits_int64 else ids,  # an array of text would forget which were numbers
    }
    arrays = {
        **code.to_arrays(),
        **code.encode(outlines, code.basis_indices(names))._asdict(),
        "annotation_ids": np.array(ids, np.int64 if fits_int64 else str),
        "image_index": dataset.image_index[usable],
        "class_index": dataset.class_index[usable],
        "tables": np.array(json.dumps(tables).encode()),
    }
    save_archive(path, "codes", FORMAT_VERSION, arrays)
    return len(ids)


def decode_codes(path: PathLike) -> tuple[dict[str, Any], Iterator[list[dict[str, Any]]]]:
    """The images and categories of a codes file, and its annotations a batch at a time."""
    arrays = load_archive(path, ["codes"], FORMAT_VERSION)
    code = ShapeCode.from_arrays(arrays, path)
    try:
        tables = json.loads(arrays["tables"].item())
        ids = tables.pop("annotation_ids") or arrays["annotation_ids"].tolist()
        image_ids = [tables["images"][index]["id"] for index in arrays["image_index"]]
        categories = [tables["categories"][index] for index in arrays["class_index"]]
        which = code.basis_indices([category["name"] for category in categories])
        encoded = [arrays[name] for name in ("boxes", "centres", "coefficients")]
        shapes = [(len(ids), width) for width in (4, 2, code.dim)]
        if [array.shape for array in encoded] != shapes or not len(ids) == len(image_ids) == len(which):
            raise ValueError("its arrays disagree in size")
        if not all(np.isfinite(array).all() for array in encoded):
            raise ValueError("it holds a NaN or an infinity")
    except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path} is damaged: {error}") from None

    def decode_chunk(chunk: slice) -> list[dict[str, Any]]:
        boxes, centres, coefficients = (array[chunk] for array in encoded)
        polygons = code.decode(boxes, centres, coefficients, which[chunk]).round(2)
        bounds, areas = np.hstack([polygons.min(axis=1), polygons.max(axis=1)]), polygon_areas(polygons)
        return [
            {
                "id": ids[index],
                "image_id": image_ids[index],
                "category_id": categories[index]["id"],
                "segmentation": [polygon.reshape(-1).tolist()],
                "bbox": coco_box(box),
                "area": round(float(area), 2),
                "iscrowd": 0,
            }
            for index, polygon, box, area in zip(range(len(ids))[chunk], polygons, bounds, areas, strict=True)
        ]

    return {"info": {}, **tables}, map_chunks(decode_chunk, len(ids), 512)
