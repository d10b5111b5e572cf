"""A shape space: the mean of aligned outlines, and the modes in which they vary."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from eigencontour_d2.errors import InputError
from eigencontour_d2.files import PathLike, load_archive, save_archive
from eigencontour_d2.shapes.alignment import FREQUENCIES, aligned, points_of, sizes_of, spectra_of
from eigencontour_d2.shapes.fitting import eigencontours
from eigencontour_d2.shapes.outlines import Outlines

FORMAT_VERSION = 1
KEEPABLE = ("size", "pose", "handedness")
USUAL_MODES = 20
MAX_MODES = 2 * len(FREQUENCIES)
MAX_ALIGNED = 4000  # the reference is the mean of a sample of this size
ROUNDS = 12


def _placed(spectra: np.ndarray, reference: np.ndarray, keep: Collection[str]) -> np.ndarray:
    sizes = 1 if "size" in keep else sizes_of(spectra)[:, None]
    may_turn = "pose" not in keep
    return aligned(spectra / sizes, reference, may_turn, may_turn and "handedness" not in keep)


def _reference(spectra: np.ndarray, keep: Collection[str]) -> np.ndarray:
    """Generalised Procrustes analysis: the mean of the shapes when they are aligned to it."""
    sample = spectra[:: -(-len(spectra) // MAX_ALIGNED)]
    sample = sample / sizes_of(sample)[:, None]
    # Amplitudes know no pose, so the start does not depend on how the shapes lie, or on their order.
    amplitudes = abs(sample)
    reference = sample[sizes_of(amplitudes - amplitudes.mean(axis=0)).argmin()]
    for _ in range(ROUNDS):
        reference = _placed(sample, reference, keep).mean(axis=0)
    if "pose" in keep:
        return reference
    level = np.exp(-0.5j * np.angle(reference @ reference[::-1]))  # so that its long axis lies along x
    return reference * level


@dataclass(frozen=True, eq=False)
class ShapeSpace:
    """Shapes as a few scores that ignore position, size, rotation, start point and mirror image.

    Make one with `fit` or `load`. Distances between scores are those between the aligned outlines.

    Args:
        reference: the spectrum that shapes are aligned to.
        mean: of the aligned spectra, as real numbers.
        modes: (M, numbers) orthonormal directions, the most varied first.
        spreads: (M + 1,) the fitted shapes' standard deviation along each mode, and then in all others.
        keep: which of "size", "pose" and "handedness" count as shape.
        unit: of the coordinates, which matters if size is kept.

    >>> shapes = read_dataset("train.json").outlines
    >>> space = ShapeSpace.fit(shapes, modes=10)
    >>> scores = space.transform(shapes)
    >>> scores.shape[1], bool(abs(space.transform(shapes.mirrored()) - scores).mean() < 0.001)
    (10, True)
    >>> space.outlines(scores[:3]).shape
    (3, 96, 2)
    """

    reference: np.ndarray
    mean: np.ndarray
    modes: np.ndarray
    spreads: np.ndarray
    keep: tuple[str, ...] = ()
    unit: str = "px"

    @classmethod
    def fit(cls, outlines: Outlines, modes: int = USUAL_MODES, keep: Collection[str] = ()) -> ShapeSpace:
        """With few shapes, it has one mode less than there are shapes."""
        return cls.of_spectra(checked_spectra(outlines), modes, keep)

    @classmethod
    def of_spectra(
        cls, spectra: np.ndarray, modes: int, keep: Collection[str], unit: str = "px"
    ) -> ShapeSpace:
        keep = [keep] if isinstance(keep, str) else keep
        if unknown := sorted(set(keep) - set(KEEPABLE)):
            raise InputError(f"{unknown[0]!r} cannot be kept; choose from {', '.join(KEEPABLE)}")
        if not 2 <= modes <= MAX_MODES:
            raise InputError(f"a shape space has from 2 to {MAX_MODES} modes, not {modes}")
        if len(spectra) < 3:
            raise InputError(f"a shape space needs at least 3 shapes, and there are {len(spectra)}")
        reference = _reference(spectra, keep)
        rows = _placed(spectra, reference, keep).view(float)
        mean = rows.mean(axis=0)
        rows -= mean
        covariance = rows.T @ rows / (len(rows) - 1)
        directions = eigencontours(covariance, min(modes, len(rows) - 1), smoothing=0)
        # The long tail is positive, so that like data sets give modes of like sign.
        directions *= np.where(((rows @ directions.T) ** 3).sum(axis=0) < 0, -1, 1)[:, None]
        variances = ((directions @ covariance) * directions).sum(axis=1)
        variances = np.append(variances, np.trace(covariance) - variances.sum())
        spreads = np.sqrt(variances.clip(0)).clip(1e-6 * np.linalg.norm(mean))  # identical shapes have none
        return cls(
            reference, mean, directions, spreads, tuple(name for name in KEEPABLE if name in keep), unit
        )

    @property
    def shares(self) -> np.ndarray:
        """Of all variance, for each mode."""
        return self.spreads[:-1] ** 2 / (self.spreads**2).sum()

    def aligned(self, spectra: np.ndarray) -> np.ndarray:
        return _placed(spectra, self.reference, self.keep)

    def scores(self, aligned_spectra: np.ndarray) -> np.ndarray:
        return (aligned_spectra.view(float) - self.mean) @ self.modes.T

    def oddness(self, aligned_spectra: np.ndarray) -> np.ndarray:
        """The root mean square of each shape's standard scores, with all that the modes miss as one more."""
        scores = self.scores(aligned_spectra)
        rest = sizes_of(aligned_spectra.view(float) - self.mean - scores @ self.modes)
        return np.sqrt(((np.column_stack([scores, rest]) / self.spreads) ** 2).mean(axis=1))

    def transform(self, outlines: Outlines) -> np.ndarray:
        """(shapes, M) scores."""
        return self.scores(self.aligned(checked_spectra(outlines)))

    def outlines(self, scores: np.ndarray) -> np.ndarray:
        """(shapes, 96, 2) the aligned outlines that have these scores."""
        return points_of((self.mean + np.atleast_2d(scores) @ self.modes).view(complex))

    def save(self, path: PathLike) -> None:
        save_archive(path, "shape space", FORMAT_VERSION, vars(self) | {"keep": np.array(self.keep, str)})

    @classmethod
    def load(cls, path: PathLike) -> ShapeSpace:
        stored = load_archive(path, ["shape space"], FORMAT_VERSION)
        try:
            reference = stored["reference"].astype(complex)
            mean, modes, spreads = (stored[name].astype(float) for name in ("mean", "modes", "spreads"))
            space = cls(reference, mean, modes, spreads, tuple(map(str, stored["keep"])), str(stored["unit"]))
            count = len(modes)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} holds no usable shape space: {error}") from None
        arrays = (reference, mean, modes, spreads)
        fits = [each.shape for each in arrays] == [
            FREQUENCIES.shape,
            (MAX_MODES,),
            (count, MAX_MODES),
            (count + 1,),
        ]
        if not (fits and count > 1 and all(np.isfinite(each).all() for each in arrays) and spreads.min() > 0):
            raise InputError(f"{path}: its shape space is damaged; run `analyze` again")
        return space


def checked_spectra(outlines: Outlines) -> np.ndarray:
    spectra = spectra_of(outlines)
    if not (sizes := sizes_of(spectra)).all():
        raise InputError(f"shape {sizes.argmin()} is empty")
    return spectra
