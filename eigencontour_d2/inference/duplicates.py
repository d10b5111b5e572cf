"""Telling, by their shapes, which detections of different classes are of one object."""

import numpy as np

from eigencontour_d2.shapes.links import SAME_OBJECT, touching_pairs, unbeaten
from eigencontour_d2.shapes.outlines import Outlines
from eigencontour_d2.shapes.polygons import geometries_at


def distinct(shapes: Outlines, scores: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The indices of the surest detection of each object, best first."""
    order = np.argsort(-scores, kind="stable")
    if len(np.unique(classes)) < 2:
        return order
    import shapely

    boxes = shapes.boxes()
    first, second = touching_pairs(boxes, boxes)
    are_rivals = classes[first] < classes[second]
    first, second = first[are_rivals], second[are_rivals]
    regions = geometries_at(shapes, np.union1d(first, second))
    areas = shapely.area(regions)
    shared = shapely.area(shapely.intersection(regions[first], regions[second]))
    are_same = shared > SAME_OBJECT * (areas[first] + areas[second] - shared)
    return order[unbeaten(scores, first[are_same], second[are_same])[order]]
