"""Boundary F and IoU against the number of coefficients: the paper's Figure 8 and Tables 1 and 5."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from eigencontour_d2.files import PathLike, write_csv, write_json
from eigencontour_d2.io.dataset import CocoDataset
from eigencontour_d2.metrics.summaries import curve_mean
from eigencontour_d2.study.describing import Descriptor, checked_dims, fit_descriptors
from eigencontour_d2.study.protocols import BATCH, Specimens

DIMS = tuple(range(3, 61, 3))
MEASURES = ("precision", "recall", "f", "iou")
SIDE_BY_SIDE_DIM = 16
FILES = ("scores.json", "curves.csv", "auc_f.csv")


def mean_scores(specimens: Specimens, score: Callable[[Specimens], Any]) -> np.ndarray:
    """The mean over shapes of a batch's (..., 4, shapes) scores. All but IoU come out in percent."""
    sums = specimens.map_batches(lambda batch: np.sum(score(batch), axis=-1))
    batches = -(-len(specimens) // BATCH)
    total = np.sum(list(tqdm(sums, "scoring", batches, delay=5, leave=False, disable=None)), axis=0)
    return total / len(specimens) * (100, 100, 100, 1)


@dataclass(frozen=True, eq=False)
class Comparison:
    report: dict[str, Any]
    scored: Specimens
    descriptors: dict[str, Descriptor]

    def table(self) -> str:
        report = self.report
        lines = [
            f"{report['protocol']} protocol, {report['code']} code, M from {report['dims'][0]} to "
            f"{report['dims'][-1]}: fitted on {report['fitted']:,} shapes, scored on {report['scored']:,}",
            "   AUC-F  mean IoU  descriptor",
        ]
        rows = report["auc_f"].items()
        return "\n".join(lines + [f"{f:8.2f}{report['mean_iou'][name]:10.4f}  {name}" for name, f in rows])

    def save(self, folder: PathLike, picture_format: str = "png") -> None:
        from eigencontour_d2.study.pictures import examples, save_curves, side_by_side

        report, dims = self.report, self.report["dims"]
        scores, curves, summary = (Path(folder, name) for name in FILES)
        write_json(scores, report, indent=1)
        points = [
            (name, *point)
            for name, curve in report["curves"].items()
            for point in zip(dims, *(curve[measure] for measure in MEASURES), strict=True)
        ]
        write_csv(curves, [("descriptor", "dim", *MEASURES), *points])
        rows = [(name, f, report["mean_iou"][name]) for name, f in report["auc_f"].items()]
        write_csv(summary, [("descriptor", "auc_f", "mean_iou"), *rows])
        save_curves(Path(folder, f"curves.{picture_format}"), dims, report["curves"])
        dim = min(dims, key=lambda dim: abs(dim - SIDE_BY_SIDE_DIM))
        sheet = side_by_side(examples(self.scored), self.descriptors, dim)
        sheet.save(Path(folder, f"descriptors.{picture_format}"))


def compare_descriptors(
    train: CocoDataset,
    val: CocoDataset,
    dims: Sequence[int] = DIMS,
    protocol: str = "mask",
    code: str = "paper",
    per_category: bool = False,
) -> Comparison:
    """Fit on one data set and score on another. Their classes, matched by name, need not agree."""
    dims = checked_dims(dims)
    fitted, scored = Specimens.of(train, protocol, code), Specimens.of(val, protocol, code)
    descriptors = fit_descriptors(fitted, dims, per_category)

    def score(batch: Specimens) -> list[list[np.ndarray]]:
        return [[batch.scores(describe(batch, dim)) for dim in dims] for describe in descriptors.values()]

    # In class order, a batch needs few bases.
    means = mean_scores(scored[np.argsort(scored.class_index, kind="stable")], score)
    curves = {
        name: dict(zip(MEASURES, table.T.tolist(), strict=True))
        for name, table in zip(descriptors, means, strict=True)
    }
    report = {
        "protocol": protocol,
        "code": code,
        "dims": dims,
        "fitted": len(fitted),
        "scored": len(scored),
        "dropped": int(val.usable.sum()) - len(scored),
        "auc_f": {name: curve_mean(dims, curve["f"]) for name, curve in curves.items()},
        "mean_iou": {name: curve_mean(dims, curve["iou"]) for name, curve in curves.items()},
        "curves": curves,
    }
    return Comparison(report, scored, descriptors)
