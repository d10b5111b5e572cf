"""The `compact` code: a search for each shape's centre, and a basis that is refitted to those centres.

Array shapes: S shapes, C candidate centres, N rays, M coefficients.
"""

from typing import NamedTuple

import numpy as np

from eigencontour_d2.parallel import map_chunks
from eigencontour_d2.shapes.area_fit import Ascent, Basis, RayView
from eigencontour_d2.shapes.centres import mass_centres
from eigencontour_d2.shapes.outlines import Outlines


class Search(NamedTuple):
    seeds: int  # places tried besides the centre of mass
    beams: tuple[int, ...]  # how many of the best go on to each step uphill


ENCODING, FITTING = Search(10, (4, 3, 2, 1, 1, 1)), Search(4, (2, 1, 1))
SEED_SPREAD = 0.35
FIRST_STEP, STEP_DECAY = 0.07, 0.72
MARGIN = 0.01  # of the box, which a centre keeps from its sides
# Rays a coefficient, and the fit, with which seeds and steps are judged.
SEED_RAYS, SEED_FIT = 3, Ascent(2, 0.05, 0.025)
STEP_RAYS, STEP_FIT = 6, Ascent(6, 0.04, 0.015)
LEAST_RAYS = 45
FINAL_FIT = Ascent(20, 0.03, 0.005, rate=2, momentum=0.85)
CHUNK = 256  # shapes whose rays stay in the processor's cache

REFIT = Ascent(20, 0.04, 0.015, rate=2, momentum=0.8)
ROUND_SHAPES, LAST_ROUND_SHAPES = 3000, 9000
# A basis moves at half its rate when it has this many shapes a coefficient: fewer would be memorised.
HALF_RATE_SHAPES = 25


def in_unit_boxes(outlines: Outlines) -> Outlines:
    """Each shape moved and stretched until its box is the unit square."""
    boxes = np.repeat(outlines.boxes(), np.diff(outlines.vertex_offsets), axis=0)
    sizes = boxes[:, 2:] - boxes[:, :2]
    return outlines.with_vertices((outlines.vertices - boxes[:, :2]) / np.where(sizes > 0, sizes, 1))


class CompactEncoder:
    """Finds the centres and coefficients with which the (M, N) `rows` cover shapes best."""

    def __init__(self, rows: np.ndarray, search: Search = ENCODING) -> None:
        self.search = search
        self.basis = Basis.of(rows, rows.shape[1])
        self.seed_basis = Basis.of(rows, max(SEED_RAYS * len(rows), LEAST_RAYS))
        self.step_basis = Basis.of(rows, max(STEP_RAYS * len(rows), 2 * LEAST_RAYS))

    def encode(self, outlines: Outlines) -> tuple[np.ndarray, np.ndarray]:
        """(S, 2) centres, as shares of their boxes' sides, and (S, M) coefficients."""

        def encode_chunk(chunk: slice) -> tuple[np.ndarray, np.ndarray]:
            shapes = in_unit_boxes(outlines[chunk])
            centres = self.centres(shapes)
            return centres, RayView(shapes, centres, self.basis.rows.shape[1]).fit(self.basis, FINAL_FIT)

        centres, coefficients = zip(*map_chunks(encode_chunk, len(outlines), CHUNK), strict=True)
        return np.concatenate(centres), np.concatenate(coefficients)

    def centres(self, shapes: Outlines) -> np.ndarray:
        """For shapes in unit boxes: try seeds, and walk the best of them uphill."""
        seeds = np.repeat(_sunflower(self.search.seeds)[:, None], len(shapes), axis=1)
        places = best = np.concatenate([mass_centres(shapes)[None], seeds]).clip(MARGIN, 1 - MARGIN)
        scores, uphill = _judge(shapes, places, self.seed_basis, SEED_FIT)
        every = np.arange(len(shapes))
        for step, beam in enumerate(self.search.beams):
            kept = np.argsort(-scores, axis=0, kind="stable")[:beam], every
            places = (places[kept] + FIRST_STEP * STEP_DECAY**step * uphill[kept]).clip(MARGIN, 1 - MARGIN)
            found, uphill = _judge(shapes, places, self.step_basis, STEP_FIT)
            record = scores[kept] if step else -1  # few rays flatter a seed, so its score does not stand
            best = np.where((found > record)[..., None], places, best[kept])
            scores = np.maximum(found, record)
        return best[scores.argmax(axis=0), every]


def _sunflower(count: int) -> np.ndarray:
    """(count, 2) points spread evenly about the middle of the unit square."""
    index = np.arange(count)
    points = SEED_SPREAD * np.sqrt((index + 0.5) / count) * np.exp(1j * np.pi * (3 - np.sqrt(5)) * index)
    return 0.5 + np.stack([points.real, points.imag], axis=1)


def _judge(
    shapes: Outlines, places: np.ndarray, basis: Basis, ascent: Ascent
) -> tuple[np.ndarray, np.ndarray]:
    """The (C, S) IoU that a quick fit reaches from each place, and the (C, S, 2) unit steps uphill."""
    scores, uphill = np.empty(places.shape[:2]), np.empty(places.shape)
    for index, centres in enumerate(places):
        view = RayView(shapes, centres, basis.rows.shape[1])
        radii = view.fit(basis, ascent) @ basis.rows
        scores[index] = np.divide(*view.overlaps(radii))
        uphill[index] = view.centre_slopes(radii, ascent.last_blur)
    return scores, uphill / (np.linalg.norm(uphill, axis=2, keepdims=True) + 1e-12)


def refitted_gram(outlines: Outlines, rows: np.ndarray, rounds: int) -> np.ndarray:
    """Improve the centres and the (M, N) basis in turn, on samples of the shapes.

    The result is the Gram matrix of the fitted contours, whose eigenvectors span the new basis.
    """
    random = np.random.default_rng(0)
    for size in [ROUND_SHAPES] * (rounds - 1) + [LAST_ROUND_SHAPES]:
        # Memory goes with shapes x rays, so many rays mean fewer shapes.
        size = min(len(outlines), size, size * 360 // rows.shape[1])
        sample = outlines[np.sort(random.choice(len(outlines), size, replace=False))]
        rows, coefficients = _refit_once(in_unit_boxes(sample), rows)
    return rows.T @ (coefficients.T.astype(np.float64) @ coefficients) @ rows


def _refit_once(shapes: Outlines, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    encoder = CompactEncoder(rows, FITTING)
    centres = map_chunks(lambda chunk: encoder.centres(shapes[chunk]), len(shapes), CHUNK)
    view = RayView(shapes, np.concatenate(list(centres)), rows.shape[1])
    rows, projection = encoder.basis
    coefficients = view.fit(encoder.basis, STEP_FIT)
    # Area over union is IoU, so every shape counts alike; a sliver is not allowed to rule.
    weights = 1 / view.overlaps(coefficients @ rows)[1].clip(min=0.05)[:, None]
    rate = REFIT.rate / (1 + (HALF_RATE_SHAPES * len(rows) / len(shapes)) ** 2)
    row_velocity, velocity = np.zeros_like(rows), np.zeros_like(coefficients)
    for blur in REFIT.blurs():
        slopes, weighted = view.slopes(coefficients @ rows, blur), (coefficients * weights).T
        spread = np.linalg.pinv(weighted @ coefficients, 1e-6, hermitian=True)
        row_velocity = REFIT.momentum * row_velocity + rate * blur * spread @ (weighted @ slopes)
        velocity = REFIT.momentum * velocity + blur * (slopes @ projection)
        rows, coefficients = rows + row_velocity, coefficients + velocity
    return rows, coefficients
