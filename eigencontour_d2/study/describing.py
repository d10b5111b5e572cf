"""The descriptors under study, each as a function from a batch of specimens and M to polygons."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from eigencontour_d2.errors import InputError
from eigencontour_d2.parallel import thread_map
from eigencontour_d2.shapes.code import MIN_RAYS, ShapeCode, reconstruct
from eigencontour_d2.shapes.descriptors import RAYS, RIVALS, rival_code
from eigencontour_d2.shapes.fitting import MIN_SHAPES_PER_COEFFICIENT, eigencontours, fit_code, gram_matrix
from eigencontour_d2.study.protocols import Specimens

Descriptor = Callable[[Specimens, int], np.ndarray]
UNIVERSAL, PER_CATEGORY = "eigencontours", "eigencontours_per_category"


def checked_dims(dims: Sequence[int]) -> list[int]:
    if len(dims) == 0 or not MIN_RAYS <= min(dims) <= max(dims) <= RAYS:
        raise InputError(f"M must be from {MIN_RAYS} (the fewest rays that make a polygon) to {RAYS}")
    return sorted(set(map(int, dims)))


def fit_rows(specimens: Specimens, dim: int) -> np.ndarray:
    """The (dim, rays) leading eigencontours."""
    gram = gram_matrix(specimens.outlines, specimens.rule, RAYS)
    if not gram.any():
        raise InputError(f"{specimens.dataset.source} has no shapes with any area to fit a basis on")
    return eigencontours(gram, dim).astype(np.float32)


def projected(radii: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The nearest radii that orthonormal rows span."""
    return reconstruct(radii @ rows.T, rows[None])


def fit_descriptors(
    train: Specimens, dims: Sequence[int], per_category: bool = False
) -> dict[str, Descriptor]:
    """Eigencontours that are fitted on `train`, and their rivals."""
    fit = _searched_eigencontours if train.rule.searched else _projected_eigencontours
    descriptors = fit(train, dims, per_category)
    for name in RIVALS:
        codes = {dim: rival_code(name, dim, train.code) for dim in dims}
        descriptors[name] = partial(_search if train.rule.searched else _project, codes)
    return descriptors


def _projected_eigencontours(
    train: Specimens, dims: Sequence[int], per_category: bool
) -> dict[str, Descriptor]:
    """Leading eigenvectors are nested, so one fit serves every M."""
    rows = fit_rows(train, max(dims))

    def universal(batch: Specimens, dim: int) -> np.ndarray:
        return batch.polygons(projected(batch.profiles.radii, rows[:dim]))

    if not per_category:
        return {UNIVERSAL: universal}

    def fit_class(members: np.ndarray) -> np.ndarray:
        """As many rows as the class has shapes for."""
        dim = min(len(members) // MIN_SHAPES_PER_COEFFICIENT, max(dims))
        return fit_rows(train[members], dim) if dim >= min(dims) else rows[:0]

    classes = train.by_class()
    own_rows = dict(zip(classes, thread_map(fit_class, classes.values()), strict=True))

    def by_category(batch: Specimens, dim: int) -> np.ndarray:
        radii = projected(batch.profiles.radii, rows[:dim])
        for name in set(batch.names):
            if len(own_rows.get(name, ())) >= dim:
                members = [index for index, other in enumerate(batch.names) if other == name]
                radii[members] = projected(batch.profiles.radii[members], own_rows[name][:dim])
        return batch.polygons(radii)

    return {UNIVERSAL: universal, PER_CATEGORY: by_category}


def _searched_eigencontours(
    train: Specimens, dims: Sequence[int], per_category: bool
) -> dict[str, Descriptor]:
    classes = train.names if per_category else None
    codes = {dim: fit_code(train.outlines, dim, train.code, classes=classes) for dim in dims}
    universal = {dim: ShapeCode(code.name, code.bases[:1]) for dim, code in codes.items()}
    return {UNIVERSAL: partial(_search, universal)} | (
        {PER_CATEGORY: partial(_search, codes)} if per_category else {}
    )


def _project(codes: dict[int, ShapeCode], batch: Specimens, dim: int) -> np.ndarray:
    code = codes[dim]
    return batch.polygons(reconstruct(batch.radii(code.rays) @ code.projections[0], code.bases))


def _search(codes: dict[int, ShapeCode], batch: Specimens, dim: int) -> np.ndarray:
    which = codes[dim].basis_indices(batch.names)
    return codes[dim].decode(*codes[dim].encode(batch.outlines, which), which)
