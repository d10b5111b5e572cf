"""The files that `predict` writes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from eigencontour_d2.files import csv_writer, json_list_writer, safe_name, write_json
from eigencontour_d2.inference.predictions import Predictions
from eigencontour_d2.io.dataset import ImageRecord
from eigencontour_d2.io.fields import Id, coco_box
from eigencontour_d2.io.images import write_image
from eigencontour_d2.shapes.polygons import polygon_areas, polygon_perimeters

Writer = Callable[[ImageRecord, np.ndarray, Predictions], None]
CSV_COLUMNS = ("image_id", "file_name", "class", "score", "x", "y", "width", "height", "area", "perimeter")


def geojson(found: Predictions, class_names: Sequence[str]) -> dict[str, Any]:
    """Polygons in pixels, with the properties that QuPath reads."""
    import shapely

    # Where a contour's radius is 0 it touches itself, and both QuPath and GIS tools refuse that.
    shapes = shapely.make_valid(
        shapely.polygons(found.outlines().astype(float).round(2)), method="structure", keep_collapsed=False
    )
    features = [
        {
            "type": "Feature",
            "geometry": shape.__geo_interface__,
            "properties": {
                "objectType": "detection",
                "classification": {"name": class_names[index]},
                "measurements": {"score": round(score, 4)},
            },
        }
        for shape, index, score in zip(shapes, found.classes, found.scores.tolist(), strict=True)
        if not shape.is_empty
    ]
    return {"type": "FeatureCollection", "features": features}


def measurement_rows(record: ImageRecord, found: Predictions, class_names: Sequence[str]) -> list[list[Any]]:
    polygons = found.outlines().astype(float)
    coefficients = np.zeros((len(found), 0)) if found.coefficients is None else found.coefficients
    measures = np.column_stack(
        [
            polygon_areas(polygons).round(2),
            polygon_perimeters(polygons).round(2),
            coefficients.astype(float).round(5),
        ]
    )
    return [
        [record.id, record.file_name, class_names[index], round(score, 4), *coco_box(box), *values]
        for index, score, box, values in zip(
            found.classes, found.scores.tolist(), found.boxes, measures.tolist(), strict=True
        )
    ]


@contextmanager
def result_writer(
    folder: Path, class_names: Sequence[str], category_ids: Sequence[Id | None], extras: Sequence[str]
) -> Iterator[Writer]:
    """Streams `results.json` and `images.json`, and the `extras`: "polygons", "csv" and "overlays"."""
    categories = [
        {"id": id_, "name": name}
        for id_, name in zip(category_ids, class_names, strict=True)
        if id_ is not None
    ]
    with ExitStack() as files:
        add_results = files.enter_context(json_list_writer(folder / "results.json"))
        header = {"info": {}, "categories": categories, "annotations": []}
        add_images = files.enter_context(json_list_writer(folder / "images.json", header, "images"))
        add_rows = files.enter_context(csv_writer(folder / "objects.csv")) if "csv" in extras else None
        written = 0

        def write(record: ImageRecord, image: np.ndarray, found: Predictions) -> None:
            nonlocal written
            written += 1
            add_results(
                [{**each, "file_name": record.file_name} for each in found.to_coco(record.id, category_ids)]
            )
            add_images([{**record.to_coco(), "width": found.width, "height": found.height}])
            if add_rows and written == 1:
                dim = 0 if found.coefficients is None else found.coefficients.shape[1]
                add_rows([[*CSV_COLUMNS, *(f"c{index + 1}" for index in range(dim))]])
            if add_rows:
                add_rows(measurement_rows(record, found, class_names))
            # The number keeps apart inputs with the same name. A Windows path splits at both slashes.
            stem = f"{written:05}-{safe_name(PureWindowsPath(record.file_name).stem)}"
            if "polygons" in extras:
                write_json(folder / "polygons" / f"{stem}.geojson", geojson(found, class_names))
            if "overlays" in extras:
                from eigencontour_d2.viz.overlays import draw_overlay

                write_image(folder / "overlays" / f"{stem}.jpg", draw_overlay(image, found, class_names))

        yield write
