"""An image to the paper's structures, and to its five kinds of descriptor, at each scale."""

from typing import NamedTuple

import numpy as np

from eigencontour_d2.grouping.areas import Areas, find_areas
from eigencontour_d2.grouping.chains import trace
from eigencontour_d2.grouping.clusters import find_clusters
from eigencontour_d2.grouping.edges import (
    SIGMAS,
    Edges,
    appearance_map,
    blurred_scales,
    find_edges,
)
from eigencontour_d2.grouping.framing import grey_image, working_image
from eigencontour_d2.grouping.pairs import find_pairs
from eigencontour_d2.grouping.segments import MIN_CONTOUR, Segments, partition


class Decomposition(NamedTuple):
    """One scale of an image. Places and lengths are in pixels of the working image."""

    sigma: int
    edges: Edges
    segments: Segments
    pairs: np.ndarray  # rows of two segment numbers
    areas: Areas
    cluster_centres: np.ndarray
    vectors: dict[str, np.ndarray]  # by kind of descriptor; all but `textures` start with an angle


def decompose(image: np.ndarray) -> list[Decomposition]:
    """Take a grey or RGB image apart at each scale, once it is resized to a longer side of 300."""
    grey = working_image(grey_image(image)).astype(np.float32)
    scales = list(blurred_scales(grey))
    appearance = appearance_map(grey, scales[0], scales[1])
    return [_decompose_scale(*scale, appearance) for scale in zip(SIGMAS, scales, strict=True)]


def _decompose_scale(sigma: int, blurred: np.ndarray, appearance: np.ndarray) -> Decomposition:
    edges = find_edges(blurred, sigma)
    segments = partition(trace(edges.lines, MIN_CONTOUR))
    contours = contour_vectors(segments, appearance)
    pairs, pair_vectors = find_pairs(segments)
    areas = find_areas(segments.points, appearance)
    cluster_centres, cluster_vectors = find_clusters(segments, contours[:, 0] + np.pi / 2)
    vectors = {
        "contours": contours,
        "pairs": pair_vectors,
        "areas": areas.vectors,
        "textures": areas.vectors[:, 8:],
        "clusters": cluster_vectors,
    }
    return Decomposition(sigma, edges, segments, pairs, areas, cluster_centres, vectors)


def contour_vectors(segments: Segments, appearance: np.ndarray) -> np.ndarray:
    """The way each segment bulges, its length, its five shape values and its appearance.

    Appearance is the mean and deviation of contrast, then of fuzziness.
    """
    columns, rows = (segments.points + 0.5).astype(np.intp).T
    cues = appearance.reshape(-1, 2).take(rows * appearance.shape[1] + columns, axis=0).T
    running = np.zeros((4, len(rows) + 1))
    np.cumsum(np.concatenate([cues, cues**2]), axis=1, dtype=float, out=running[:, 1:])
    start, stop = segments.spans.T
    means, squares = np.split((running[:, stop] - running[:, start]) / segments.lengths, 2)
    deviations = np.sqrt((squares - means**2).clip(0))
    first, middle, last = segments.sample(3).view(np.complex64)[..., 0].T
    normal = 1j * (last - first)
    facing = np.where(((middle - first) * normal.conj()).real < 0, -normal, normal)
    geometry = [np.angle(facing) % (2 * np.pi), segments.lengths, *segments.shapes.T]
    return np.stack([*geometry, means[0], deviations[0], means[1], deviations[1]], axis=1, dtype=np.float32)
