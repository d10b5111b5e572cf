"""Cutting rings to an image's frame."""

import numpy as np

from eigencontour_d2.parallel import kernel


@kernel
def _cut(ring: np.ndarray, axis: int, limit: float, side: float, pieces: list[np.ndarray]) -> None:
    """Add to `pieces` what lies where `side * (coordinate - limit)` is positive.

    Pieces that fall apart become rings of their own. Sutherland-Hodgman would join them along
    the border, and rays would then end on that join.
    """
    count, kept_count, cuts = len(ring), 0, 0
    depth = np.empty(count)
    for index in range(count):
        depth[index] = side * (ring[index, axis] - limit)
        kept_count += depth[index] > 0
    if kept_count == count:
        pieces.append(ring)
        return
    # Crossing k lies on the edge that ends at vertex ends[k]. Entries and exits alternate.
    ends, along = np.empty(count, np.int64), np.empty(count)
    for index in range(count):
        if (depth[index - 1] > 0) != (depth[index] > 0):
            share = depth[index - 1] / (depth[index - 1] - depth[index])
            before = ring[index - 1, 1 - axis]
            ends[cuts], along[cuts] = index, before + share * (ring[index, 1 - axis] - before)
            cuts += 1
    # Along the border, the ring's inside lies between the 1st and 2nd crossings, the 3rd and 4th, ...
    order = np.argsort(along[:cuts])
    partner = np.empty(cuts, np.int64)
    for rank in range(cuts):
        partner[order[rank]] = order[rank ^ 1]
    used = np.zeros(cuts, np.bool_)
    points = np.empty((kept_count + cuts, 2))
    size = 0
    for first in range(cuts):
        start, cut = size, first
        while not used[cut]:
            step = 1 if depth[ends[cut]] > 0 else -1
            last = (cut + step) % cuts
            used[cut] = used[last] = True
            points[size, axis], points[size, 1 - axis] = limit, along[cut]
            size += 1
            index = (ends[cut] - (step < 0)) % count
            while depth[index] > 0:
                points[size, 0], points[size, 1] = ring[index, 0], ring[index, 1]
                size += 1
                index = (index + step) % count
            points[size, axis], points[size, 1 - axis] = limit, along[last]
            size += 1
            cut = partner[last]
        if size > start:
            pieces.append(points[start:size])


@kernel
def clip_rings(
    vertices: np.ndarray,
    ring_offsets: np.ndarray,
    holes: np.ndarray,
    shape_offsets: np.ndarray,
    sizes: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The fields of `Outlines`, with shape i cut to the frame `sizes[i]` = (width, height)."""
    rings, new_holes = [vertices][:0], [True][:0]
    new_shape_offsets = np.zeros_like(shape_offsets)
    for shape in range(len(sizes)):
        for index in range(shape_offsets[shape], shape_offsets[shape + 1]):
            pieces = [vertices[ring_offsets[index] : ring_offsets[index + 1]]]
            for border in range(4):
                axis, is_far = border % 2, border >= 2
                uncut, pieces = pieces, pieces[:0]
                for piece in uncut:
                    _cut(piece, axis, sizes[shape, axis] * is_far, 1.0 - 2.0 * is_far, pieces)
            for piece in pieces:
                rings.append(piece)
                new_holes.append(holes[index])
        new_shape_offsets[shape + 1] = len(rings)
    new_ring_offsets = np.zeros(len(rings) + 1, np.int64)
    for index, ring in enumerate(rings):
        new_ring_offsets[index + 1] = new_ring_offsets[index] + len(ring)
    new_vertices = np.empty((new_ring_offsets[-1], 2))
    for index, ring in enumerate(rings):
        for row in range(len(ring)):
            for axis in range(2):
                new_vertices[new_ring_offsets[index] + row, axis] = ring[row, axis]
    return new_vertices, new_ring_offsets, np.array(new_holes), new_shape_offsets
