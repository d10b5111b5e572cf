"""Codes files: a data set's shapes as coefficients, with all that is needed to get a COCO file back."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from eigencontour_d2.errors import InputError
from eigencontour_d2.files import PathLike, load_archive, save_archive
from eigencontour_d2.io.dataset import CocoDataset, coco_annotation, coco_tables
from eigencontour_d2.parallel import map_chunks
from eigencontour_d2.shapes.code import FORMAT_VERSION, ShapeCode
from eigencontour_d2.shapes.outlines import Outlines
from eigencontour_d2.shapes.polygons import areas_and_perimeters


def save_codes(path: PathLike, dataset: CocoDataset, code: ShapeCode) -> int:
    """Encode the data set's usable objects, and return their count."""
    usable = dataset.usable
    outlines, names = dataset.usable_shapes()
    ids = [dataset.annotation_ids[index] for index in np.flatnonzero(usable)]
    fits_int64 = all(type(value) is int and abs(value) < 2**63 for value in ids)
    tables = coco_tables(dataset.images, dataset.categories)
    tables["annotation_ids"] = None if fits_int64 else ids  # an array of text would forget which were numbers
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
        shapes = Outlines.from_polygons(polygons)
        bounds, areas = shapes.boxes(), areas_and_perimeters(shapes)[:, 0]
        masks = polygons.reshape(len(polygons), 2 * code.rays)[:, None].tolist()
        category_ids = [category["id"] for category in categories[chunk]]
        columns = (ids[chunk], image_ids[chunk], category_ids, masks, bounds, areas.round(2).tolist())
        return list(map(coco_annotation, *columns))

    return {"info": {}, **tables}, map_chunks(decode_chunk, len(ids), 512)
