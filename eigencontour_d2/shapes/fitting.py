"""Learning a basis from outlines."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from eigencontour_d2.errors import InputError
from eigencontour_d2.limits import MAX_RAYS
from eigencontour_d2.parallel import map_chunks
from eigencontour_d2.shapes.code import MIN_RAYS, Rule, ShapeCode, contour_iou, reconstruct, rule_named
from eigencontour_d2.shapes.compact import refitted_gram
from eigencontour_d2.shapes.outlines import Outlines

# A class's own basis needs this many shapes for each coefficient, or it only memorises them.
MIN_SHAPES_PER_COEFFICIENT = 5
SMOOTH_START_SHAPES = 10  # the weight, in shapes, of smoothness in the basis that `compact` starts from
REFIT_ROUNDS = 7
CLASS_REFIT_ROUNDS = 2  # from the universal basis
KEPT_IOU = 0.98
DIM_STEP = 4
MAX_AUTO_DIM = 64
MAX_TRIAL_SHAPES = 5000


def gram_matrix(outlines: Outlines, rule: Rule, rays: int) -> np.ndarray:
    """A A^T for the contour matrix A. Its eigenvectors are A's left singular vectors."""

    def gram_of_chunk(chunk: slice) -> np.ndarray:
        radii = rule.profiles(outlines[chunk], rays).radii.astype(np.float64)
        return radii.T @ radii

    return sum(map_chunks(gram_of_chunk, len(outlines)), np.zeros((rays, rays)))


def eigencontours(gram: np.ndarray, dim: int, smoothing: float = 1e-8) -> np.ndarray:
    """The (dim, rays) leading eigenvectors, signed so that fits repeat."""
    # With fewer shapes than coefficients the spare directions are arbitrary. A faint
    # smoothness prior makes them low frequencies, which suit unseen shapes.
    gaps = np.abs(np.arange(len(gram))[:, None] - np.arange(len(gram)))
    prior = np.exp(-4 * np.minimum(gaps, len(gram) - gaps) / len(gram))
    _, vectors = np.linalg.eigh(gram + prior * smoothing * np.trace(gram) / len(gram))
    leading = vectors[:, ::-1][:, :dim].T
    # A mirror-symmetric fit has pairs of equal peaks, so take the first that is near the largest.
    peaks = (np.abs(leading) > 0.9 * np.abs(leading).max(axis=1, keepdims=True)).argmax(axis=1)
    return leading * np.sign(leading[np.arange(dim), peaks])[:, None]


def fit_code(
    outlines: Outlines,
    dim: int = 20,
    code: str = "default",
    *,
    rays: int = 360,
    classes: Sequence[str] | None = None,
    least_shapes: int = MIN_SHAPES_PER_COEFFICIENT,
) -> ShapeCode:
    """Learn a basis of eigencontours.

    Args:
        outlines: the shapes to learn from.
        dim: the number of eigencontours, M.
        code: the centre and ray rule: "default", "paper" or "compact".
        rays: the number of rays, N.
        classes: each shape's class name, to give common classes a basis of their own.
        least_shapes: what such a class needs for each coefficient.

    >>> outlines, class_names = read_dataset("train.json").usable_shapes()
    >>> fit_code(outlines, dim=12).bases.shape
    (1, 12, 360)
    """
    rule = rule_named(code)
    if not MIN_RAYS <= rays <= MAX_RAYS:
        raise InputError(f"the ray count must be from {MIN_RAYS} to {MAX_RAYS:,}, not {rays:,}")
    if not 1 <= dim <= rays:
        raise InputError(f"the number of coefficients must be from 1 to the ray count ({rays}), not {dim}")
    if classes is not None and len(classes) != len(outlines):
        raise InputError(f"there are {len(outlines):,} shapes but {len(classes):,} class names")
    universal = gram_matrix(outlines, rule, rays)
    if not universal.any():
        raise InputError("there are no shapes with any area to fit a basis on")
    if rule.searched:
        start = eigencontours(universal, dim, smoothing=SMOOTH_START_SHAPES / len(outlines))
        universal = refitted_gram(outlines, start, REFIT_ROUNDS)
    rows = eigencontours(universal, dim)

    def fit_class(members: np.ndarray) -> np.ndarray:
        shapes = outlines.take(members)
        if rule.searched:
            return eigencontours(refitted_gram(shapes, rows, CLASS_REFIT_ROUNDS), dim)
        return eigencontours(gram_matrix(shapes, rule, rays), dim)

    groups: dict[str, list[int]] = defaultdict(list)
    for index, name in enumerate(() if classes is None else classes):
        groups[str(name)].append(index)
    owners = sorted(name for name, members in groups.items() if len(members) >= least_shapes * dim)
    bases = [rows, *(fit_class(np.array(groups[name])) for name in owners)]
    return ShapeCode(code, np.array(bases, np.float32), tuple(owners))


def choose_dim(outlines: Outlines, code: ShapeCode) -> int:
    """The fewest of the code's coefficients with which projection costs these shapes next to nothing."""
    radii = code.rule.profiles(outlines[:: len(outlines) // MAX_TRIAL_SHAPES + 1], code.rays).radii
    radii = radii[radii.any(axis=1)]
    coefficients = radii @ code.projections[0]
    for dim in range(DIM_STEP, code.dim, DIM_STEP):
        if contour_iou(radii, reconstruct(coefficients[:, :dim], code.bases[:1, :dim])).mean() >= KEPT_IOU:
            return dim
    return code.dim


def fit_detector_code(
    outlines: Outlines,
    dim: int | None = None,
    code: str = "default",
    *,
    rays: int = 360,
    classes: Sequence[str] | None = None,
    mirror: bool = True,
) -> ShapeCode:
    """The code that a detector trains with. Without `dim`, `choose_dim` sets it.

    With `mirror`, it fits the shapes' mirror images too, which flips will show the detector.
    """
    if mirror:
        outlines = Outlines.concatenate([outlines, outlines.mirrored()])
        classes = None if classes is None else [*classes, *classes]
    if dim is None:
        # The first few vectors of a `compact` basis are not the best few, so `default` stands in for it.
        nested = "default" if rule_named(code).searched else code
        dim = choose_dim(outlines, fit_code(outlines, min(MAX_AUTO_DIM, rays), nested, rays=rays))
    least_shapes = MIN_SHAPES_PER_COEFFICIENT * (1 + mirror)  # a mirror image is no new shape
    return fit_code(outlines, dim, code, rays=rays, classes=classes, least_shapes=least_shapes)
