"""What the detector's shape code can reach on a data set's own labels, before any training."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from pycocotools import mask as mask_api

from eigencontour_d2.metrics.summaries import ap_ceiling
from eigencontour_d2.shapes.fitting import MAX_AUTO_DIM, fit_detector_code
from eigencontour_d2.shapes.maps import covered_cells, map_margins, traced_maps
from eigencontour_d2.shapes.needs import STAR_IOU, needs_of
from eigencontour_d2.shapes.outlines import Outlines
from eigencontour_d2.shapes.polygons import ring_measures
from eigencontour_d2.study.describing import projected
from eigencontour_d2.study.protocols import Specimens

DIMS = (4, 8, 12, 16, 20, 32, 48, MAX_AUTO_DIM)
MAX_FITTED = 50_000
MAX_SCORED, LEAST_SCORED_A_CLASS = 20_000, 30
LEAST_PIECE = 0.01  # of a mask's area: smaller pieces and holes are specks
WORST_SHOWN = 24
LEAST_SHOWN_AREA = 100  # pixels; a smaller shape's IoU is mostly rounding
FLAWS = ("split", "holed", "split_or_holed", "far_from_star")


def split_and_holed(masks: Outlines) -> np.ndarray:
    """(2, shapes) whether each traced mask has several pieces, and whether it has a hole."""
    areas = ring_measures(masks)[0]
    shape_of = np.repeat(np.arange(len(masks)), np.diff(masks.shape_offsets))
    wholes = np.bincount(shape_of, np.where(masks.holes, -areas, areas), len(masks))
    counted = areas > np.maximum(LEAST_PIECE * wholes[shape_of], 1)
    pieces, holes = (
        np.bincount(shape_of, counted & kind, len(masks)) for kind in (~masks.holes, masks.holes)
    )
    return np.array([pieces > 1, holes > 0])


def _map_ious(batch: Specimens, side: int) -> np.ndarray:
    """Each shape's IoU with what is traced from its own map."""
    boxes = batch.outlines.boxes()
    margins = map_margins(boxes[:, 2:] - boxes[:, :2])
    frames = boxes + np.hstack([-margins, margins])
    traced = traced_maps(covered_cells(batch.outlines, frames, side, side), frames)
    pairs = [([traced.rle(index, *true["size"])], [true]) for index, true in enumerate(batch.true_rles)]
    return np.array([mask_api.iou(found, true, [0])[0, 0] for found, true in pairs])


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
    map_side = (
        needs_of(specimens.outlines, specimens.class_index).map_side if specimens.code == "default" else 0
    )

    def measure(batch: Specimens) -> tuple[np.ndarray, ...]:
        radii, areas = batch.profiles.radii, batch.truth.areas
        variants = [*(projected(radii, rows[:dim]) for dim in dims), radii]
        # COCO never matches a mask that covers no pixel.
        ious = np.array([batch.ious(batch.polygons(variant)) for variant in variants]) * (areas > 0)
        split, holed = split_and_holed(Outlines.from_segmentations(batch.true_rles))
        chosen = _map_ious(batch, map_side) if map_side else ious[dims.index(suggested)]
        return ious, chosen, np.array([split, holed, split | holed, ious[-1] < STAR_IOU]), areas

    classes = specimens.by_class()
    samples = _sample(classes)
    scored = specimens[np.concatenate(samples)]
    ious, chosen, flaws, areas = map(np.hstack, zip(*scored.map_batches(measure), strict=True))
    ends = np.cumsum(list(map(len, samples)))
    per_class: dict[str, dict[str, Any]] = {}
    for (name, members), sample, end in zip(classes.items(), samples, ends, strict=True):
        part = slice(end - len(sample), end)
        per_class[name] = {
            "shapes": len(members),
            "iou": ious[:, part].mean(axis=1).tolist(),
            "ap_ceiling": ap_ceiling(ious[:, part]).tolist(),
            "chosen_iou": float(chosen[part].mean()),
            "chosen_ap_ceiling": float(ap_ceiling(chosen[None, part])[0]),
            **dict(zip(FLAWS, flaws[:, part].mean(axis=1).tolist(), strict=True)),
        }

    def overall(key: str, weights: list[int] | None) -> Any:
        return np.average([row[key] for row in per_class.values()], axis=0, weights=weights).tolist()

    report = {
        "code": specimens.code,
        "suggested_dim": suggested,
        "map_side": map_side,
        "scored": len(scored),
        "dims": [*dims, rows.shape[1]],
        "ap_ceiling": overall("ap_ceiling", None),  # COCO's AP counts classes alike
        "chosen_ap_ceiling": overall("chosen_ap_ceiling", None),
        **{key: overall(key, list(map(len, classes.values()))) for key in ("iou", "chosen_iou", *FLAWS)},
        "per_class": per_class,
    }
    worst = np.lexsort((ious[dims.index(suggested)], areas < LEAST_SHOWN_AREA))[:WORST_SHOWN]
    return Ceilings(report, scored[worst], rows[:suggested])
