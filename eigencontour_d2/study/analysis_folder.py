"""The folder that `analyze` fills."""

from pathlib import Path
from typing import Any

import numpy as np

from eigencontour_d2.errors import InputError
from eigencontour_d2.files import PathLike, check_folder, locked, write_csv
from eigencontour_d2.io.own_files import PAGE_OPENING, REPORT, holds_run, refuse_foreign
from eigencontour_d2.shapes.space import ShapeSpace
from eigencontour_d2.study.analysis import Analysis
from eigencontour_d2.study.analysis_page import AnalysisPage
from eigencontour_d2.study.findings import Findings

TABLE, SPACE = "shapes.csv", "space.npz"
TABLE_OPENING = b"annotation_id,file_name,mode_1,"


def refuse_other_files(folder: Path, groups: PathLike | None) -> None:
    if holds_run(folder):
        raise InputError(f"{folder} is a run folder, with a report of its own; choose another output folder")
    check_folder(folder, [TABLE], *([groups] if groups else []))
    refuse_foreign(folder / REPORT, PAGE_OPENING)
    refuse_foreign(folder / TABLE, TABLE_OPENING)
    if (folder / SPACE).exists():
        ShapeSpace.load(folder / SPACE)


def write(analysis: Analysis, folder: Path) -> list[str]:
    """It gives the findings, in sentences."""
    findings, columns = Findings(analysis), _columns(analysis)
    with locked(folder):
        AnalysisPage(findings).write(folder / REPORT)
        write_csv(folder / TABLE, [tuple(columns), *zip(*columns.values(), strict=True)])
        analysis.space.save(folder / SPACE)
    return [findings.counts(), *findings.verdict()]


def _columns(analysis: Analysis) -> dict[str, list[Any]]:
    dataset, objects = analysis.dataset, analysis.objects
    groups, classes = [*analysis.group_names, ""], dataset.class_names
    scores = analysis.scores.round(5 - int(np.log10(analysis.space.spreads[0])))
    return {
        "annotation_id": [dataset.annotation_ids[index] for index in objects.tolist()],
        "file_name": analysis.file_names,
        **{f"mode_{number}": column for number, column in enumerate(scores.T.tolist(), 1)},
        "object": analysis.numbers.tolist(),
        "class": [classes[index] for index in dataset.class_index[objects].tolist()],
        "group": [groups[index] for index in analysis.groups.tolist()],
        "cluster": (analysis.clusters.labels + 1).tolist(),
        "oddness": analysis.oddness.round(3).tolist(),
    }
