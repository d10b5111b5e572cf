"""The files that `predict` writes."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from eigencontour_d2.files import csv_writer, json_list_writer, safe_name, write_json
from eigencontour_d2.inference.predictions import Predictions
from eigencontour_d2.io.dataset import Category, ImageRecord
from eigencontour_d2.io.fields import coco_box
from eigencontour_d2.io.images import write_image
from eigencontour_d2.shapes.polygons import areas_and_perimeters, geometries

Writer = Callable[[ImageRecord, np.ndarray, Predictions], None]
CSV_COLUMNS = ("image_id", "file_name", "class", "score", "x", "y", "width", "height", "area", "perimeter")


def geojson(found: Predictions) -> dict[str, Any]:
    """Shapes in pixels, with the properties that QuPath reads."""
    shapes = geometries(found.shapes.with_vertices(found.shapes.vertices.round(2)))
    features = []
    for shape, index, score in zip(shapes, found.classes, found.scores.tolist(), strict=True):
        properties = {"objectType": "detection", "classification": {"name": found.class_names[index]}}
        properties["measurements"] = {"score": round(score, 4)}
        geometry = shape.__geo_interface__
        if not shape.is_empty:
            features.append({"type": "Feature", "geometry": geometry, "properties": properties})
    return {"type": "FeatureCollection", "features": features}


def measurement_table(record: ImageRecord, found: Predictions) -> list[Sequence[Any]]:
    """The header, and a row for each detection."""
    coefficients = np.zeros((len(found), 0)) if found.coefficients is None else found.coefficients
    measures = np.hstack([areas_and_perimeters(found.shapes).round(2), coefficients.astype(float).round(5)])
    header = [*CSV_COLUMNS, *(f"c{index + 1}" for index in range(coefficients.shape[1]))]
    rows = []
    for index, score in enumerate(found.scores.tolist()):
        labels = (record.id, record.file_name, found.class_names[found.classes[index]], round(score, 4))
        rows.append([*labels, *coco_box(found.boxes[index]), *measures[index].tolist()])
    return [header, *rows]


@contextmanager
def result_writer(folder: Path, categories: Sequence[Category], extras: Collection[str]) -> Iterator[Writer]:
    """Streams `results.json` and `images.json`, and the `extras`: "polygons", "csv" and "overlays".

    `categories` are the model's classes under the ids to write. One whose id is None is left out.
    """
    category_ids = [category.id for category in categories]
    listed = [category._asdict() for category in categories if category.id is not None]
    header = {"info": {}, "categories": listed, "annotations": []}
    numbers = count(1)
    with ExitStack() as files:
        add_results = files.enter_context(json_list_writer(folder / "results.json"))
        add_images = files.enter_context(json_list_writer(folder / "images.json", header, "images"))
        add_rows = files.enter_context(csv_writer(folder / "objects.csv")) if "csv" in extras else None

        def write(record: ImageRecord, image: np.ndarray, found: Predictions) -> None:
            number = next(numbers)
            entries = found.to_coco(record.id, category_ids)
            add_results([entry | {"file_name": record.file_name} for entry in entries])
            add_images([{**record.to_coco(), "width": found.width, "height": found.height}])
            if add_rows:
                table = measurement_table(record, found)
                add_rows(table if number == 1 else table[1:])
            # The number keeps apart inputs with the same name. A Windows path splits at both slashes.
            stem = f"{number:05}-{safe_name(PureWindowsPath(record.file_name).stem)}"
            if "polygons" in extras:
                write_json(folder / "polygons" / f"{stem}.geojson", geojson(found))
            if "overlays" in extras:
                write_image(folder / "overlays" / f"{stem}.jpg", np.asarray(found.plot(image)))

        yield write
