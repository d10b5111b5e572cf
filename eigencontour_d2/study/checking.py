"""The report of `eigencontour check`: what a data set holds, what is wrong with it, and its ceilings."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from eigencontour_d2.files import PathLike
from eigencontour_d2.io.dataset import CocoDataset
from eigencontour_d2.io.formats.listing import Reading
from eigencontour_d2.io.formats.table import SCORED_SPLITS, inspect_dataset, with_split
from eigencontour_d2.io.image_files import locate_images, pages_note
from eigencontour_d2.io.kinship import copies_note, sharing_note
from eigencontour_d2.limits import MAX_IMAGE_PIXELS
from eigencontour_d2.shapes.fitting import MAX_AUTO_DIM
from eigencontour_d2.shapes.needs import STAR_IOU
from eigencontour_d2.study.ceilings import Ceilings, measure_ceilings
from eigencontour_d2.study.protocols import Specimens

CLASS_DIM = 20  # shown for each class beside the suggested M


@dataclass(frozen=True, eq=False)
class Check:
    report: dict[str, Any]
    ceilings: Ceilings | None  # None if no shape could be measured

    def text(self) -> str:
        report = self.report
        lines = [
            report["file"],
            "  images: {images:,} ({empty_images:,} with no object)".format(**report),
            "  categories: {categories:,}".format(**report),
            "  instances: {instances:,} (at most {most_in_an_image:,} in an image)".format(**report),
            "    shapes: {shapes:,}; crowds: {crowds:,}; without a mask: {without_mask:,}".format(**report),
        ]
        if splits := report["splits"]:
            lines.insert(2, "    " + "; ".join(f"{split}: {count:,}" for split, count in splits.items()))
        if not report["images_checked"]:
            lines.append("  image files were not checked; add --images DIR")
        if self.ceilings:
            lines += _ceiling_lines(self.ceilings.report)
        for key in ("notes", "problems"):
            if report[key]:
                lines += [
                    "",
                    f"{key.capitalize()} ({len(report[key]):,}):",
                    *(f"  {line}" for line in report[key]),
                ]
        if not report["problems"]:
            lines += ["", "No problems."]
        # Names and paths are the user's, and may hold line breaks or a terminal's escape codes.
        return "\n".join(line if line.isprintable() else repr(line)[1:-1] for line in lines)

    def save_worst(self, path: PathLike) -> None:
        from eigencontour_d2.study.pictures import worst_shapes

        assert self.ceilings is not None
        worst_shapes(self.ceilings.worst, self.ceilings.rows).save(path)


def _ceiling_lines(ceilings: dict[str, Any]) -> list[str]:
    dims, suggested = ceilings["dims"], ceilings["suggested_dim"]
    columns = [dims.index(dim) for dim in sorted({CLASS_DIM, suggested})]
    limit = " (the largest automatic choice)" if suggested == MAX_AUTO_DIM else ""
    side = ceilings["map_side"]
    choice = f"maps of {side} x {side} cells" if side else f"star contours with M = {suggested}"
    lines = [
        "",
        "What perfect star contours reach with the {code} code ({scored:,} shapes scored):".format(
            **ceilings
        ),
        "  M          " + "".join(f"{dim:7}" for dim in dims[:-1]) + "  all rays",
        "  mean IoU   " + "".join(f"{iou:7.3f}" for iou in ceilings["iou"]),
        "  AP ceiling " + "".join(f"{ap:7.1f}" for ap in ceilings["ap_ceiling"]),
        f"Suggested M: {suggested}{limit}",
        f"A star contour does not hold {ceilings['far_from_star']:.1%} of the shapes: "
        f"they are under {STAR_IOU} IoU even with all rays",
        "Split or holed: {split_or_holed:.1%} (split {split:.1%}, holed {holed:.1%})".format(**ceilings),
        f"Training will choose {choice}: "
        + "mean IoU {chosen_iou:.3f}, AP ceiling {chosen_ap_ceiling:.1f}".format(**ceilings),
        "",
        "   shapes"
        + "".join(f"{f'IoU@{dims[at]}':>8}{f'AP@{dims[at]}':>7}" for at in columns)
        + "  chosen IoU  split/holed  class",
    ]
    for name, row in ceilings["per_class"].items():
        cells = "".join(f"{row['iou'][at]:8.3f}{row['ap_ceiling'][at]:7.1f}" for at in columns)
        lines.append(
            f"{row['shapes']:9,}{cells}{row['chosen_iou']:12.3f}{row['split_or_holed']:13.1%}  {name}"
        )
    return lines


def _measurable(dataset: CocoDataset, code: str) -> Specimens | None:
    """The shapes, less those that imply an image past the limit, or have no area."""
    if not dataset.usable.any():
        return None
    specimens = Specimens.of(dataset, code=code)
    far_corners = specimens.outlines.boxes()[:, 2:]
    sound = (far_corners.clip(min=1).prod(axis=1) <= MAX_IMAGE_PIXELS) & far_corners.any(axis=1)
    specimens = specimens if sound.all() else specimens[sound]
    has_area = any(specimens.map_batches(lambda batch: batch.profiles.radii.any()))
    return specimens if has_area else None


def _inspected(name: PathLike, reading: Reading) -> CocoDataset:
    dataset = inspect_dataset(name, reading)
    if dataset.image_root:
        locate_images(dataset, must_exist=bool(reading.images))
    return dataset


def check_dataset(
    path: PathLike,
    images: PathLike | None = None,
    code: str = "default",
    val: PathLike | None = None,
    crowds_as_objects: bool = False,
    *,
    format: str | None = None,
    class_property: str | None = None,
) -> Check:
    """What `eigencontour check` reports. Faulty entries go in `problems`, and the rest are measured.

    Args:
        path: labels in any format.
        images: the folder of its images, to read each of them too. Only a COCO file needs it for that.
        code: the shape code whose ceilings are measured, "default" or "paper".
        val: validation labels, to name the images that both have.
        crowds_as_objects, format, class_property: as in `read_dataset`.

    >>> report = check_dataset("val.json", images="images").report
    >>> report["images"], report["problems"]
    (6, [])
    """
    reading = Reading(images, crowds_as_objects, format, class_property)
    dataset = _inspected(path if val is None else with_split(path, "train"), reading)
    specimens = _measurable(dataset, code)
    ceilings = measure_ceilings(specimens) if specimens else None
    notes = [*dataset.notes, *pages_note(dataset), *copies_note(dataset)]
    if val is not None:
        other = _inspected(with_split(val, *SCORED_SPLITS), reading)
        notes += sharing_note(dataset, other)
        dataset.problems += [f"in {other.source}, {problem}" for problem in other.problems]
    if not ceilings and not dataset.problems:
        notes.append("it has no shapes with any area: it can list images to predict, but nothing to train on")
    per_class = np.bincount(dataset.class_index[dataset.usable], minlength=len(dataset.categories))
    if ceilings and (unused := np.flatnonzero(per_class == 0).tolist()):
        notes.append(f"categories with no shapes: {len(unused):,}, first {dataset.class_names[unused[0]]!r}")
    per_image = np.bincount(dataset.image_index, minlength=len(dataset.images))
    report = {
        "file": dataset.source,
        "images": len(dataset.images),
        "instances": len(dataset),
        "categories": len(dataset.categories),
        "shapes": int(dataset.usable.sum()),
        "crowds": int((dataset.crowd & dataset.has_mask).sum()),
        "without_mask": int((~dataset.has_mask).sum()),
        "empty_images": int((per_image == 0).sum()),
        "most_in_an_image": int(per_image.max(initial=0)),
        "splits": dict(Counter(image.split for image in dataset.images if image.split)),
        "images_checked": images is not None or any(image.path for image in dataset.images),
        "problems": dataset.problems,
        "notes": notes,
        "ceilings": ceilings.report if ceilings else None,
    }
    return Check(report, ceilings)
