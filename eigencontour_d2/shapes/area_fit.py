"""Coefficients that maximise a star contour's IoU with its shape, where a projection fits its radii.

All lengths are in the box stretched to a unit square. Decoding cuts radii at 0 and at the box, so
overshooting either is free, and the fit spends its coefficients elsewhere.

Array shapes: S shapes, N rays, M coefficients.
"""

from typing import NamedTuple

import numpy as np

from eigencontour_d2.parallel import kernel
from eigencontour_d2.shapes.outlines import Outlines
from eigencontour_d2.shapes.rays import BACKGROUND_COST, BORDERS, ray_borders, ray_directions

ZERO, HALF, ONE, COST = np.float32(0), np.float32(0.5), np.float32(1), np.float32(BACKGROUND_COST)
# A radius of 0 sweeps no area, and without this would never grow.
LEAST_SWEEP = np.float32(0.02)


class Ascent(NamedTuple):
    """Gradient steps with momentum, on borders that are blurred less and less."""

    steps: int
    first_blur: float
    last_blur: float
    rate: float = 1.5
    momentum: float = 0.75

    def blurs(self) -> list[float]:
        ratio = (self.last_blur / self.first_blur) ** (1 / max(self.steps - 1, 1))
        return [self.first_blur * ratio**step for step in range(self.steps)]


class Basis(NamedTuple):
    rows: np.ndarray  # (M, N)
    projection: np.ndarray  # (N, M)

    @classmethod
    def of(cls, rows: np.ndarray, rays: int) -> "Basis":
        """`rows` thinned to at most this many rays."""
        rays = min(rays, rows.shape[1])
        rows = np.ascontiguousarray(rows[:, np.arange(rays) * rows.shape[1] // rays], np.float32)
        return cls(rows, np.ascontiguousarray(np.linalg.pinv(rows, 1e-4)))


class RayView:
    """Shapes, each in its unit box, as the rays from a centre see them."""

    def __init__(self, outlines: Outlines, centres: np.ndarray, rays: int) -> None:
        self.directions = np.ascontiguousarray(ray_directions(rays).T, np.float32)
        self.borders = ray_borders(outlines, centres, np.ones(2), rays).reshape(BORDERS, -1)
        self.walls, self.best_radii = _walls_and_best_radii(self.borders, centres, self.directions)

    def slopes(self, radii: np.ndarray, blur: float) -> np.ndarray:
        """(S, N) what growing each radius gains: object area, less the cost of background."""
        return _slopes(radii.ravel(), self.borders, self.walls, np.float32(1 / blur)).reshape(radii.shape)

    def fit(self, basis: Basis, ascent: Ascent) -> np.ndarray:
        """(S, M) coefficients."""
        coefficients = self.best_radii @ basis.projection
        velocity = np.zeros_like(coefficients)
        for blur in ascent.blurs():
            velocity *= ascent.momentum
            slopes = self.slopes((coefficients + velocity) @ basis.rows, blur)
            velocity += slopes @ (basis.projection * (ascent.rate * blur))
            coefficients += velocity
        return coefficients

    def overlaps(self, radii: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(S,) areas of intersection and of union."""
        sectors = _sectors(radii.ravel(), self.borders, self.walls).reshape(2, *radii.shape)
        shared, union = sectors @ np.full(radii.shape[1], np.pi / radii.shape[1], np.float32)
        return shared, union.clip(min=1e-9)

    def centre_slopes(self, radii: np.ndarray, blur: float) -> np.ndarray:
        """(S, 2) the direction in which moving the centre gains most."""
        slopes = self.slopes(radii, blur)
        sideways = _sideways_slopes(radii, slopes) @ self.directions.T
        return slopes @ self.directions.T + sideways[:, ::-1] * (1, -1)


@kernel
def _walls_and_best_radii(
    borders: np.ndarray, centres: np.ndarray, directions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """How far each ray runs to the box, and the border at which it would best end."""
    shapes, rays = len(centres), directions.shape[1]
    walls, best = np.empty((shapes, rays), np.float32), np.empty(shapes * rays, np.float32)
    for shape in range(shapes):
        x, y = np.float32(centres[shape, 0]), np.float32(centres[shape, 1])
        for ray in range(rays):
            dx, dy = directions[0, ray], directions[1, ray]
            walls[shape, ray] = min(
                (ONE - x if dx > 0 else x) / abs(dx), (ONE - y if dy > 0 else y) / abs(dy)
            )
    for index in range(len(best)):
        radius, gain = borders[0, index], ZERO
        for layer in range(2, BORDERS, 2):
            outer, middle, inner = borders[layer - 2, index], borders[layer - 1, index], borders[layer, index]
            gain += COST * (middle * middle - inner * inner) - (outer * outer - middle * middle)
            radius, gain = inner if gain > 0 else radius, min(gain, ZERO)
        best[index] = radius
    return walls.reshape(-1), best.reshape(shapes, rays)


@kernel
def _slopes(radii: np.ndarray, borders: np.ndarray, walls: np.ndarray, sharpness: float) -> np.ndarray:
    slopes = np.empty_like(radii)
    for index in range(len(radii)):
        radius, inside = radii[index], ZERO
        for layer in range(BORDERS):
            border = borders[layer, index]
            before = min(max((border - radius) * sharpness + HALF, ZERO), ONE) if border > 0 else ZERO
            inside += -before if layer % 2 else before
        in_box = min(max((walls[index] - radius) * sharpness + HALF, ZERO), ONE)
        sweep = max(radius, ZERO) + (LEAST_SWEEP if max(radius, inside) > 0 else ZERO)
        slopes[index] = (inside * (ONE + COST) - in_box * COST) * sweep
    return slopes


@kernel
def _sectors(radii: np.ndarray, borders: np.ndarray, walls: np.ndarray) -> np.ndarray:
    sectors = np.empty((2, len(radii)), np.float32)
    for index in range(len(radii)):
        radius, both, whole = max(min(radii[index], walls[index]), ZERO), ZERO, ZERO
        for layer in range(BORDERS):
            border, sign = borders[layer, index], -ONE if layer % 2 else ONE
            both += sign * min(border, radius) * min(border, radius)
            whole += sign * border * border
        sectors[0, index], sectors[1, index] = both, whole + radius * radius - both
    return sectors


@kernel
def _sideways_slopes(radii: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """Where the contour is not square to a ray, moving across the ray also moves its end."""
    shapes, rays = radii.shape
    result = np.zeros_like(slopes)
    per_angle = np.float32(rays / (4 * np.pi))
    for shape in range(shapes):
        for ray in range(rays - 2):
            rise = max(radii[shape, ray + 2], ZERO) - max(radii[shape, ray], ZERO)
            sweep = max(radii[shape, ray + 1], ZERO) + LEAST_SWEEP
            result[shape, ray + 1] = slopes[shape, ray + 1] * rise * per_angle / sweep
    return result
