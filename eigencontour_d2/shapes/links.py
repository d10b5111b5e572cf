"""Which of many things touch, and the groups that links make of them."""

from typing import Any

import numpy as np

SAME_OBJECT = 0.6  # the IoU past which detections of different classes are of one object


def touching_pairs(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """(2, pairs) indices into each of the two, for the boxes that meet."""
    import shapely

    return shapely.STRtree(shapely.box(*others.T)).query(shapely.box(*boxes.T))


def unbeaten(scores: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Which items stay, if of each pair the worse goes unless the better has gone already."""
    rank = np.argsort(np.argsort(-scores, kind="stable"))
    pairs = np.where(rank[first] < rank[second], [first, second], [second, first])
    kept = [True] * len(scores)
    for better, worse in pairs[:, np.argsort(rank[pairs[0]])].T.tolist():
        kept[worse] &= not kept[better]
    return np.array(kept, bool)


def linked_groups(count: int, links: Any) -> np.ndarray:
    """A label for each item, which is the same for all that `links`, pairs of indices, connect."""
    from scipy.sparse import coo_array, csgraph

    first, second = np.reshape(links, (-1, 2)).astype(np.int64).T
    graph = coo_array((np.ones(len(first)), (first, second)), (count, count))
    return csgraph.connected_components(graph, directed=False)[1]
