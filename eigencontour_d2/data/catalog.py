"""Checked data sets in detectron2's `DatasetCatalog`."""

import os
import tempfile
from collections.abc import Callable, Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode

from eigencontour_d2.errors import InputError
from eigencontour_d2.files import PathLike, write_json
from eigencontour_d2.io.dataset import ABSENT, Category, CocoDataset, ImageRecord, coco_tables
from eigencontour_d2.io.decoding import is_embedded
from eigencontour_d2.io.formats.coco import coco_from_content
from eigencontour_d2.io.formats.listing import Reading
from eigencontour_d2.io.formats.table import (
    PLAIN_READING,
    is_label_file,
    load_dataset,
    path_and_split,
    split_ending,
)
from eigencontour_d2.io.image_files import load_picture, located
from eigencontour_d2.io.images import write_image
from eigencontour_d2.io.intensity import PixelRule
from eigencontour_d2.manifest import flattened, pixel_rule
from eigencontour_d2.parallel import thread_map

_loaders: dict[str, Callable[[], CocoDataset]] = {}
_paths: set[str] = set()  # names that were registered because they are paths
_readers: dict[str, CfgNode] = {}  # the config that last named each data set


def datasets_root() -> Path:
    return Path(os.environ.get("DETECTRON2_DATASETS", "datasets")).expanduser()


class CleanCopy(os.PathLike[str]):
    """The path of a repaired COCO file, written when first asked for.

    detectron2's `COCOEvaluator` reads `json_file` by itself, and misreads many ordinary files.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self._folder: tempfile.TemporaryDirectory[str] | None = None

    def __fspath__(self) -> str:
        if self._folder is None:
            self._folder = tempfile.TemporaryDirectory()
            write_json(Path(self._folder.name) / "clean.json", get_dataset(self.name).to_coco())
        return str(Path(self._folder.name) / "clean.json")

    def __str__(self) -> str:
        return self.__fspath__()


def note_reader(cfg: CfgNode) -> None:
    """The records of this config's data sets will lead to the channels and levels that its model takes."""
    _readers.update(dict.fromkeys([*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST], cfg))


def _plain_copy(folder: Path, rule: PixelRule, numbered: tuple[int, ImageRecord]) -> Path | None:
    number, image = numbered
    if not (image.path and image.fingerprint):
        return None
    if image.is_plain(rule.channels) and not is_embedded(image.path):
        return None
    path = folder / str(number) / f"{image.path.stem}.png"
    write_image(path, load_picture(image, rule).whole())
    return path


def register_dataset(name: str, read: Callable[[], CocoDataset], image_root: PathLike | None = None) -> None:
    """Nothing is read until the data set is used. Then its labels and images are all checked."""

    @cache
    def load() -> CocoDataset:
        dataset = located(read(), image_root)
        if len({type(image.id) for image in dataset.images}) > 1:  # pycocotools sorts the ids
            for image in dataset.images:
                image.id = str(image.id)
        indices = {category.id: index for index, category in enumerate(dataset.categories)}
        metadata.set(thing_classes=dataset.class_names, thing_dataset_id_to_contiguous_id=indices)
        return dataset

    @cache
    def plain_copies(rule: PixelRule) -> tuple[tempfile.TemporaryDirectory[str], list[Path | None]]:
        """detectron2's own mapper would clip 16 bits at 255, so it is given 8-bit copies of such images."""
        folder = tempfile.TemporaryDirectory()
        write_copy = partial(_plain_copy, Path(folder.name), rule)
        return folder, list(thread_map(write_copy, enumerate(load().images)))

    def records() -> list[dict[str, Any]]:
        _, copies = plain_copies(pixel_rule(flattened(_readers.get(name, {}))))
        pairs = zip(dataset_dicts(load()), copies, strict=True)
        return [
            record | {"file_name": str(path), "original": record["file_name"]} if path else record
            for record, path in pairs
        ]

    DatasetCatalog.register(name, records)
    metadata = MetadataCatalog.get(name).set(evaluator_type="coco", json_file=CleanCopy(name))
    _loaders[name] = load


def register_coco(
    name: str,
    json_file: PathLike,
    image_root: PathLike | None = None,
    crowds_as_objects: bool = False,
    *,
    format: str | None = None,
    class_property: str | None = None,
) -> None:
    """Like detectron2's `register_coco_instances`, through this plugin's readers.

    Args:
        name: for DATASETS.TRAIN and DATASETS.TEST.
        json_file: labels in any format. They are read, and the images checked, when they are first used.
        image_root: the folder of its images. By default they are looked for below the file's folder.
        crowds_as_objects, format, class_property: as in `read_dataset`.

    >>> from detectron2.data import DatasetCatalog
    >>> register_coco("scenes", "val.json", "images")
    >>> len(DatasetCatalog.get("scenes"))
    6
    """
    reading = Reading(image_root and Path(image_root).absolute(), crowds_as_objects, format, class_property)
    register_dataset(name, partial(load_dataset, Path(json_file).absolute(), reading))


def _path_of(name: str) -> Path | None:
    """What a name stands for, unless somebody has registered it for something else."""
    if name in DatasetCatalog and not (name in _paths or (name in _loaders and is_label_file(name))):
        return None
    paths = (path for path in (datasets_root() / name, Path(name)) if path_and_split(path)[0].exists())
    return next(paths, Path(name) if is_label_file(name) else None)


def register_paths(names: Iterable[str], reading: Reading = PLAIN_READING) -> None:
    """Register the names that are paths of labels, and refuse names that nobody registered."""
    for name in names:
        if path := _path_of(name):
            if name in DatasetCatalog:  # the file or the folder of images may have changed since
                DatasetCatalog.remove(name)
                MetadataCatalog.remove(name)
            register_dataset(name, partial(load_dataset, path.absolute(), reading))
            _paths.add(name)
        elif name not in DatasetCatalog:
            raise InputError(f"no data set is registered as {name!r}, and there is no such file or folder")


def with_splits(names: Iterable[str], *wanted: str) -> tuple[str, ...]:
    """A path that has several splits stands for the first of these."""
    return tuple(name + (split_ending(path, *wanted) if (path := _path_of(name)) else "") for name in names)


def reading_of(datasets: CfgNode) -> Reading:
    """From a config's DATASETS."""
    keys = (datasets.CROWDS_AS_OBJECTS, datasets.FORMAT or None, datasets.CLASS_PROPERTY or None)
    return Reading(datasets.IMAGE_ROOT or None, *keys)


def dataset_dicts(dataset: CocoDataset) -> list[dict[str, Any]]:
    """detectron2's standard records. `outlines` is extra: the annotations' shapes, with their holes."""
    boxes, usable = dataset.outlines.boxes().tolist(), dataset.usable
    records = []
    for image, objects in zip(dataset.images, dataset.objects_by_image(), strict=True):
        outlines = dataset.outlines.take(objects)
        annotations = [
            {
                "bbox": boxes[index],
                "bbox_mode": BoxMode.XYXY_ABS,
                "category_id": int(dataset.class_index[index]),
                "segmentation": [part.tolist() for part in outlines.polygons(row)],
                "iscrowd": int(not usable[index]),
                "has_mask": bool(dataset.has_mask[index]),
            }
            for row, index in enumerate(objects)
        ]
        record = {"file_name": str(image.path), "height": image.height, "width": image.width}
        records.append({**record, "image_id": image.id, "annotations": annotations, "outlines": outlines})
    return records


def is_own(name: str) -> bool:
    """Whether this plugin registered it, so that `dataset_dicts` gives all that its records hold."""
    return name in _loaders


def get_dataset(name: str) -> CocoDataset:
    """Any registered instance data set as checked records, whoever registered it."""
    if name in _loaders:
        return _loaders[name]()
    if name not in DatasetCatalog:
        raise InputError(
            f"no data set is registered as {name!r}. A COCO file's name is its path below "
            f"DETECTRON2_DATASETS, which is {datasets_root()}"
        )
    return _foreign_dataset(name, DatasetCatalog[name])


@cache
def _foreign_dataset(name: str, load: Callable[[], list[dict[str, Any]]]) -> CocoDataset:
    try:
        records, metadata = load(), MetadataCatalog.get(name)
    except FileNotFoundError as error:
        raise InputError(f"{name}: {error.filename} is missing; is DETECTRON2_DATASETS set?") from None
    if not metadata.get("thing_classes"):
        raise InputError(f"data set {name} has no `thing_classes` in its metadata")
    ids = {index: id_ for id_, index in metadata.get("thing_dataset_id_to_contiguous_id", {}).items()}
    if not ids and any(ABSENT in record for record in records):  # LVIS counts its classes from 1
        ids = {index: index + 1 for index in range(len(metadata.thing_classes))}
    images = [{**record, "id": record.get("image_id", record["file_name"])} for record in records]
    annotations = [
        {
            "image_id": image["id"],
            "category_id": ids.get(entry["category_id"], int(entry["category_id"])),
            "segmentation": entry.get("segmentation"),
            "bbox": list(BoxMode.convert(list(entry["bbox"]), entry["bbox_mode"], BoxMode.XYWH_ABS)),
            "iscrowd": entry.get("iscrowd"),
        }
        for image in images
        for entry in image.get("annotations", [])
    ]
    categories = [Category(ids.get(index, index), text) for index, text in enumerate(metadata.thing_classes)]
    content = coco_tables([], categories) | {"images": images, "annotations": annotations}
    # Contiguous ids are what models predict, so the registered order and count of classes must stand.
    dataset = coco_from_content(content, name).with_categories(categories)
    for image in dataset.images:
        image.path = Path(image.file_name)
    return dataset
