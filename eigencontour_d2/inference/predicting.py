"""The `predict` job, for torch and ONNX models alike."""

import logging
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from eigencontour_d2.errors import InputError
from eigencontour_d2.files import PathLike
from eigencontour_d2.inference.predictions import BasePredictor, Predictions
from eigencontour_d2.inference.tiling import predict_in_tiles
from eigencontour_d2.inference.writers import result_writer
from eigencontour_d2.io.dataset import Category, ImageRecord
from eigencontour_d2.io.fields import Id, shown
from eigencontour_d2.io.sources import Frame, Source
from eigencontour_d2.parallel import thread_map

FAR_LARGER = 4  # times the training images' short side
logger = logging.getLogger(__name__)
Picture = tuple[ImageRecord, np.ndarray]


def load_predictor(path: PathLike, min_score: float = 0.05) -> BasePredictor:
    """For a run folder, a checkpoint or an `.onnx` file. The last needs neither torch nor detectron2."""
    if Path(path).suffix.lower() == ".onnx":
        from eigencontour_d2.inference.onnx_predictor import OnnxPredictor

        return OnnxPredictor(path, min_score)
    from eigencontour_d2.engine.predictor import Predictor

    return Predictor(path, min_score)


def _category_ids(own: list[Category], listed: list[Category]) -> list[Id | None]:
    """The ids to write: a COCO file's for the same class names, or else the training data's."""
    if not listed:
        return [category.id for category in own]
    ids = {name: id_ for id_, name in listed}
    unlisted = [name for _, name in own if name not in ids]
    if len(unlisted) == len(own):
        raise InputError(
            f"the file's `categories` has none of the model's {shown(unlisted)}; rename or remove them"
        )
    if unlisted:
        logger.warning("the file has no id for %s, so those are left out of results.json", shown(unlisted))
    return [ids.get(name) for _, name in own]


def _pictures(frames: Iterable[Frame], failures: list[str]) -> Iterator[Picture]:
    """Decoded on other threads while the network runs."""

    def read(frame: Frame) -> Picture | InputError:
        try:
            return frame.record, frame.read()
        except InputError as error:
            return error

    for outcome in thread_map(read, frames):
        if isinstance(outcome, InputError):
            failures.append(str(outcome))
            logger.error("error: %s", outcome)
        else:
            yield outcome


def _with_predictions(
    predictor: BasePredictor, pictures: Iterable[Picture], tile: int | None
) -> Iterator[tuple[ImageRecord, np.ndarray, Predictions]]:
    waiting: deque[Picture] = deque()  # not `tee`, which would hold on to dozens of images

    def images() -> Iterator[np.ndarray]:
        for picture in pictures:
            waiting.append(picture)
            yield picture[1]

    if tile is None:
        results = predictor.predict_stream(images())
    else:
        side = tile or predictor.native_size
        results = (predict_in_tiles(predictor.predict_batch, image, side) for image in images())
    for found in results:
        yield *waiting.popleft(), found


def predict_source(
    predictor: BasePredictor,
    source: Source,
    folder: Path,
    extras: Sequence[str] = (),
    tile: int | None = None,
) -> list[str]:
    """Write the results into `folder`. It returns a message for each input that could not be read.

    `tile` is the side of the tiles in pixels: 0 for the training images' size, and None for no tiling.
    """
    if tile == 0 and not predictor.native_size:
        raise InputError("this model does not record its training images' size; give --tile a side in pixels")
    category_ids = _category_ids(predictor.categories, source.categories)
    failures: list[str] = []
    has_advised = False
    pictures = tqdm(
        _pictures(source.frames, failures), "predicting", source.count, unit=" images", delay=1, mininterval=1
    )
    with result_writer(folder, predictor.class_names, category_ids, extras) as write:
        written = 0
        for record, image, found in _with_predictions(predictor, pictures, tile):
            write(record, image, found)
            written += 1
            if (
                tile is None
                and not has_advised
                and 0 < FAR_LARGER * predictor.native_size < min(image.shape[:2])
            ):
                has_advised = True
                logger.warning(
                    "%s is far larger than the training images. If its objects are not, use --tile",
                    record.file_name,
                )
        if not written:  # leave earlier results as they are
            raise InputError("none of the inputs could be read")
    return failures
