"""The fixed descriptors that eigencontours are compared with, each as a `ShapeCode`."""

from collections.abc import Callable

import numpy as np

from eigencontour_d2.errors import InputError
from eigencontour_d2.shapes.code import MIN_RAYS, ShapeCode, rule_named

RAYS = 360


def _chebyshev_rows(dim: int) -> np.ndarray:
    return np.polynomial.chebyshev.chebvander(np.linspace(-1, 1, RAYS), dim - 1).T


def _fourier_rows(dim: int) -> np.ndarray:
    """1, cos t, sin t, cos 2t, ..."""
    row = np.arange(dim)[:, None]
    phases = (row + 1) // 2 * np.arange(RAYS) * (2 * np.pi / RAYS)
    return np.where((row % 2 == 1) | (row == 0), np.cos(phases), np.sin(phases))


RIVALS: dict[str, Callable[[int], np.ndarray]] = {
    "polarmask": np.eye,
    "ese_seg": _chebyshev_rows,
    "fourier": _fourier_rows,
}


def rival_code(descriptor: str, dim: int, code: str = "paper") -> ShapeCode:
    """A rival's `dim` numbers, with the centre and the radii of the shape code named `code`.

    `polarmask` is `dim` rays joined by straight edges. `ese_seg` is a Chebyshev series over 360
    rays, and `fourier` a Fourier series.

    >>> rival_code("polarmask", 36).rays, rival_code("ese_seg", 20).rays
    (36, 360)
    """
    rule_named(code)
    if descriptor not in RIVALS:
        raise InputError(f"there is no rival descriptor {descriptor!r}; choose from {', '.join(RIVALS)}")
    least = MIN_RAYS if descriptor == "polarmask" else 1
    if not least <= dim <= RAYS:
        raise InputError(f"{descriptor} takes from {least} to {RAYS} coefficients, not {dim}")
    return ShapeCode(code, np.ascontiguousarray(RIVALS[descriptor](dim)[None], np.float32))
