"""The `predict` job, for torch and ONNX models alike."""

import logging
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from eigencontour_d2.errors import InputError
from eigencontour_d2.inference.predictions import Predictions
from eigencontour_d2.inference.predictor import Predictor
from eigencontour_d2.inference.tiling import predict_in_tiles
from eigencontour_d2.inference.writers import result_writer
from eigencontour_d2.io.dataset import Category, CocoDataset, ImageRecord, ids_by_name
from eigencontour_d2.io.fields import shown
from eigencontour_d2.io.image_files import load_image, located
from eigencontour_d2.io.sources import Frame, Source
from eigencontour_d2.parallel import thread_map

FAR_LARGER = 4  # times the training images' short side
logger = logging.getLogger(__name__)
Picture = tuple[ImageRecord, np.ndarray]


def _under_ids_of(listed: list[Category], class_names: list[str]) -> list[Category]:
    """A model's classes, with the ids that a file gives them."""
    categories = list(map(Category, ids_by_name(listed, class_names), class_names))
    unlisted = [name for id_, name in categories if id_ is None]
    if unlisted == class_names:
        raise InputError(f"the file's `categories` lack the model's {shown(unlisted)}; rename or remove them")
    if unlisted:
        logger.warning("the file has no id for %s, so those are left out of results.json", shown(unlisted))
    return categories


def coco_results(predictor: Predictor, dataset: CocoDataset) -> list[dict[str, Any]]:
    """The model's results on a data set's images, under that data set's ids."""
    category_ids = dataset.category_ids_of(predictor.class_names)
    if any(image.path is None for image in dataset.images):
        located(dataset, decode=False)
    results = []
    predictions = predictor.predict_stream(thread_map(load_image, dataset.images))
    for image, found in zip(dataset.images, predictions, strict=True):
        results += found.to_coco(image.id, category_ids)
    return results


def _pictures(frames: Iterable[Frame], failures: list[str]) -> Iterator[Picture]:
    """Decoded on other threads while the network runs."""

    def read(frame: Frame) -> Picture | None:
        try:
            return frame.record, frame.read()
        except InputError as error:
            failures.append(str(error))
            logger.error("error: %s", error)
            return None

    return filter(None, thread_map(read, frames))


def _with_predictions(
    predictor: Predictor, pictures: Iterable[Picture], tile: int | None
) -> Iterator[tuple[ImageRecord, np.ndarray, Predictions]]:
    waiting: deque[Picture] = deque()  # not `tee`, which would hold on to dozens of images

    def images() -> Iterator[np.ndarray]:
        for record, image in pictures:
            waiting.append((record, image))
            yield image

    tiled = (predict_in_tiles(predictor.predict_batch, image, tile or 0) for image in images())
    for found in tiled if tile else predictor.predict_stream(images()):
        yield *waiting.popleft(), found


def predict_source(
    predictor: Predictor, source: Source, folder: Path, extras: Collection[str], tile: int | None
) -> list[str]:
    """Write the results into `folder`. It returns a message for each input that could not be read.

    `tile` is the side of the tiles in pixels: 0 for the training images' size, and None for no tiling.
    """
    categories, native_size = predictor.manifest.categories, predictor.manifest.native_size
    if tile == 0 and not (tile := native_size):
        raise InputError("this model does not record its training images' size; give --tile a side in pixels")
    if source.categories:
        categories = _under_ids_of(source.categories, predictor.class_names)
    failures: list[str] = []
    pictures = _pictures(source.frames, failures)
    progress = tqdm(pictures, "predicting", source.count, unit=" images", delay=1, mininterval=1)
    may_advise, record = native_size and not tile, None
    with result_writer(folder, categories, extras) as write:
        for record, image, found in _with_predictions(predictor, progress, tile):
            write(record, image, found)
            if may_advise and min(image.shape[:2]) > FAR_LARGER * native_size:
                may_advise = False
                advice = "If its objects are not, use --tile"
                logger.warning("%s is far larger than the training images. %s", record.file_name, advice)
        if record is None:  # leave earlier results as they are
            raise InputError("none of the inputs could be read")
    return failures
