"""The folder that `predict` fills, as a data set of its objects."""

import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from eigencontour_d2.errors import InputError
from eigencontour_d2.files import PathLike, collector_paused, read_json
from eigencontour_d2.io.dataset import Category, CocoDataset, ImageRecord
from eigencontour_d2.io.fields import number
from eigencontour_d2.io.formats.listing import Reading
from eigencontour_d2.io.formats.results import detections_from, result_entries
from eigencontour_d2.io.formats.table import load_dataset, with_split
from eigencontour_d2.io.own_files import IMAGES, RESULTS, SCORES, holds_predictions
from eigencontour_d2.io.pixel_sizes import PixelSize
from eigencontour_d2.shapes.outlines import Outlines

logger = logging.getLogger(__name__)


def recorded_threshold(results: PathLike) -> float | None:
    """The model's, for a results file that lies where `predict` or `train` wrote it."""
    path = Path(results)
    record = path.with_name(IMAGES if holds_predictions(path.parent) else SCORES)
    if path.name == RESULTS:
        with suppress(InputError, AttributeError):
            return number(read_json(record).get("threshold"))
    return None


def labels_or_found(name: PathLike, reading: Reading, *splits: str) -> CocoDataset:
    """Of several splits, it is the first of these."""
    folder = Path(name).parent if Path(name).name in (RESULTS, IMAGES) else Path(name)
    if reading.format or not holds_predictions(folder):
        return load_dataset(with_split(name, *splits), reading)
    with collector_paused():
        dataset = _read_found(folder)
    logger.info("reading the %s objects that `predict` found in %s", f"{len(dataset):,}", folder)
    return dataset


def _listing(folder: Path) -> CocoDataset:
    """With no objects. The reader of labels would refuse a slide's size."""
    content = read_json(folder / IMAGES)
    if "threshold" not in content:
        raise InputError("it does not say which detections are objects")
    images = [
        ImageRecord(
            id=entry["id"],
            file_name=str(entry["file_name"]),
            width=int(entry["width"]),
            height=int(entry["height"]),
            pixel_size=PixelSize(*entry["pixel_size"]) if "pixel_size" in entry else None,
        )
        for entry in content["images"]
    ]
    categories = [Category(entry["id"], str(entry["name"])) for entry in content["categories"]]
    indices, flags = np.zeros(0, np.int64), np.zeros(0, bool)
    return CocoDataset(
        str(folder), images, categories, [], indices, indices, flags, flags, Outlines.empty(0), {}
    )


def _read_found(folder: Path) -> CocoDataset:
    """An object's id is its place in `results.json`, from 1, as pycocotools counts."""
    try:
        listing, ranked = _listing(folder), result_entries(folder / RESULTS)
        ids = [place for place, entry in enumerate(ranked, 1) if "object" in entry]
        entries = [ranked[place - 1] for place in ids]
        objects = detections_from(entries, listing)
        numbers = np.array([entry["object"] for entry in entries], np.int64)
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{folder} cannot be read: {error}. Run `predict` again") from None
    if objects.masks is None:
        raise InputError(f"{folder} holds only boxes, which have no shape")
    dataset = replace(
        listing,
        annotation_ids=list(ids),
        image_index=objects.image_index,
        class_index=objects.class_index,
        crowd=np.zeros(len(ids), bool),
        has_mask=objects.masks.areas > 0,
        polygons=Outlines.empty(len(ids)),
        rles=dict(enumerate(objects.masks.rles())),
        is_predicted=True,
    )
    for image, members in zip(dataset.images, dataset.objects_by_image(), strict=True):
        image.numbers = numbers[members]
    return dataset
