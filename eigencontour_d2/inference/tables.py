"""Objects as GeoJSON features and as rows of tables."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from eigencontour_d2.files import write_csv
from eigencontour_d2.inference.measuring import with_unit
from eigencontour_d2.inference.predictions import Predictions
from eigencontour_d2.io.dataset import ImageRecord
from eigencontour_d2.io.fields import coco_box
from eigencontour_d2.io.formats.geojson import geometry_members, qupath_properties
from eigencontour_d2.io.formats.writing import DECIMALS
from eigencontour_d2.shapes.measures import Columns

OBJECT_COLUMNS = ("image_id", "file_name", "class", "score", "x", "y", "width", "height", "area", "perimeter")
SUMMARY_COLUMNS = ("image_id", "file_name", "width", "height", "objects", "border_objects")
DIGITS = 7
Cells = dict[str, list[Any]]


class StagedTable:
    """Rows whose columns are known only at the end, as images differ in their channels and units."""

    def __init__(self, stream: IO[str]) -> None:
        self.stream = stream
        self.names: dict[str, None] = {}

    def extend(self, cells: Cells) -> None:
        self.names |= dict.fromkeys(cells)
        self.stream.write(json.dumps(cells) + "\n")

    def save(self, path: Path) -> None:
        def rows() -> Any:
            yield list(self.names)
            self.stream.seek(0)
            for cells in map(json.loads, self.stream):
                blank = [None] * len(cells["image_id"])
                yield from zip(*(cells.get(name, blank) for name in self.names), strict=True)

        write_csv(path, rows())


def features(objects: Predictions, first_number: int) -> list[dict[str, Any]]:
    """Shapes in pixels, with the properties that QuPath reads."""
    rounded, entries = objects.shapes.with_vertices(objects.shapes.vertices.round(DECIMALS)), []
    for index, shape in enumerate(geometry_members(rounded)):
        class_index, score = objects.classes[index], float(objects.scores[index])
        properties = qupath_properties(
            "detection", first_number + index, class_index, objects.class_names[class_index], score
        )
        entries.append({"type": "Feature", "geometry": shape, "properties": properties})
    return entries


def _cells(numbers: np.ndarray) -> list[Any]:
    """Rounded by digits and not by decimals, as units differ by many powers of ten. NaN is blank."""
    if numbers.dtype.kind != "f":
        return numbers.astype(np.int64).tolist()
    with np.errstate(divide="ignore"):
        scales = 10 ** (DIGITS - np.ceil(np.log10(abs(numbers)))).clip(0, 15)
    return np.where(np.isnan(numbers), np.array(None), (numbers * scales).round() / scales).tolist()


def object_cells(record: ImageRecord, objects: Predictions, measures: Columns, first_number: int) -> Cells:
    count, measured = len(objects), {name: _cells(column) for name, column in measures.items()}
    leading = [
        [record.id] * count,
        [record.file_name] * count,
        [objects.class_names[index] for index in objects.classes],
        objects.scores.astype(float).round(4).tolist(),
        *np.reshape(list(map(coco_box, objects.boxes)), (count, 4)).T.tolist(),
        measured.pop("area"),
        measured.pop("perimeter"),
    ]
    cells = dict(zip(OBJECT_COLUMNS, leading, strict=True))
    if objects.coefficients is not None:
        columns = objects.coefficients.astype(float).round(5).T
        cells |= {f"c{number}": _cells(column) for number, column in enumerate(columns, 1)}
    return cells | {"object": list(range(first_number, first_number + count))} | measured


def summary_cells(record: ImageRecord, class_names: Sequence[str], objects: Columns) -> Cells:
    """One image's row, from its objects' `class`, `area` and `touches_border`."""
    count, total = len(objects["area"]), int(objects["area"].sum())
    leading = (record.id, record.file_name, record.width, record.height, count)
    row: dict[str, Any] = dict(
        zip(SUMMARY_COLUMNS, (*leading, int(objects["touches_border"].sum())), strict=True)
    )
    areas = {"area": np.array([total, total / count if count else np.nan])}
    if record.pixel_size:
        width, height, unit = record.pixel_size
        areas[with_unit("area", unit)] = areas["area"] * width * height
    for name, values in areas.items():
        row[f"total_{name}"], row[f"mean_{name}"] = _cells(values)
    if record.pixel_size:
        row[f"pixel_width_{unit}"], row[f"pixel_height_{unit}"] = _cells(np.array([width, height], float))
    counts = np.bincount(objects["class"], minlength=len(class_names)).tolist()
    row |= {f"count_{name}": each for name, each in zip(class_names, counts, strict=True)}
    return {name: [value] for name, value in row.items()}
