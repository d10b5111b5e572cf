"""What the detector's shape code can reach on a data set's own labels, before any training."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from eigencontour_d2.metrics.summaries import ap_ceiling
from eigencontour_d2.shapes.fitting import MAX_AUTO_DIM, fit_detector_code
from eigencontour_d2.shapes.outlines import Outlines
from eigencontour_d2.study.describing import projected
from eigencontour_d2.study.protocols import Specimens

DIMS = (4, 8, 12, 16, 20, 32, 48, MAX_AUTO_DIM)
MAX_FITTED = 50_000
MAX_SCORED, LEAST_SCORED_A_CLASS = 20_000, 30
LEAST_PIECE = 0.01  # of a mask's area: smaller pieces and holes are specks
STAR_IOU = 0.9
WORST_SHOWN = 24
LEAST_SHOWN_AREA = 100  # pixels; a smaller shape's IoU is mostly rounding
FLAWS = ("split", "holed", "split_or_holed", "far_from_star")


def split_and_holed(masks: Outlines) -> np.ndarray:
    """(2, shapes) whether each traced mask has several pieces, and whether it has a hole."""
    x, y = masks.vertices.T
    following = np.arange(1, len(x) + 1)
    following[masks.ring_offsets[1:] - 1] = masks.ring_offsets[:-1]
    ring_of = np.repeat(np.arange(len(masks.holes)), np.diff(masks.ring_offsets))
    areas = np.abs(np.bincount(ring_of, x * y[following] - y * x[following], len(masks.holes))) / 2
    shape_of = np.repeat(np.arange(len(masks)), np.diff(masks.shape_offsets))
    wholes = np.bincount(shape_of, np.where(masks.holes, -areas, areas), len(masks))
    counted = areas > np.maximum(LEAST_PIECE * wholes[shape_of], 1)
    pieces, holes = (
        np.bincount(shape_of, counted & kind, len(masks)) for kind in (~masks.holes, masks.holes)
    )
    return np.array([pieces > 1, holes > 0])


def _sample(classes: dict[str, np.ndarray]) -> list[np.ndarray]:
    """Of each class, its share of `MAX_SCORED` shapes; but a rare class is not thinned to nothing."""
    share, random = MAX_SCORED / sum(map(len, classes.values())), np.random.default_rng(0)
    return [
        random.permutation(members)[: max(round(share * len(members)), LEAST_SCORED_A_CLASS)]
        for members in classes.values()
    ]


@dataclass(frozen=True, eq=False)
class Ceilings:
    report: dict[str, Any]
    worst: Specimens
    rows: np.ndarray  # the detector's eigencontours


def measure_ceilings(specimens: Specimens) -> Ceilings:
    """In the report, `iou` and `ap_ceiling` have an entry for each of `dims`; the last is all the rays."""
    fitted = specimens.outlines[:: -(-len(specimens) // MAX_FITTED)]
    suggested = fit_detector_code(fitted, None, specimens.code).dim
    rows = fit_detector_code(fitted, MAX_AUTO_DIM, specimens.code).bases[0]
    dims = sorted({*DIMS, suggested})

    def measure(batch: Specimens) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        radii, areas = batch.profiles.radii, batch.truth.areas
        variants = [*(projected(radii, rows[:dim]) for dim in dims), radii]
        # COCO never matches a mask that covers no pixel.
        ious = np.array([batch.ious(batch.polygons(variant)) for variant in variants]) * (areas > 0)
        split, holed = split_and_holed(Outlines.from_segmentations(batch.true_rles))
        return ious, np.array([split, holed, split | holed, ious[-1] < STAR_IOU]), areas

    classes = specimens.by_class()
    samples = _sample(classes)
    scored = specimens[np.concatenate(samples)]
    ious, flaws, areas = map(np.hstack, zip(*scored.map_batches(measure), strict=True))
    ends = np.cumsum(list(map(len, samples)))
    per_class: dict[str, dict[str, Any]] = {}
    for (name, members), sample, end in zip(classes.items(), samples, ends, strict=True):
        part = slice(end - len(sample), end)
        per_class[name] = {
            "shapes": len(members),
            "iou": ious[:, part].mean(axis=1).tolist(),
            "ap_ceiling": ap_ceiling(ious[:, part]).tolist(),
            **dict(zip(FLAWS, flaws[:, part].mean(axis=1).tolist(), strict=True)),
        }

    def overall(key: str, weights: list[int] | None) -> Any:
        return np.average([row[key] for row in per_class.values()], axis=0, weights=weights).tolist()

    report = {
        "code": specimens.code,
        "suggested_dim": suggested,
        "scored": len(scored),
        "dims": [*dims, rows.shape[1]],
        "ap_ceiling": overall("ap_ceiling", None),  # COCO's AP counts classes alike
        **{key: overall(key, list(map(len, classes.values()))) for key in ("iou", *FLAWS)},
        "per_class": per_class,
    }
    worst = np.lexsort((ious[dims.index(suggested)], areas < LEAST_SHOWN_AREA))[:WORST_SHOWN]
    return Ceilings(report, scored[worst], rows[:suggested])
