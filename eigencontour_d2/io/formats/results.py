"""The reader of COCO results files."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np

from eigencontour_d2.errors import InputError
from eigencontour_d2.files import PathLike, collector_paused, read_json
from eigencontour_d2.io.dataset import CocoDataset, ImageRecord, ids_by_name
from eigencontour_d2.io.fields import corners, id_key, number, shown
from eigencontour_d2.io.finding import NameIndex
from eigencontour_d2.io.formats.coco import read_rle
from eigencontour_d2.io.formats.coco_tables import look_up
from eigencontour_d2.io.formats.listing import SPLITS, Reading
from eigencontour_d2.io.formats.table import load_dataset, split_ending
from eigencontour_d2.shapes.mask_batch import MaskBatch
from eigencontour_d2.shapes.outlines import Outlines, polygon_parts

logger = logging.getLogger(__name__)


@dataclass(eq=False)
class Detections:
    """One column entry a detection. The indices point into a data set's images and categories."""

    image_index: np.ndarray
    class_index: np.ndarray
    scores: np.ndarray
    boxes: np.ndarray  # corners; the mask's own where the results state none
    masks: MaskBatch | None  # None for a box-only detector

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, chosen: np.ndarray) -> "Detections":
        columns = (self.image_index, self.class_index, self.scores, self.boxes)
        image_index, class_index, scores, boxes = (column[chosen] for column in columns)
        masks = None if self.masks is None else self.masks[chosen]
        return Detections(image_index, class_index, scores, boxes, masks)


def result_entries(path: PathLike) -> list[dict[str, Any]]:
    entries = read_json(path)
    if isinstance(entries, dict):
        entries = entries.get("annotations")
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise InputError(f"{path} is not a COCO results file: a list of detections is expected")
    return entries


def _image_names(entries: list[dict[str, Any]]) -> set[str]:
    return {name for entry in entries if isinstance(name := entry.get("file_name"), str)}


def read_results(path: PathLike, dataset: CocoDataset) -> Detections:
    with collector_paused():
        entries = result_entries(path)
        try:
            return detections_from(_under_own_ids(entries, dataset), dataset)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None


def scored_dataset(name: PathLike, reading: Reading, results: PathLike) -> CocoDataset:
    """Of a data set with splits, those that the results name images of, or else the validation images."""
    if not split_ending(name, *SPLITS):
        return load_dataset(name, reading)
    if not (names := _image_names(result_entries(results))):
        return load_dataset(f"{name}#val", reading)
    dataset = load_dataset(name, reading)
    index = NameIndex([image.file_name for image in dataset.images])
    splits = {dataset.images[match].split for each in names for match in index.matches(each)}
    if splits:
        logger.info("scoring the %s images of %s", " and ".join(sorted(splits - {""})) or "other", name)
        dataset = dataset.with_images(np.flatnonzero([image.split in splits for image in dataset.images]))
    return dataset


def _under_own_ids(entries: list[dict[str, Any]], dataset: CocoDataset) -> list[dict[str, Any]]:
    """Where entries name their image or class, the name decides: a folder's images are merely numbered."""
    index = NameIndex([image.file_name for image in dataset.images])
    names = _image_names(entries)
    images = {name: [dataset.images[match] for match in index.matches(name)] for name in names}
    unknown = sorted(name for name in names if not images[name])
    if unknown and len(unknown) == len(names):
        raise InputError(f"none of its images is in {dataset.source}; the first is {shown(unknown[0])}")
    if unknown:
        logger.warning(
            "%d images are not in %s and are not scored, first %s", len(unknown), dataset.source, unknown[0]
        )
    class_names = list({name for entry in entries if isinstance(name := entry.get("category_name"), str)})
    category_ids = dict(zip(class_names, ids_by_name(dataset.categories, class_names), strict=True))
    unlisted = sorted(name for name in class_names if category_ids[name] is None)
    if unlisted and len(unlisted) == len(class_names):
        raise InputError(f"none of its classes is in {dataset.source}: {shown(unlisted)}")
    if unlisted:
        logger.warning("the classes %s are not in %s and are not scored", shown(unlisted), dataset.source)

    kept: list[dict[str, Any]] = []
    claims: dict[Any, str] = {}
    for entry in entries:
        name, class_name = entry.get("file_name"), entry.get("category_name")
        if isinstance(class_name, str):
            entry["category_id"] = category_ids[class_name]
        if isinstance(name, str) and images[name]:
            entry["image_id"] = _image_id(images[name], entry)
            if (other := claims.setdefault(entry["image_id"], name)) != name:
                raise InputError(f"{shown(other)} and {shown(name)} both fit one image of {dataset.source}")
        is_elsewhere = isinstance(name, str) and not images[name]
        if not (is_elsewhere or (isinstance(class_name, str) and entry["category_id"] is None)):
            kept.append(entry)
    return kept


def _image_id(fitting: list[ImageRecord], entry: dict[str, Any]) -> Any:
    first = fitting[0]
    if other := next((image for image in fitting if image.file_name != first.file_name), None):
        raise InputError(
            f"{shown(entry['file_name'])} could be {shown(first.file_name)} or {shown(other.file_name)}"
        )
    return next((image for image in fitting if id_key(image.id) == id_key(entry.get("image_id"))), first).id


def detections_from(entries: list[dict[str, Any]], dataset: CocoDataset) -> Detections:
    """Check COCO result entries against the ground truth that they are to be scored on."""
    category_ids = [category.id for category in dataset.categories] + dataset.placeholder_ids
    image_ids = [image.id for image in dataset.images]
    image_index = look_up((entry.get("image_id") for entry in entries), image_ids)
    class_index = look_up((entry.get("category_id") for entry in entries), category_ids)
    scores = np.array([number(entry.get("score")) for entry in entries], np.float64)
    for key, faulty, cause in (
        ("image_id", image_index < 0, f"is not an image of {dataset.source}"),
        ("category_id", class_index < 0, f"is not a category of {dataset.source}"),
        ("score", np.isnan(scores), "is not a number. Is this ground truth, not results?"),
    ):
        if faulty.any():
            index = faulty.argmax()
            raise InputError(f"result {index}: its {key} {shown(entries[index].get(key))} {cause}")

    has_masks = not entries or any("segmentation" in entry for entry in entries)
    own_images = [dataset.images[index] for index in image_index.tolist()]
    masks = _read_masks(entries, own_images) if has_masks else None
    boxes = np.zeros((len(entries), 4)) if masks is None else masks.boxes.astype(np.float64)
    stated = [index for index, entry in enumerate(entries) if masks is None or entry.get("bbox")]
    boxes[stated] = _read_boxes(entries, stated)
    return Detections(image_index, class_index, scores, boxes, masks)


def _read_boxes(entries: list[dict[str, Any]], chosen: list[int]) -> np.ndarray:
    try:
        boxes = np.array([entries[index]["bbox"] for index in chosen], np.float64).reshape(len(chosen), 4)
        if np.isfinite(boxes).all():
            return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
    except (KeyError, TypeError, ValueError, OverflowError):
        pass
    index = next((index for index in chosen if not corners(entries[index].get("bbox"))), chosen[0])
    raise InputError(f"result {index}: its bbox {shown(entries[index].get('bbox'))} is not four numbers")


def _read_masks(entries: list[dict[str, Any]], images: list[ImageRecord]) -> MaskBatch:
    def careful_counts(index: int) -> str:
        segmentation, image = entries[index].get("segmentation"), images[index]
        try:
            if not isinstance(segmentation, list):
                return read_rle(segmentation, image)[0]["counts"]
            if not image.width:
                raise InputError(f"it is a polygon, and the size of image {shown(image.id)} is unknown")
            outlines = Outlines.from_segmentations([polygon_parts(segmentation)])
            outlines = outlines.clipped((image.width, image.height))
            return outlines.rle(0, image.height, image.width)["counts"]
        except InputError as error:
            raise InputError(f"result {index}: {error}") from None

    counts = []
    for index, (entry, image) in enumerate(zip(entries, images, strict=True)):
        rle = entry.get("segmentation")
        is_plain = type(rle) is dict and image.width and rle.get("size") == [image.height, image.width]
        text = rle.get("counts") if is_plain else None  # type: ignore[union-attr]
        counts.append(text if type(text) is str else careful_counts(index))
    heights, widths = [image.height for image in images], [image.width for image in images]
    masks = MaskBatch.from_counts(counts, heights, widths)
    for index in np.flatnonzero(masks.areas < 0).tolist():
        careful_counts(index)  # raises, with the cause
    return masks
