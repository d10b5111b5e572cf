"""The `predict` job, for torch and ONNX models alike."""

import logging
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from eigencontour_d2.errors import InputError
from eigencontour_d2.inference.predictions import Predictions
from eigencontour_d2.inference.predictor import Predictor
from eigencontour_d2.inference.writers import result_writer
from eigencontour_d2.io.dataset import Category, CocoDataset, ImageRecord, ids_by_name
from eigencontour_d2.io.fields import shown
from eigencontour_d2.io.georeference import pixel_size_of
from eigencontour_d2.io.image_files import load_picture, located
from eigencontour_d2.io.images import Picture
from eigencontour_d2.io.pixel_sizes import PixelSize
from eigencontour_d2.io.sources import Frame, Source
from eigencontour_d2.parallel import thread_map

logger = logging.getLogger(__name__)


def _under_ids_of(listed: list[Category], class_names: list[str]) -> list[Category]:
    """A model's classes, with the ids that a file gives them."""
    categories = list(map(Category, ids_by_name(listed, class_names), class_names))
    unlisted = [name for id_, name in categories if id_ is None]
    if unlisted == class_names:
        raise InputError(f"the file's `categories` lack the model's {shown(unlisted)}; rename or remove them")
    if unlisted:
        logger.warning("the file has no id for %s, so those are left out of results.json", shown(unlisted))
    return categories


def predictions_on(predictor: Predictor, images: Sequence[ImageRecord]) -> Iterator[Predictions]:
    """For images that have been located."""
    return predictor.predict_stream(thread_map(partial(load_picture, rule=predictor.pixel_rule), images))


def coco_results(predictor: Predictor, dataset: CocoDataset) -> list[dict[str, Any]]:
    """The model's results on a data set's images, under that data set's ids."""
    category_ids = dataset.category_ids_of(predictor.class_names)
    if any(image.path is None for image in dataset.images):
        located(dataset, decode=False)
    results = []
    for image, found in zip(dataset.images, predictions_on(predictor, dataset.images), strict=True):
        results += found.to_coco(image.id, category_ids)
    return results


def predict_source(
    predictor: Predictor,
    source: Source,
    folder: Path,
    extras: Collection[str],
    formats: Sequence[str],
    pixel_size: PixelSize | None,
) -> dict[str, Any]:
    """Write the results into `folder`, and give the counts and a message for each input that failed."""
    categories, rule = predictor.manifest.categories, predictor.pixel_rule
    if source.categories:
        categories = _under_ids_of(source.categories, predictor.class_names)
    failures: list[str] = []
    waiting: deque[tuple[ImageRecord, Picture]] = deque()

    def fail(error: InputError) -> None:
        failures.append(str(error))
        logger.error("error: %s", error)

    def opened(frame: Frame) -> tuple[ImageRecord, Picture] | None:
        try:
            raster = frame.open()
            size = pixel_size or pixel_size_of(raster)
            record = replace(frame.record, height=raster.height, width=raster.width, pixel_size=size)
            return record, Picture(raster, rule)
        except InputError as error:
            fail(error)
            return None

    def pictures(frames: Iterable[Frame]) -> Iterator[Picture]:
        """Decoded on other threads while the network runs."""
        for record, picture in filter(None, thread_map(opened, frames)):
            waiting.append((record, picture))
            yield picture

    frames = source.frames(bool(rule.channels))
    progress = tqdm(frames, "predicting", source.count, unit=" images", delay=1, mininterval=1)
    with result_writer(folder, categories, predictor.threshold, extras, formats) as writer:
        try:
            for parts in predictor.in_parts(pictures(progress)):
                try:
                    writer.write(*waiting.popleft(), parts)
                except InputError as error:  # a slide's damage shows only when that window is read
                    fail(error)
        except KeyboardInterrupt:
            logger.warning("the results of the %d finished images are in %s", writer.images, folder)
            raise
    if not writer.images:
        raise InputError("none of the inputs could be read")
    return {
        "images": writer.images,
        "objects": int(writer.counts.sum()),
        "per_class": dict(zip(predictor.class_names, writer.counts.tolist(), strict=True)),
        "threshold": predictor.threshold,
        "failures": failures,
        "losses": writer.prelabels.losses,
    }
