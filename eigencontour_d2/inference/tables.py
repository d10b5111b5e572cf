"""Objects as GeoJSON features and as rows of a table."""

from typing import Any

import numpy as np

from eigencontour_d2.inference.predictions import Predictions
from eigencontour_d2.io.dataset import ImageRecord
from eigencontour_d2.io.fields import coco_box
from eigencontour_d2.io.formats.geojson import geometry_members, qupath_properties
from eigencontour_d2.io.formats.writing import DECIMALS
from eigencontour_d2.shapes.polygons import areas_and_perimeters

COLUMNS = ("image_id", "file_name", "class", "score", "x", "y", "width", "height", "area", "perimeter")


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


def header(objects: Predictions) -> list[str]:
    count = 0 if objects.coefficients is None else objects.coefficients.shape[1]
    return [*COLUMNS, *(f"c{index + 1}" for index in range(count)), "object"]


def rows(record: ImageRecord, objects: Predictions, first_number: int) -> list[list[Any]]:
    coefficients = np.zeros((len(objects), 0)) if objects.coefficients is None else objects.coefficients
    measures = np.hstack(
        [areas_and_perimeters(objects.shapes).round(DECIMALS), coefficients.astype(float).round(5)]
    )
    cells = np.where(np.isnan(measures), np.array(None), measures).tolist()
    table = []
    for index, score in enumerate(objects.scores.tolist()):
        labels = (record.id, record.file_name, objects.class_names[objects.classes[index]], round(score, 4))
        table.append([*labels, *coco_box(objects.boxes[index]), *cells[index], first_number + index])
    return table
