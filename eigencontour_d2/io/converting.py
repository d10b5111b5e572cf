"""A data set, written in another format."""

import os
import shutil
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
from tqdm import tqdm

from eigencontour_d2.errors import InputError
from eigencontour_d2.files import LOCK, locked, refuse_overwriting, write_json
from eigencontour_d2.io.dataset import IMAGE_FOLDER, Category, CocoDataset
from eigencontour_d2.io.fields import shown
from eigencontour_d2.io.formats.listing import json_format
from eigencontour_d2.io.formats.table import new_writer
from eigencontour_d2.io.formats.writing import Labelled
from eigencontour_d2.io.image_files import image_root_of, load_picture
from eigencontour_d2.io.intensity import PixelRule
from eigencontour_d2.io.own_files import UNFINISHED


def write_coco(dataset: CocoDataset, path: Path) -> dict[str, int]:
    """The images stay where they are, and the file says where. It gives the counts of what was lost."""
    refuse_overwriting(path, dataset.source)
    if path.is_file() and json_format(path) not in ("coco", None):
        raise InputError(f"{path} holds labels of another kind; write the result elsewhere")
    # CVAT takes only whole numbers as ids, and a class of 0 for none.
    if not all(isinstance(id_, int) and id_ > 0 for id_, _ in dataset.categories):
        dataset = replace(
            dataset, categories=[Category(*entry) for entry in enumerate(dataset.class_names, 1)]
        )
    if not all(isinstance(image.id, int) for image in dataset.images):
        dataset = replace(
            dataset, images=[replace(each, id=id_) for id_, each in enumerate(dataset.images, 1)]
        )
    content = dataset.to_coco(as_labelled=True)
    if any(image.path for image in dataset.images):
        with suppress(ValueError):  # Windows has no way from one drive to another
            folder = os.path.relpath(image_root_of(dataset).resolve(), path.resolve().parent)
            content["info"] = {IMAGE_FOLDER: Path(folder).as_posix()}
    write_json(path, content)
    has_splits = len({image.split for image in dataset.images}) > 1
    return (
        {"images lose their split; convert DATASET#train for one alone": len(dataset.images)}
        if has_splits
        else {}
    )


def write_folder(dataset: CocoDataset, folder: Path, format_name: str, rule: PixelRule) -> dict[str, int]:
    """The same for the other formats. The folder gets all of its files or none."""
    if unsized := next((image for image in dataset.images if not image.width), None):
        raise InputError(
            f"{dataset.source} does not give the size of {shown(unsized.file_name)}; give --images"
        )
    with locked(folder):
        stage = folder / UNFINISHED
        if any(path.name not in (LOCK, UNFINISHED) for path in folder.iterdir()):
            raise InputError(f"{folder} is not empty; choose a new folder")
        shutil.rmtree(stage, ignore_errors=True)  # a killed job's
        try:
            writer = new_writer(format_name, stage, dataset.class_names)
            is_ignored = ~dataset.usable
            pairs = zip(dataset.images, dataset.objects_by_image(), strict=True)
            for image, objects in tqdm(pairs, "writing", len(dataset.images), unit=" images", delay=2):
                numbers = image.numbers
                if numbers is None or numbers.max(initial=0) > np.iinfo(np.uint32).max:
                    numbers = np.arange(len(objects)) + 1
                opener = cache(partial(load_picture, image, rule)) if image.path else None
                columns = (dataset.class_index[objects], numbers, is_ignored[objects])
                shapes = dataset.outlines.take(objects)
                writer.add(Labelled(image, opener, shapes, *columns, is_plain=image.is_plain(rule.channels)))
            writer.close()
            for path in stage.iterdir():
                path.rename(folder / path.name)
        finally:
            shutil.rmtree(stage, ignore_errors=True)
    return dict(writer.losses)
