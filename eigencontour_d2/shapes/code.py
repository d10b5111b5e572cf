"""The shape code: a centre rule, a frame, a ray rule and a basis, as one object.

Array shapes: S shapes, N rays, M coefficients, B bases.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from eigencontour_d2.errors import InputError
from eigencontour_d2.files import PathLike, load_archive, save_archive
from eigencontour_d2.limits import MAX_RAYS
from eigencontour_d2.parallel import map_chunks
from eigencontour_d2.shapes.centres import inner_centres, mass_centres
from eigencontour_d2.shapes.compact import CompactEncoder
from eigencontour_d2.shapes.outlines import Outlines
from eigencontour_d2.shapes.rays import best_area_radii, farthest_radii, ray_directions

FORMAT_VERSION = 1
MIN_RAYS = 3
MIN_FRAME = 1e-6
Array = Any  # NumPy arrays and torch tensors alike


class Profiles(NamedTuple):
    """Shapes as star contours, before projection."""

    boxes: np.ndarray  # (S, 4) x0, y0, x1, y1
    centres: np.ndarray  # (S, 2)
    radii: np.ndarray  # (S, N), in the code's frame


class Encoded(NamedTuple):
    boxes: np.ndarray  # (S, 4) x0, y0, x1, y1
    centres: np.ndarray  # (S, 2)
    coefficients: np.ndarray  # (S, M)


@dataclass(frozen=True)
class Rule:
    """How a shape becomes a centre and radii."""

    centres: Callable[[Outlines], np.ndarray]
    radii: Callable[[Outlines, np.ndarray, np.ndarray, int], np.ndarray]
    box_frame: bool  # radii are measured in the box stretched to a unit square, not in pixels
    searched: bool = False  # `encode` seeks a better centre and coefficients than `profiles` projects to

    def frames(self, boxes: Array) -> Array:
        """(S, 2) lengths in pixels, along x and y, of one unit of radius."""
        sizes = boxes[:, 2:] - boxes[:, :2]
        return sizes.clip(min=MIN_FRAME) if self.box_frame else sizes * 0 + 1

    def profiles(self, outlines: Outlines, rays: int = 360) -> Profiles:
        boxes, centres = outlines.boxes(), self.centres(outlines)
        return Profiles(boxes, centres, self.radii(outlines, centres, self.frames(boxes), rays))

    def polygons(self, boxes: Array, centres: Array, radii: Array, directions: Array) -> Array:
        """(S, N, 2) vertices in pixels."""
        points = star_points(centres, radii, directions, self.frames(boxes))
        if self.box_frame:
            points = points.clip(boxes[:, :2, None], boxes[:, 2:, None])
        return np.ascontiguousarray(points.swapaxes(1, 2))


RULES = {
    "default": Rule(mass_centres, best_area_radii, box_frame=True),
    "paper": Rule(inner_centres, farthest_radii, box_frame=False),
    "compact": Rule(mass_centres, best_area_radii, box_frame=True, searched=True),
}


def rule_named(name: str) -> Rule:
    if name not in RULES:
        raise InputError(f"there is no shape code {name!r}; choose from {', '.join(RULES)}")
    return RULES[name]


def star_points(centres: Array, radii: Array, directions: Array, frames: Array) -> Array:
    """(S, 2, N) vertices, from (N, 2) directions. N is last, because work along an axis of two is slow."""
    by_axis = directions.T.reshape(-1).reshape(2, -1)  # a copy in that order
    return centres[..., None] + radii[:, None] * by_axis * frames[..., None]


def contour_iou(radii: Array, others: Array) -> Array:
    """The IoU of star contours that share their centres."""
    union = (radii.clip(min=others) ** 2).sum(-1)
    return (radii.clip(max=others) ** 2).sum(-1) / union.clip(min=1e-9)


def transform(rows: Array, matrices: Array, which: Array) -> Array:
    """Multiply each row by `matrices[which[row]]`, or by the only matrix if `which` is None."""
    if which is None or len(matrices) == 1:
        return rows @ matrices[0]
    return (rows[:, None] @ matrices[which])[:, 0]


def reconstruct(coefficients: Array, bases: Array, which: Array = None) -> Array:
    """(S, N) radii: the paper's equation 5, with negative radii cut to 0."""
    return transform(coefficients, bases, which).clip(min=0)


@dataclass(frozen=True, eq=False)
class ShapeCode:
    """Turns outlines into coefficients, and coefficients into polygons. `fit_code` and `load` make one.

    Args:
        name: "default", "paper" or "compact".
        bases: (B, M, N) eigencontours as rows; basis 0 is the universal one.
        classes: the class that each basis after the first belongs to.

    >>> shapes = Outlines.from_segmentations([[[0, 0, w, 0, w, 9, 0, w]] for w in range(5, 50)])
    >>> code = fit_code(shapes, dim=8)
    >>> encoded = code.encode(shapes)
    >>> encoded.coefficients.shape, code.decode(*encoded).shape
    ((45, 8), (45, 360, 2))
    """

    name: str
    bases: np.ndarray
    classes: tuple[str, ...] = ()

    @property
    def rule(self) -> Rule:
        return rule_named(self.name)

    @property
    def dim(self) -> int:
        return self.bases.shape[1]

    @property
    def rays(self) -> int:
        return self.bases.shape[2]

    @cached_property
    def projections(self) -> np.ndarray:
        """(B, N, M) least-squares projections: the transposes, for orthonormal bases (equation 6)."""
        # A long Chebyshev series is so nearly dependent that an exact inverse would drown float32.
        return np.linalg.pinv(self.bases.astype(np.float64), 1e-4).astype(np.float32)

    def basis_indices(self, class_names: Sequence[str]) -> np.ndarray:
        """The basis for each name: the class's own, or else the universal one."""
        own = {name: index for index, name in enumerate(self.classes, start=1)}
        return np.array([own.get(name, 0) for name in class_names], np.int64)

    def encode(self, outlines: Outlines, which: np.ndarray | None = None) -> Encoded:
        """`which` holds each shape's basis, from `basis_indices`; by default the universal one."""
        if self.rule.searched:
            is_universal = which is None or len(self.bases) == 1
            return self._search(outlines, np.zeros(len(outlines), int) if is_universal else np.asarray(which))

        def encode_chunk(chunk: slice) -> Encoded:
            boxes, centres, radii = self.rule.profiles(outlines[chunk], self.rays)
            own = None if which is None else which[chunk]
            return Encoded(boxes, centres, _by_basis(transform, radii, self.projections, own))

        return Encoded(*map(np.concatenate, zip(*map_chunks(encode_chunk, len(outlines)), strict=True)))

    @cached_property
    def _encoders(self) -> list[CompactEncoder]:
        return [CompactEncoder(rows) for rows in self.bases]

    def _search(self, outlines: Outlines, which: np.ndarray) -> Encoded:
        boxes = outlines.boxes()
        centres, coefficients = np.empty((len(boxes), 2)), np.empty((len(boxes), self.dim), np.float32)
        for index in np.unique(which):
            members = np.flatnonzero(which == index)
            shapes = outlines if len(members) == len(boxes) else outlines.take(members)
            centres[members], coefficients[members] = self._encoders[index].encode(shapes)
        return Encoded(boxes, boxes[:, :2] + centres * (boxes[:, 2:] - boxes[:, :2]), coefficients)

    def decode(
        self,
        boxes: np.ndarray,
        centres: np.ndarray,
        coefficients: np.ndarray,
        which: np.ndarray | None = None,
    ) -> np.ndarray:
        """(S, N, 2) polygons in pixels."""
        radii = _by_basis(reconstruct, coefficients, self.bases, which)
        return self.rule.polygons(boxes, centres, radii, ray_directions(self.rays))

    def to_arrays(self) -> dict[str, Any]:
        return {"code": self.name, "bases": self.bases, "basis_classes": np.array(self.classes, str)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], source: PathLike) -> ShapeCode:
        try:
            classes = tuple(map(str, arrays["basis_classes"]))
            code = cls(str(arrays["code"]), arrays["bases"].astype(np.float32), classes)
            rule_named(code.name)
            count, dim, rays = code.bases.shape
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{source} holds no usable basis: {error}") from None
        sizes_agree = count == len(classes) + 1 and 1 <= dim <= rays and MIN_RAYS <= rays <= MAX_RAYS
        if not sizes_agree or not np.isfinite(code.bases).all():
            raise InputError(f"{source}: its basis is damaged; fit it again")
        return code

    def save(self, path: PathLike) -> None:
        save_archive(path, "basis", FORMAT_VERSION, self.to_arrays())

    @classmethod
    def load(cls, path: PathLike) -> ShapeCode:
        """From a basis file, or from a codes file, which holds its basis."""
        return cls.from_arrays(load_archive(path, ["basis", "codes"], FORMAT_VERSION), path)


def _by_basis(
    product: Callable[..., np.ndarray], rows: np.ndarray, matrices: np.ndarray, which: np.ndarray | None
) -> np.ndarray:
    """`product(rows, matrices, which)`, without the copy of a matrix for each row that it would make."""
    result = product(rows, matrices, None)
    if which is not None and len(matrices) > 1:
        for index in np.setdiff1d(which, 0):
            members = np.equal(which, index)
            result[members] = product(rows[members], matrices[index, None], None)
    return result
