"""Batches of object outlines, as flat arrays with offsets.

Coordinates are COCO's: continuous, with (0, 0) the top left corner of the top left pixel.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from eigencontour_d2.errors import InputError
from eigencontour_d2.limits import MAX_COORDINATE, MAX_OUTLINE_LENGTH, MAX_VERTICES
from eigencontour_d2.parallel import kernel
from eigencontour_d2.shapes import rle as coco_rle
from eigencontour_d2.shapes.clipping import clip_rings
from eigencontour_d2.shapes.rle import Rle, checked_runs, checked_size
from eigencontour_d2.shapes.tracing import trace_runs


def offsets_of(lengths: Any) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


@kernel
def _gather(rows: np.ndarray, offsets: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the chosen groups, and those groups' new offsets. It needs no index for each row."""
    new_offsets = np.zeros(len(chosen) + 1, np.int64)
    for index, group in enumerate(chosen):
        new_offsets[index + 1] = new_offsets[index] + offsets[group + 1] - offsets[group]
    gathered = np.empty((new_offsets[-1], rows.shape[1]), rows.dtype)
    for index, group in enumerate(chosen):
        for step in range(offsets[group + 1] - offsets[group]):
            for column in range(rows.shape[1]):
                gathered[new_offsets[index] + step, column] = rows[offsets[group] + step, column]
    return gathered, new_offsets


def polygon_parts(segmentation: Any) -> list[np.ndarray]:
    """The parts of a polygon segmentation as (vertices, 2) arrays, less those with under 3 points.

    It takes a list of parts or one bare part. A part is a flat list of x and y, or a list of pairs.
    """
    try:
        if len(segmentation) and (np.ndim(segmentation[0]) == 0 or _is_points(segmentation)):
            segmentation = [segmentation]
        parts = [np.asarray(part, np.float64) for part in segmentation]
    except (TypeError, ValueError, OverflowError):
        raise InputError("its segmentation is neither an RLE nor lists of x, y numbers") from None
    if any(part.size % 2 for part in parts):
        raise InputError("its polygon has an odd count of numbers, so they are not x, y pairs")
    if sum(part.size for part in parts) > 2 * MAX_VERTICES:
        raise InputError(f"its polygon has more than the limit of {MAX_VERTICES:,} vertices")
    if not all(np.isfinite(part).all() for part in parts):
        raise InputError("its polygon has a NaN, null or infinite coordinate")
    if any(np.abs(part).max(initial=0) > MAX_COORDINATE for part in parts):
        raise InputError(f"its polygon has a coordinate past the limit of {MAX_COORDINATE:,}")
    rings = [part.reshape(-1, 2) for part in parts if part.size >= 6]
    if sum(map(len, rings)) > MAX_OUTLINE_LENGTH // 2:  # with fewer edges, no outline is that long
        length = sum(np.abs(np.diff(ring, axis=0)).sum() for ring in rings)
        if length > MAX_OUTLINE_LENGTH * np.ptp(np.concatenate(rings), axis=0).max():
            raise InputError(
                f"its polygon is a scribble, past the limit of {MAX_OUTLINE_LENGTH:,} box lengths"
            )
    return rings


def _is_points(rows: Any) -> bool:
    return all(np.shape(row) == (2,) for row in rows)


@dataclass(frozen=True, eq=False)
class Outlines:
    """Shapes made of rings. A shape's rings are painted in turn: a hole erases, any other fills.

    Make them with `from_segmentations`, `from_bitmaps` or `from_polygons`, and index them as an array.

    Args:
        vertices: (vertices, 2) float64 x and y.
        ring_offsets: ring r is `vertices[ring_offsets[r] : ring_offsets[r + 1]]`.
        holes: (rings,) bool.
        shape_offsets: shape s is the rings from `shape_offsets[s]` up to `shape_offsets[s + 1]`.

    >>> outlines = Outlines.from_segmentations([[[0, 0, 4, 0, 4, 3]], []])
    >>> outlines.boxes().tolist()
    [[0.0, 0.0, 4.0, 3.0], [0.0, 0.0, 0.0, 0.0]]
    """

    vertices: np.ndarray
    ring_offsets: np.ndarray
    holes: np.ndarray
    shape_offsets: np.ndarray

    @classmethod
    def from_segmentations(cls, segmentations: Iterable[Any]) -> Outlines:
        """From COCO `segmentation` values: polygons and RLE, mixed freely."""
        rings, holes, ring_counts = [np.empty((0, 2))], [], []
        ring_lengths: list[int] = []
        for index, segmentation in enumerate(segmentations):
            try:
                if isinstance(segmentation, dict):
                    height, _ = checked_size(segmentation)
                    vertices, offsets, is_hole = trace_runs(checked_runs(segmentation), height)
                    parts, lengths = [vertices], np.diff(offsets).tolist()
                else:
                    parts = polygon_parts(segmentation)
                    lengths, is_hole = [len(part) for part in parts], [False] * len(parts)
            except InputError as error:
                raise InputError(f"shape {index}: {error}") from None
            rings += parts
            ring_lengths += lengths
            holes += list(is_hole)
            ring_counts.append(len(lengths))
        vertices = np.concatenate(rings)
        return cls(vertices, offsets_of(ring_lengths), np.array(holes, bool), offsets_of(ring_counts))

    @classmethod
    def empty(cls, count: int) -> Outlines:
        """That many shapes with no ring."""
        return cls(np.empty((0, 2)), np.zeros(1, np.int64), np.empty(0, bool), np.zeros(count + 1, np.int64))

    @classmethod
    def from_traces(cls, traces: Sequence[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> Outlines:
        """From what `trace_runs` gives for each shape."""
        nothing = (np.empty((0, 2)), np.zeros(1, np.int64), np.empty(0, bool))
        vertices, offsets, holes = zip(nothing, *traces, strict=True)
        steps = np.diff(np.concatenate(offsets))  # it falls back to 0 between shapes
        ring_counts = [len(each) for each in holes[1:]]
        ring_offsets = offsets_of(steps[steps > 0])
        return cls(np.concatenate(vertices), ring_offsets, np.concatenate(holes), offsets_of(ring_counts))

    @classmethod
    def from_bitmaps(cls, bitmaps: Iterable[np.ndarray]) -> Outlines:
        """From (height, width) masks, in which anything but 0 is inside."""
        return cls.from_segmentations(map(coco_rle.bitmap_to_rle, bitmaps))

    @classmethod
    def from_polygons(cls, polygons: np.ndarray) -> Outlines:
        """From a (shapes, vertices, 2) array."""
        offsets = np.arange(len(polygons) + 1)
        vertices = polygons.reshape(-1, 2).astype(np.float64)
        return cls(vertices, offsets * polygons.shape[1], np.zeros(len(polygons), bool), offsets)

    @classmethod
    def concatenate(cls, batches: Sequence[Outlines]) -> Outlines:
        return cls(
            np.concatenate([batch.vertices for batch in batches]),
            offsets_of(np.concatenate([np.diff(batch.ring_offsets) for batch in batches])),
            np.concatenate([batch.holes for batch in batches]),
            offsets_of(np.concatenate([np.diff(batch.shape_offsets) for batch in batches])),
        )

    def __len__(self) -> int:
        return len(self.shape_offsets) - 1

    def __getitem__(self, chosen: Any) -> Outlines:
        """The shapes that a slice, an index, an array of indices or a boolean mask picks."""
        if isinstance(chosen, slice) and chosen.step is None:
            start, stop, _ = chosen.indices(len(self))
            shapes = self.shape_offsets[start : max(start, stop) + 1]
            rings = self.ring_offsets[shapes[0] : shapes[-1] + 1]
            vertices, holes = self.vertices[rings[0] : rings[-1]], self.holes[shapes[0] : shapes[-1]]
            return Outlines(vertices, rings - rings[0], holes, shapes - shapes[0])
        if hasattr(chosen, "cpu"):  # `Instances` indexes its fields with tensors
            chosen = chosen.cpu().numpy()
        return self.take(np.atleast_1d(np.arange(len(self))[chosen]))

    def take(self, shapes: np.ndarray) -> Outlines:
        """The shapes at these indices, in time that does not depend on the rest."""
        starts = self.shape_offsets[:-1][shapes]
        counts = self.shape_offsets[1:][shapes] - starts
        shape_offsets = offsets_of(counts)
        rings = np.arange(shape_offsets[-1]) + np.repeat(starts - shape_offsets[:-1], counts)
        vertices, ring_offsets = _gather(self.vertices, self.ring_offsets, rings)
        return Outlines(vertices, ring_offsets, self.holes[rings], shape_offsets)

    def with_shapes(self, indices: np.ndarray, replacements: Outlines) -> Outlines:
        order = np.arange(len(self))
        order[indices] = len(self) + np.arange(len(replacements))
        return Outlines.concatenate([self, replacements])[order]

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The fields, in the order that kernels take them."""
        return self.vertices, self.ring_offsets, self.holes, self.shape_offsets

    @property
    def vertex_offsets(self) -> np.ndarray:
        return self.ring_offsets[self.shape_offsets]

    def with_vertices(self, vertices: np.ndarray) -> Outlines:
        return replace(self, vertices=np.ascontiguousarray(vertices, np.float64))

    def mirrored(self) -> Outlines:
        """Flipped left to right about x = 0."""
        return self.with_vertices(self.vertices * (-1, 1))

    def boxes(self) -> np.ndarray:
        """(shapes, 4) corners x0, y0, x1, y1. An empty shape's are all 0."""
        offsets = self.vertex_offsets
        filled = offsets[1:] > offsets[:-1]
        boxes = np.zeros((len(self), 4))
        boxes[filled, :2] = np.minimum.reduceat(self.vertices, offsets[:-1][filled])
        boxes[filled, 2:] = np.maximum.reduceat(self.vertices, offsets[:-1][filled])
        return boxes

    def clipped(self, sizes: Any) -> Outlines:
        """What lies inside a frame of (width, height): one for all, or one for each shape."""
        sizes = np.broadcast_to(sizes, (len(self), 2)).astype(np.float64, order="C")
        return Outlines(*clip_rings(*self.arrays, sizes))

    def rings(self) -> list[np.ndarray]:
        """The (vertices, 2) rings of all shapes in turn."""
        return np.split(self.vertices, self.ring_offsets[1:])[:-1]

    def polygons(self, index: int) -> list[np.ndarray]:
        """One shape as COCO polygons. COCO has no holes, so a holed shape's rings join into one."""
        rings = range(self.shape_offsets[index], self.shape_offsets[index + 1])
        parts = [self.vertices[self.ring_offsets[ring] : self.ring_offsets[ring + 1]] for ring in rings]
        if self.holes[rings.start : rings.stop].any():
            # Each link is walked out and back, so it encloses nothing.
            closed = [piece for part in parts for piece in (part, part[:1])]
            parts = [np.concatenate(closed + [part[:1] for part in parts[-2:0:-1]])]
        return [part.reshape(-1) for part in parts]

    def segmentation(self, index: int, height: int, width: int) -> Any:
        """One shape for a COCO file: polygons, or an RLE if it has holes."""
        if self[index : index + 1].holes.any() and height:
            return self.rle(index, height, width)
        return [part.tolist() for part in self.polygons(index)]

    def rle(self, index: int, height: int, width: int) -> Rle:
        return coco_rle.parts_to_rle(self.polygons(index), height, width)

    def rles(self, height: int, width: int) -> list[Rle]:
        if (np.diff(self.shape_offsets) == 1).all():  # then one call makes them all
            return coco_rle.rings_to_rles(self.rings(), height, width)
        return [self.rle(index, height, width) for index in range(len(self))]
