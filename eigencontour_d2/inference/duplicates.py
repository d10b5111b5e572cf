"""Telling, by their shapes, which detections of different classes are of one object."""

import numpy as np

from eigencontour_d2.shapes.links import touching_pairs
from eigencontour_d2.shapes.outlines import Outlines
from eigencontour_d2.shapes.polygons import geometries_at

SAME_OBJECT = 0.6  # IoU


def distinct(shapes: Outlines, scores: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The indices of the surest detection of each object, best first."""
    order = np.argsort(-scores, kind="stable")
    if len(np.unique(classes)) < 2:
        return order
    import shapely

    rank, boxes = np.argsort(order), shapes.boxes()
    better, worse = touching_pairs(boxes, boxes)
    are_rivals = (rank[better] < rank[worse]) & (classes[better] != classes[worse])
    better, worse = better[are_rivals], worse[are_rivals]
    regions = geometries_at(shapes, np.union1d(better, worse))
    areas = shapely.area(regions)
    shared = shapely.area(shapely.intersection(regions[better], regions[worse]))
    pairs = np.flatnonzero(shared > SAME_OBJECT * (areas[better] + areas[worse] - shared))
    kept = np.ones(len(shapes), bool)
    for pair in pairs[np.argsort(rank[better[pairs]])]:
        kept[worse[pair]] &= not kept[better[pair]]
    return order[kept[order]]
