"""Objects as GeoJSON features and as rows of a table."""

from typing import Any

import numpy as np

from eigencontour_d2.inference.predictions import Predictions
from eigencontour_d2.io.dataset import ImageRecord
from eigencontour_d2.io.fields import coco_box
from eigencontour_d2.shapes.polygons import areas_and_perimeters, geometries
from eigencontour_d2.viz.overlays import class_colour

COLUMNS = ("image_id", "file_name", "class", "score", "x", "y", "width", "height", "area", "perimeter")
DECIMALS = 2


def features(objects: Predictions, first_number: int) -> list[dict[str, Any]]:
    """Shapes in pixels, wound as RFC 7946 asks, with the properties that QuPath reads."""
    import shapely

    shapes = geometries(objects.shapes.with_vertices(objects.shapes.vertices.round(DECIMALS)))
    entries = []
    for index, shape in enumerate(shapely.orient_polygons(np.array(shapes, object))):
        class_index, number = objects.classes[index], first_number + index
        properties = {
            "objectType": "detection",
            "name": str(number),
            "classification": {"name": objects.class_names[class_index], "color": class_colour(class_index)},
            "measurements": {"object": number, "score": round(float(objects.scores[index]), 4)},
        }
        entries.append({"type": "Feature", "geometry": shape.__geo_interface__, "properties": properties})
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
