"""Which of many things touch, and the groups that links make of them."""

from typing import Any

import numpy as np


def touching_pairs(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """(2, pairs) indices into each of the two, for the boxes that meet."""
    import shapely

    return shapely.STRtree(shapely.box(*others.T)).query(shapely.box(*boxes.T))


def linked_groups(count: int, links: Any) -> np.ndarray:
    """A label for each item, which is the same for all that `links`, pairs of indices, connect."""
    from scipy.sparse import coo_array, csgraph

    first, second = np.reshape(links, (-1, 2)).astype(np.int64).T
    graph = coo_array((np.ones(len(first)), (first, second)), (count, count))
    return csgraph.connected_components(graph, directed=False)[1]
