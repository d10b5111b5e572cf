"""Telling, by their shapes, which detections are of one object."""

from collections.abc import Callable

import numpy as np

from eigencontour_d2.shapes.outlines import Outlines
from eigencontour_d2.shapes.polygons import geometries

SAME_OBJECT = 0.6  # IoU; for a shape that is cut off, the intersection over the smaller of the two
PairTest = Callable[[np.ndarray, np.ndarray], np.ndarray]


def distinct(shapes: Outlines, scores: np.ndarray, may_be_one: PairTest, is_cut: np.ndarray) -> np.ndarray:
    """The indices of one detection for each object, best first. A whole one wins, and then the surest.

    `may_be_one` takes the two indices of each pair, and says which pairs to compare.
    """
    import shapely

    boxes = shapely.box(*shapes.boxes().T)
    rank = np.argsort(np.lexsort((-scores, is_cut)))
    better, worse = shapely.STRtree(boxes).query(boxes)
    are_rivals = (rank[better] < rank[worse]) & may_be_one(better, worse)
    better, worse = better[are_rivals], worse[are_rivals]
    compared = np.union1d(better, worse)
    regions = np.empty(len(shapes), object)
    regions[compared] = geometries(shapes[compared])
    areas = shapely.area(regions)
    shared = shapely.area(shapely.intersection(regions[better], regions[worse]))
    # A small whole object may lie inside a large one; only a cut one is judged by its own size.
    union = areas[better] + areas[worse] - shared
    scale = np.where(is_cut[worse], np.minimum(areas[better], areas[worse]), union)
    pairs = np.flatnonzero(shared > SAME_OBJECT * scale)
    kept = np.ones(len(shapes), bool)
    for pair in pairs[np.argsort(rank[better[pairs]])]:
        kept[worse[pair]] &= not kept[better[pair]]
    order = np.argsort(-scores, kind="stable")
    return order[kept[order]]
