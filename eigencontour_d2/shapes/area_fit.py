"""Coefficients that maximise a star contour's IoU with its shape, where a projection fits its radii.

All lengths are in the box stretched to a unit square. Decoding cuts radii at 0 and at the box, so
overshooting either is free, and the fit spends its coefficients elsewhere.

Array shapes: S shapes, N rays, M coefficients. Shapes come last, so that inner loops are long.
"""

from typing import NamedTuple

import numpy as np

from eigencontour_d2.parallel import kernel
from eigencontour_d2.shapes.outlines import Outlines
from eigencontour_d2.shapes.products import serial_product
from eigencontour_d2.shapes.rays import BACKGROUND_COST, BORDERS, ray_borders, ray_directions

ZERO, HALF, ONE, COST = np.float32(0), np.float32(0.5), np.float32(1), np.float32(BACKGROUND_COST)
# A radius of 0 sweeps no area, and without this would never grow.
LEAST_SWEEP = np.float32(0.02)


class Ascent(NamedTuple):
    """Gradient steps with momentum, on borders that are blurred less and less."""

    steps: int
    first_blur: float
    last_blur: float
    rate: float = 1.3
    momentum: float = 0.75

    def blurs(self) -> list[float]:
        ratio = (self.last_blur / self.first_blur) ** (1 / max(self.steps - 1, 1))
        return [self.first_blur * ratio**step for step in range(self.steps)]


class Basis(NamedTuple):
    vectors: np.ndarray  # (N, M), the paper's U
    projection: np.ndarray  # (M, N)

    @classmethod
    def of(cls, rows: np.ndarray, rays: int) -> "Basis":
        """The (M, N) `rows`, thinned to this many rays."""
        vectors = np.ascontiguousarray(rows.T[np.arange(rays) * rows.shape[1] // rays], np.float32)
        return cls(vectors, np.ascontiguousarray(np.linalg.pinv(vectors, 1e-4)))

    def radii(self, coefficients: np.ndarray) -> np.ndarray:
        return serial_product(self.vectors, coefficients)

    def project(self, radii: np.ndarray) -> np.ndarray:
        return serial_product(self.projection, radii)


class RayView:
    """Shapes, each in its unit box, as the rays from their (S, 2) centres see them."""

    def __init__(self, outlines: Outlines, centres: np.ndarray, rays: int) -> None:
        self.directions = np.ascontiguousarray(ray_directions(rays).T, np.float32)
        self.borders = ray_borders(outlines, centres, np.ones(2), rays).reshape(BORDERS, -1)
        places = np.ascontiguousarray(centres.T, np.float32)
        self.walls, self.best_radii = _walls_and_best_radii(self.borders, places, self.directions)

    def slopes(self, radii: np.ndarray, blur: float) -> np.ndarray:
        """(N, S) what growing each radius gains: object area, less the cost of background."""
        return _slopes(radii.ravel(), self.borders, self.walls, np.float32(1 / blur)).reshape(radii.shape)

    def fit(self, basis: Basis, ascent: Ascent, start: np.ndarray) -> np.ndarray:
        """(M, S) coefficients, climbing from those of `start`."""
        coefficients, velocity = start.copy(), np.zeros_like(start)
        for blur in ascent.blurs():
            velocity *= ascent.momentum
            slopes = self.slopes(basis.radii(coefficients + velocity), blur)
            velocity += ascent.rate * blur * basis.project(slopes)
            coefficients += velocity
        return coefficients

    def overlaps(self, radii: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(S,) areas of intersection and of union."""
        sectors = _sectors(radii.ravel(), self.borders, self.walls).reshape(2, *radii.shape)
        half_angles = np.full((1, len(radii)), np.pi / len(radii), np.float32)
        shared, union = (serial_product(half_angles, squares)[0] for squares in sectors)
        return shared, union.clip(min=1e-9)

    def uphill(self, radii: np.ndarray, blur: float) -> np.ndarray:
        """(S, 2) unit vectors along which moving the centre gains most."""
        gains = _centre_gains(radii, self.slopes(radii, blur), self.directions)
        return (gains / (np.hypot(*gains) + 1e-12)).T


@kernel
def _walls_and_best_radii(
    borders: np.ndarray, centres: np.ndarray, directions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """How far each ray runs to the box, and the border at which it would best end."""
    rays, shapes = directions.shape[1], centres.shape[1]
    walls, best = np.empty((rays, shapes), np.float32), np.empty(rays * shapes, np.float32)
    for ray in range(rays):
        dx, dy = directions[0, ray], directions[1, ray]
        wall_x, wall_y, per_x, per_y = np.float32(dx > 0), np.float32(dy > 0), ONE / dx, ONE / dy
        for shape in range(shapes):
            x, y = centres[0, shape], centres[1, shape]
            walls[ray, shape] = min(abs((wall_x - x) * per_x), abs((wall_y - y) * per_y))
    for index in range(len(best)):
        radius, gain = borders[0, index], ZERO
        for layer in range(2, BORDERS, 2):
            outer, middle, inner = borders[layer - 2, index], borders[layer - 1, index], borders[layer, index]
            gain += COST * (middle * middle - inner * inner) - (outer * outer - middle * middle)
            radius, gain = inner if gain > 0 else radius, min(gain, ZERO)
        best[index] = radius
    return walls.reshape(-1), best.reshape(rays, shapes)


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
def _centre_gains(radii: np.ndarray, slopes: np.ndarray, directions: np.ndarray) -> np.ndarray:
    rays, shapes = radii.shape
    gains = np.zeros((2, shapes), np.float32)
    per_angle = np.float32(rays / (4 * np.pi))
    for ray in range(rays):
        dx, dy = directions[0, ray], directions[1, ray]
        before, after = radii[ray - 1], radii[(ray + 1) % rays]
        for shape in range(shapes):
            # Where the contour is not square to a ray, moving across the ray also moves its end.
            rise = (max(after[shape], ZERO) - max(before[shape], ZERO)) * per_angle
            slant = rise / (max(radii[ray, shape], ZERO) + LEAST_SWEEP)
            gains[0, shape] += slopes[ray, shape] * (dx + slant * dy)
            gains[1, shape] += slopes[ray, shape] * (dy - slant * dx)
    return gains
