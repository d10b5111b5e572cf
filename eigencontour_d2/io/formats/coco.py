"""The one reader of COCO-format ground truth."""

import logging
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from eigencontour_d2.errors import InputError
from eigencontour_d2.files import PathLike, collector_paused, read_json
from eigencontour_d2.io.dataset import IMAGE_FOLDER, CocoDataset, ImageRecord
from eigencontour_d2.io.fields import Id, corners, flag, id_key, shown
from eigencontour_d2.io.formats.coco_tables import look_up, read_categories, read_images
from eigencontour_d2.io.formats.packing import FAULT, WHERE, PolygonPacker
from eigencontour_d2.limits import MAX_COORDINATE, MAX_IMAGE_PIXELS
from eigencontour_d2.shapes.outlines import Outlines
from eigencontour_d2.shapes.rle import Rle, as_rle, checked_runs, checked_size, run_bounds

logger = logging.getLogger(__name__)
Entry = dict[Any, Any]
MANY_CROWDS = 0.05  # of the annotations; about one in a hundred of COCO's is a crowd


def read_coco(path: PathLike, mask_key: str = "segmentation", crowds_as_objects: bool = False) -> CocoDataset:
    """Read a COCO file, repair what can be repaired, and raise `InputError` for what cannot.

    Args:
        path: the JSON file. Its images are not opened.
        mask_key: the key of the annotations that holds their masks.
        crowds_as_objects: disregard `iscrowd`, which CVAT sets on every mask that was painted with a brush.

    >>> read_coco("val.json").class_names[:2]
    ['ellipse', 'triangle']
    """
    return accepted(inspect_coco(path, mask_key, crowds_as_objects))


def accepted(dataset: CocoDataset) -> CocoDataset:
    dataset.raise_problems()
    for note in dataset.notes:
        logger.warning("%s: %s", dataset.source, note)
    return dataset


def inspect_coco(
    path: PathLike, mask_key: str = "segmentation", crowds_as_objects: bool = False
) -> CocoDataset:
    """Like `read_coco`, but faulty entries are left out and listed in the result's `problems`."""
    if Path(path).is_dir() or Path(path).suffix.lower() == ".txt":
        raise InputError(f"{path} is not a COCO JSON file; `read_dataset` takes YOLO text and other labels")
    packer = PolygonPacker(mask_key)
    with collector_paused():
        dataset = build_dataset(content := read_json(path, object_hook=packer), packer, str(path))
    if isinstance(info := content.get("info"), dict) and isinstance(info.get(IMAGE_FOLDER), str):
        folder = Path(path).resolve().parent / info[IMAGE_FOLDER]
        dataset.image_root = folder.resolve() if os.path.isdir(folder) else None  # noqa: PTH112
    if crowds_as_objects:
        dataset.crowd[:] = False
    elif (crowds := (dataset.crowd & dataset.has_mask).sum()) > MANY_CROWDS * len(dataset):
        (dataset.notes if dataset.usable.any() else dataset.problems).append(
            f"{crowds:,} of its {len(dataset):,} masks have iscrowd set, so they are ignored. "
            "If they are single objects, as CVAT's brush masks are, give --crowds-as-objects"
        )
    return dataset


def coco_from_content(content: dict[str, Any], source: str) -> CocoDataset:
    """`read_coco` for content that is already in memory."""
    packer = PolygonPacker("segmentation")
    annotations = [packer(dict(entry)) for entry in content["annotations"]]
    return accepted(build_dataset({**content, "annotations": annotations}, packer, source))


def _tables(content: Any, source: str) -> list[list[Any]]:
    if isinstance(content, list) and content and isinstance(content[0], dict) and "score" in content[0]:
        raise InputError(f"{source} is a results file (detections with scores), not ground truth")
    if isinstance(content, dict) and "shapes" in content:
        raise InputError(f"{source} is LabelMe's own JSON, not COCO; `read_dataset` takes it")
    if not isinstance(content, dict) or "images" not in content:
        raise InputError(f"{source} is not a COCO file: it has no `images` list")
    tables = {key: content.get(key) or [] for key in ("images", "categories", "annotations")}
    for key, table in tables.items():
        if not isinstance(table, list):
            raise InputError(f"{source} is not a COCO file: `{key}` is not a list")
    return list(tables.values())


def build_dataset(content: Any, packer: PolygonPacker, source: str) -> CocoDataset:
    image_entries, category_entries, entries = _tables(content, source)
    entries = [entry if isinstance(entry, dict) else {FAULT: "it is not an object"} for entry in entries]
    problems: list[str] = []
    images = read_images(image_entries, problems)
    category_ids = [entry.get("category_id") for entry in entries]
    categories, placeholder_ids = read_categories(category_entries, category_ids, problems)
    image_index = look_up((entry.get("image_id") for entry in entries), [image.id for image in images])
    class_index = look_up(category_ids, [category.id for category in categories])
    for key, table, found in (
        ("image_id", "images", image_index),
        ("category_id", "categories", class_index),
    ):
        for index in np.flatnonzero(found < 0):
            entry = entries[index]
            entry.setdefault(FAULT, f"its {key} {shown(entry.get(key))} is not in `{table}`")
    crowd = _crowd_flags(entries)
    polygons = packer.outlines(entries)
    boxes = polygons.boxes()
    _mark_normalised(entries, polygons, boxes, image_index)
    own_images = [images[index] if index >= 0 else None for index in image_index]
    rles = _read_rles(entries, packer.key, own_images, boxes)

    sound = np.array([FAULT not in entry for entry in entries], bool)
    if not sound.all():
        problems += [f"{_label(entries, index)}: {entries[index][FAULT]}" for index in np.flatnonzero(~sound)]
        kept = np.flatnonzero(sound).tolist()
        entries, polygons = [entries[index] for index in kept], polygons[sound]
        rles = {new: rles[old] for new, old in enumerate(kept) if old in rles}
    dataset = CocoDataset(
        source=source,
        images=images,
        categories=categories,
        annotation_ids=_annotation_ids([entry.get("id") for entry in entries]),
        image_index=image_index[sound],
        class_index=class_index[sound],
        crowd=crowd[sound],
        has_mask=np.ones(len(entries), bool),
        polygons=polygons,
        rles=rles,
        placeholder_ids=placeholder_ids,
        problems=problems,
    )
    _set_aside_maskless(dataset, entries, boxes[sound])
    return dataset


def _label(entries: list[Entry], index: Any) -> str:
    entry = entries[index]
    if WHERE in entry:
        return entry[WHERE]
    return f"annotations[{index}]" + (f" (id {shown(entry['id'])})" if "id" in entry else "")


def _crowd_flags(entries: list[Entry]) -> np.ndarray:
    crowd = np.zeros(len(entries), bool)
    for index, entry in enumerate(entries):
        if value := entry.get("iscrowd"):
            is_crowd = flag(value)
            crowd[index] = bool(is_crowd)
            if is_crowd is None:
                entry.setdefault(FAULT, f"its iscrowd is {shown(value)}, not 0 or 1")
    return crowd


def _annotation_ids(ids: list[Any]) -> list[Id]:
    """The file's own ids if they tell objects apart, or else 1, 2, 3, ..."""
    keys = set(map(id_key, ids))
    if len(keys) < len(ids) or None in keys:
        return list(range(1, len(ids) + 1))
    return [id_key(value) if isinstance(value, float) else value for value in ids]  # type: ignore[misc]


def _mark_normalised(
    entries: list[Entry], polygons: Outlines, boxes: np.ndarray, image_index: np.ndarray
) -> None:
    """Polygons that all crowd into an image's first pixel were scaled to 0-1."""
    drawn = np.diff(polygons.shape_offsets) > 0
    tiny = drawn & (np.abs(boxes - 0.5) < 0.6).all(axis=1) & (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
    if tiny.any():
        for index in np.flatnonzero(tiny & ~np.isin(image_index, image_index[drawn & ~tiny])):
            if (polygons[index].vertices % 1).any():
                advice = "its polygon is scaled to 0-1; multiply x by the image's width and y by its height"
                entries[index].setdefault(FAULT, advice)


def _read_rles(
    entries: list[Entry], key: str, images: Iterable[ImageRecord | None], boxes: np.ndarray
) -> dict[int, Rle]:
    """The RLE masks in compressed form. Their boxes go into `boxes`, and their sizes to unsized images."""
    rles = {}
    for index, (entry, image) in enumerate(zip(entries, images, strict=True)):
        segmentation = entry.get(key)
        if not segmentation or image is None:
            continue
        try:
            rles[index], runs = read_rle(segmentation, image)
            boxes[index] = run_bounds(runs, image.height)
        except InputError as error:
            entry.setdefault(FAULT, str(error))
    return rles


def read_rle(segmentation: Any, image: ImageRecord) -> tuple[Rle, np.ndarray]:
    """A checked RLE and its runs. An image of unknown size takes the mask's."""
    if not isinstance(segmentation, dict):
        raise InputError(f"its segmentation {shown(segmentation)} is neither a list of polygons nor an RLE")
    height, width = checked_size(segmentation)
    runs = checked_runs(segmentation)
    if not image.width:
        image.width, image.height = width, height
    if (width, height) != (image.width, image.height):
        raise InputError(
            f"its RLE is {width} x {height}, but image {shown(image.id)} is {image.width} x {image.height}"
        )
    return as_rle(segmentation), runs


def _set_aside_maskless(dataset: CocoDataset, entries: list[Entry], boxes: np.ndarray) -> None:
    """Give each object without a usable mask a region to ignore: its box, or else its whole image."""
    sizes = dataset.frame_sizes()
    unsized = np.isinf(sizes[:, 0]) & (boxes[:, 2:].clip(min=1).prod(axis=1) > MAX_IMAGE_PIXELS)
    for index in np.flatnonzero(unsized).tolist():
        dataset.problems.append(f"{_label(entries, index)} implies an image past {MAX_IMAGE_PIXELS:,} pixels")
    dataset.has_mask = (np.minimum(boxes[:, 2:], sizes) > boxes[:, :2].clip(min=0)).all(axis=1)
    maskless = np.flatnonzero(~dataset.has_mask)
    if len(maskless) == 0:
        return
    regions = []
    for index in maskless.tolist():
        is_outside = (boxes[index, 2:] > boxes[index, :2]).all()
        box = boxes[index] if is_outside else corners(entries[index].get("bbox")) or [0, 0, np.inf, np.inf]
        limit = MAX_COORDINATE if np.isfinite(sizes[index, 0]) else MAX_IMAGE_PIXELS**0.5
        far = np.minimum(sizes[index], limit)
        x0, y0, x1, y1 = np.clip(box, 0, np.tile(far, 2))
        regions.append([[x0, y0, x1, y0, x1, y1, x0, y1]])
        dataset.rles.pop(index, None)
    dataset.polygons = dataset.polygons.with_shapes(maskless, Outlines.from_segmentations(regions))
    if len(maskless) == len(dataset):
        dataset.problems.append(
            f"none of its {len(dataset):,} annotations has a mask in its image ({_label(entries, 0)} is the "
            "first): it seems to have boxes only. Export polygons or masks"
        )
    else:
        dataset.notes.append(
            f"{len(maskless):,} of {len(dataset):,} objects have no usable mask, first "
            f"{_label(entries, maskless[0])}. They are ignored: neither learned, nor background, nor scored"
        )
