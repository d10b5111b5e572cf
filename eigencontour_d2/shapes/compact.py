"""The `compact` code: a search for each shape's centre, and a basis that is refitted to those centres.

Array shapes: S shapes, C candidate centres, N rays, M coefficients.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from eigencontour_d2.parallel import map_chunks
from eigencontour_d2.shapes.area_fit import Ascent, Basis, RayView
from eigencontour_d2.shapes.centres import mass_centres
from eigencontour_d2.shapes.outlines import Outlines, offsets_of


class Effort(NamedTuple):
    """How closely a candidate centre is judged."""

    rays_a_coefficient: float
    ascent: Ascent


GLANCE = Effort(3, Ascent(2, 0.05, 0.025))
ROUGH = Effort(4.5, Ascent(4, 0.03, 0.015))
CLOSE = Effort(9, Ascent(6, 0.03, 0.012, momentum=0.8))
FINAL = Effort(np.inf, Ascent(16, 0.015, 0.004, rate=1.5, momentum=0.9))
LEAST_DIM = 15  # a basis with fewer coefficients gets as many rays as this


class Search(NamedTuple):
    seeds: int  # places that get a glance, besides the centre of mass
    steps: tuple[tuple[int, Effort], ...]  # how many of the best take each step uphill


ENCODING = Search(18, ((6, ROUGH), (5, ROUGH), (3, ROUGH), (3, CLOSE), (2, CLOSE), *[(1, CLOSE)] * 3))
FITTING = Search(4, ((2, ROUGH), (1, ROUGH), (1, ROUGH)))
SEED_SPREAD = 0.4
FIRST_STEP, STEP_DECAY = 0.055, 0.78
MARGIN = 0.01  # of the box, which a centre keeps from its sides
# Casting rays costs time for each vertex, so early rounds see a sketch.
LONG_RING, SKETCH_SPACING = 80, 0.06
CHUNK = 384  # shapes whose rays stay in the processor's cache

REFIT = Ascent(20, 0.04, 0.015, rate=2, momentum=0.8)
ROUND_SHAPES, LAST_ROUND_SHAPES = 3000, 9000
# A basis moves at half its rate when it has this many shapes a coefficient: fewer would be memorised.
HALF_RATE_SHAPES = 25


def in_unit_boxes(outlines: Outlines) -> Outlines:
    """Each shape moved and stretched until its box is the unit square."""
    boxes = np.repeat(outlines.boxes(), np.diff(outlines.vertex_offsets), axis=0)
    sizes = boxes[:, 2:] - boxes[:, :2]
    return outlines.with_vertices((outlines.vertices - boxes[:, :2]) / np.where(sizes > 0, sizes, 1))


def sketched(shapes: Outlines) -> Outlines:
    """Long rings, such as traced masks, with one vertex in each stretch of `SKETCH_SPACING`."""
    starts, lengths = shapes.ring_offsets[:-1], np.diff(shapes.ring_offsets)
    edges = np.hypot(*np.diff(shapes.vertices, axis=0, prepend=0).T)
    # Whole numbers add up alike in any batch.
    walked = np.cumsum((edges * (1024 / SKETCH_SPACING)).astype(np.int64))
    kept = np.diff((walked - np.repeat(walked[starts], lengths)) // 1024, prepend=0) > 0
    kept |= np.repeat(lengths <= LONG_RING, lengths)
    kept[starts] = True
    return replace(shapes, vertices=shapes.vertices[kept], ring_offsets=offsets_of(kept)[shapes.ring_offsets])


class Candidates(NamedTuple):
    centres: np.ndarray  # (C, S, 2)
    ious: np.ndarray  # (C, S)
    uphill: np.ndarray  # (C, S, 2) unit vectors
    coefficients: np.ndarray  # (C, S, M)
    corrections: np.ndarray  # (C, S, M) what the fit added to the projection; they suit a nearby centre too

    def best(self, count: int) -> "Candidates":
        kept = np.argsort(-self.ious, axis=0, kind="stable")[:count], np.arange(self.ious.shape[1])
        return Candidates(*(field[kept] for field in self))


class CompactEncoder:
    """Finds the centres and coefficients with which the (M, N) `rows` cover shapes best."""

    def __init__(self, rows: np.ndarray, search: Search = ENCODING) -> None:
        self.search, self.rows = search, rows
        self._bases: dict[Effort, Basis] = {}

    def basis(self, effort: Effort) -> Basis:
        if effort not in self._bases:
            rays = effort.rays_a_coefficient * max(len(self.rows), LEAST_DIM)
            self._bases[effort] = Basis.of(self.rows, int(min(rays, self.rows.shape[1])))
        return self._bases[effort]

    def encode(self, outlines: Outlines) -> tuple[np.ndarray, np.ndarray]:
        """(S, 2) centres, as shares of their boxes' sides, and (S, M) coefficients."""
        chunks = map_chunks(lambda chunk: self._encode(in_unit_boxes(outlines[chunk])), len(outlines), CHUNK)
        centres, coefficients = zip(*chunks, strict=True)
        return np.concatenate(centres), np.concatenate(coefficients)

    def _encode(self, shapes: Outlines) -> tuple[np.ndarray, np.ndarray]:
        seeds = np.repeat(_sunflower(self.search.seeds)[:, None], len(shapes), axis=1)
        centres = np.concatenate([mass_centres(shapes)[None], seeds])
        sketches = sketched(shapes)
        walkers = self._judge(sketches, centres, np.zeros((len(centres), 1, 1), np.float32), GLANCE)
        # Few rays flatter a centre, so only those judged with the last effort can win.
        finalists = []
        for step, (count, effort) in enumerate(self.search.steps):
            walkers = walkers.best(count)
            centres = walkers.centres + FIRST_STEP * STEP_DECAY**step * walkers.uphill
            is_late = effort == self.search.steps[-1][1]
            walkers = self._judge(shapes if is_late else sketches, centres, walkers.corrections, effort)
            if is_late:
                finalists.append(walkers)
        winner = Candidates(*map(np.concatenate, zip(*finalists, strict=True))).best(1)
        winner = self._judge(shapes, winner.centres, winner.corrections, FINAL)
        return winner.centres[0], winner.coefficients[0]

    def _judge(
        self, shapes: Outlines, places: np.ndarray, corrections: np.ndarray, effort: Effort
    ) -> Candidates:
        basis, found = self.basis(effort), []
        for centres, correction in zip(places.clip(MARGIN, 1 - MARGIN), corrections, strict=True):
            view = RayView(shapes, centres, len(basis.vectors))
            projection = basis.project(view.best_radii)
            coefficients = view.fit(basis, effort.ascent, projection + correction.T)
            radii = basis.radii(coefficients)
            iou, uphill = np.divide(*view.overlaps(radii)), view.uphill(radii, effort.ascent.last_blur)
            found.append((centres, iou, uphill, coefficients.T, (coefficients - projection).T))
        return Candidates(*map(np.array, zip(*found, strict=True)))


def _sunflower(count: int) -> np.ndarray:
    """(count, 2) points spread evenly about the middle of the unit square."""
    index = np.arange(count)
    points = SEED_SPREAD * np.sqrt((index + 0.5) / count) * np.exp(1j * np.pi * (3 - np.sqrt(5)) * index)
    return 0.5 + np.stack([points.real, points.imag], axis=1)


def refitted_gram(outlines: Outlines, rows: np.ndarray, rounds: int) -> np.ndarray:
    """Improve the centres and the (M, N) basis in turn, on samples of the shapes.

    The result is the Gram matrix of the fitted contours, whose eigenvectors span the new basis.
    """
    random = np.random.default_rng(0)
    for size in [ROUND_SHAPES] * (rounds - 1) + [LAST_ROUND_SHAPES]:
        # Memory goes with shapes x rays, so many rays mean fewer shapes.
        size = min(len(outlines), size, size * 360 // rows.shape[1])
        sample = outlines.take(np.sort(random.choice(len(outlines), size, replace=False)))
        rows, coefficients = _refit_once(in_unit_boxes(sample), rows)
    return rows.T @ (coefficients.astype(np.float64) @ coefficients.T) @ rows


def _refit_once(shapes: Outlines, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the centres, then climb in the basis and the (M, S) coefficients together."""
    encoder = CompactEncoder(rows, FITTING)
    centres, encoded = encoder.encode(shapes)
    view, coefficients = RayView(shapes, centres, rows.shape[1]), encoded.T.copy()
    vectors, projection = encoder.basis(FINAL)
    # Area over union is IoU, so every shape counts alike; a sliver is not allowed to rule.
    weights = 1 / view.overlaps(vectors @ coefficients)[1].clip(min=0.05)
    rate = REFIT.rate / (1 + (HALF_RATE_SHAPES * len(rows) / len(shapes)) ** 2)
    drift, velocity = np.zeros_like(vectors), np.zeros_like(coefficients)
    for blur in REFIT.blurs():
        slopes, weighted = view.slopes(vectors @ coefficients, blur), (coefficients * weights).T
        # The weighted least-squares change of the basis that would move the radii along their slopes.
        change = slopes @ weighted @ np.linalg.pinv(coefficients @ weighted, 1e-6, hermitian=True)
        drift = REFIT.momentum * drift + rate * blur * change
        velocity = REFIT.momentum * velocity + blur * (projection @ slopes)
        vectors, coefficients = vectors + drift, coefficients + velocity
    return vectors.T, coefficients
