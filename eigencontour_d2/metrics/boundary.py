"""Boundary F (Perazzi et al. 2016) and IoU for pairs of masks."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from eigencontour_d2.errors import InputError
from eigencontour_d2.metrics.planes import Origin, boundary_plane, dilated, mask_plane, overlap
from eigencontour_d2.parallel import kernel, map_chunks
from eigencontour_d2.shapes.mask_batch import MaskBatch
from eigencontour_d2.shapes.rle import Rle, as_rle

TOLERANCE_SHARE = 0.008  # of the image's diagonal
# A boundary's pixels, those within the tolerance of them, the planes' origin, and the count of pixels.
Boundary = tuple[np.ndarray, np.ndarray, Origin, int]


class PairScores(NamedTuple):
    precision: np.ndarray
    recall: np.ndarray
    f: np.ndarray
    iou: np.ndarray


@kernel
def default_tolerance(height: int, width: int) -> int:
    return math.ceil(TOLERANCE_SHARE * math.sqrt(height * height + width * width))


@kernel
def boundary_of(plane: np.ndarray, origin: Origin, height: int, tolerance: int) -> Boundary:
    """The plane's margin must be above `tolerance`."""
    pixels = boundary_plane(plane, origin, height)
    return pixels, dilated(pixels, tolerance), origin, overlap(pixels, origin, pixels, origin)


@kernel
def _rates(predicted_hits: int, predicted: int, true_hits: int, true: int) -> tuple[float, float, float]:
    precision = predicted_hits / predicted if predicted else 1.0
    recall = true_hits / true if true else 1.0
    return precision, recall, 2 * precision * recall / (precision + recall) if precision + recall else 0.0


@kernel
def boundary_rates(predicted: Boundary, true: Boundary) -> tuple[float, float, float]:
    """Precision, recall and F."""
    predicted_hits = overlap(predicted[0], predicted[2], true[1], true[2])
    true_hits = overlap(true[0], true[2], predicted[1], predicted[2])
    return _rates(predicted_hits, predicted[3], true_hits, true[3])


@kernel
def _score_pairs(
    text: np.ndarray, table: np.ndarray, true_text: np.ndarray, true_table: np.ndarray, tolerance: int
) -> np.ndarray:
    scores = np.empty((len(table), 4))
    for index in range(len(table)):
        row, true_row = table[index], true_table[index]
        radius = tolerance if tolerance >= 0 else default_tolerance(row[2], row[3])
        plane, origin = mask_plane(text, row, radius + 1)
        true_plane, true_origin = mask_plane(true_text, true_row, radius + 1)
        scores[index, 0], scores[index, 1], scores[index, 2] = boundary_rates(
            boundary_of(plane, origin, row[2], radius), boundary_of(true_plane, true_origin, row[2], radius)
        )
        shared = overlap(plane, origin, true_plane, true_origin)
        union = row[8] + true_row[8] - shared
        scores[index, 3] = shared / union if union else 1.0
    return scores


def score_pairs(predicted: MaskBatch, true: MaskBatch, tolerance: int | None = None) -> PairScores:
    """Each predicted mask against the true mask at the same index. `tolerance` is in pixels."""
    if len(predicted) != len(true) or (predicted.table[:, 2:4] != true.table[:, 2:4]).any():
        raise InputError("masks are compared in pairs, and the two of a pair need the same height and width")
    radius = -1 if tolerance is None else tolerance

    def score_chunk(chunk: slice) -> np.ndarray:
        return _score_pairs(predicted.text, predicted.table[chunk], true.text, true.table[chunk], radius)

    return PairScores(*np.concatenate(list(map_chunks(score_chunk, len(true)))).T)


def boundary_f(
    predicted: Rle | np.ndarray,
    true: Rle | np.ndarray,
    tolerance: int | None = None,
    one_to_one: bool = False,
) -> float:
    """The boundary F of two masks, each a bitmap or an RLE.

    Args:
        predicted, true: the masks, which have the same height and width.
        tolerance: in pixels; by default 0.008 of the image's diagonal.
        one_to_one: whether a boundary pixel can match only one other, as in the paper's text.

    >>> import numpy as np
    >>> mask = np.zeros((100, 100), bool)
    >>> mask[20:60, 20:60] = True
    >>> boundary_f(mask, np.roll(mask, 1, axis=1))
    1.0
    """
    masks = MaskBatch.from_rles([as_rle(predicted), as_rle(true)])
    size, true_size = masks.table[:, 2:4].tolist()
    if size != true_size:
        raise InputError(f"the masks differ in height and width: {size} and {true_size}")
    radius = default_tolerance(*size) if tolerance is None else tolerance
    if radius < 0:
        raise InputError(f"the tolerance must not be negative, but is {tolerance}")
    if one_to_one:
        return _one_to_one_f([_boundary_points(masks.text, row) for row in masks.table], radius)
    return float(_score_pairs(masks.text, masks.table[:1], masks.text, masks.table[1:], radius)[0, 2])


def _boundary_points(text: np.ndarray, row: np.ndarray) -> np.ndarray:
    plane, (top, left) = mask_plane(text, row, 1)
    words = np.ascontiguousarray(boundary_plane(plane, (top, left), row[2]).T, "<u8")
    pixels = np.unpackbits(words.view(np.uint8), axis=1, bitorder="little")
    return np.argwhere(pixels) + np.array([left, 64 * top])


def _one_to_one_f(points: Sequence[np.ndarray], radius: int) -> float:
    from scipy.sparse import csr_matrix
    from scipy.sparse.csgraph import maximum_bipartite_matching
    from scipy.spatial import KDTree

    predicted, true = points
    matched = 0
    if len(predicted) and len(true):
        near = KDTree(predicted).sparse_distance_matrix(KDTree(true), radius + 1e-9, output_type="ndarray")
        graph = csr_matrix((np.ones(len(near)), (near["i"], near["j"])), (len(predicted), len(true)))
        matched = int((maximum_bipartite_matching(graph) >= 0).sum())
    return _rates(matched, len(predicted), matched, len(true))[2]
