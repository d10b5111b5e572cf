"""What to predict on: image files, folders, videos and data sets."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple

from eigencontour_d2.errors import InputError
from eigencontour_d2.files import PathLike
from eigencontour_d2.io.dataset import Category, ImageRecord
from eigencontour_d2.io.decoding import Opener, file_frames
from eigencontour_d2.io.fields import first_few
from eigencontour_d2.io.finding import IMAGE_SUFFIXES, find_files
from eigencontour_d2.io.formats.listing import Reading
from eigencontour_d2.io.formats.mask_files import paired_masks
from eigencontour_d2.io.formats.table import SCORED_SPLITS, inspect_dataset, is_label_file, with_split
from eigencontour_d2.io.image_files import load_raster, located
from eigencontour_d2.io.own_files import is_own_output
from eigencontour_d2.io.rasters import Raster
from eigencontour_d2.io.video import VIDEO_SUFFIXES, video_frames

logger = logging.getLogger(__name__)


class Frame(NamedTuple):
    record: ImageRecord
    open: Opener  # raises InputError


@dataclass
class Source:
    frames: Callable[[bool], Iterator[Frame]]  # it takes `wants_channels`, as `tiff_frames` does
    count: int | None  # of files; unknown with a video
    categories: list[Category]  # a data set's; otherwise empty


def open_source(inputs: Sequence[PathLike], image_root: PathLike | None) -> Source:
    """Images from files and folders are numbered from 1."""
    if any(map(is_label_file, inputs)):
        if len(inputs) > 1:
            raise InputError("a file of labels brings its own image ids, so it must be the only input")
        return _dataset_source(with_split(inputs[0], *SCORED_SPLITS), image_root)
    paths, others = find_files(inputs, IMAGE_SUFFIXES | VIDEO_SUFFIXES, is_own_output)
    if masks := paired_masks(paths) - set(map(Path, inputs)):
        logger.warning("passed over, as masks of other images: %s", first_few(sorted(masks)))
        paths = [path for path in paths if path not in masks]
    for suffix in sorted({path.suffix.lower() for path in others}):
        alike = [path for path in others if path.suffix.lower() == suffix]
        logger.warning("passed over, as no known kind of image: %s", first_few(alike))
    if not paths:
        raise InputError(f"there are no images in {', '.join(map(str, inputs))}")
    has_video = any(path.suffix.lower() in VIDEO_SUFFIXES for path in paths)
    return Source(partial(_file_frames, paths), None if has_video else len(paths), [])


def _dataset_source(path: str, image_root: PathLike | None) -> Source:
    dataset = inspect_dataset(path, Reading(image_root))
    if not dataset.images:
        dataset.raise_problems()
    # Faults in the annotations do not matter here.
    dataset.problems = [
        text for text in dataset.problems if text.startswith(("image ", "images[", "categories"))
    ]
    if not located(dataset, image_root, decode=False).images:
        raise InputError(f"{path} lists no images")
    if split := dataset.images[0].split:
        logger.info("predicting on the %s images of %s", split, dataset.source)

    def opened(image: ImageRecord, wants_channels: bool) -> Raster:
        raster = load_raster(image, wants_channels)
        if image.pages > 1:
            logger.warning("%s has %d pages; its id stands for the first", image.path, image.pages)
        return raster

    def frames(wants_channels: bool) -> Iterator[Frame]:
        return (Frame(image, partial(opened, image, wants_channels)) for image in dataset.images)

    return Source(frames, len(dataset.images), dataset.categories)


def _fail(error: InputError) -> Raster:
    raise error


def _file_frames(paths: list[Path], wants_channels: bool) -> Iterator[Frame]:
    ids = count(1)
    for path in paths:
        try:
            for name, opener in _named_frames(path, wants_channels):
                yield Frame(ImageRecord(next(ids), name, path=path if name == str(path) else None), opener)
        except InputError as error:
            yield Frame(ImageRecord(next(ids), str(path)), partial(_fail, error))


def _named_frames(path: Path, wants_channels: bool) -> Iterator[tuple[str, Opener]]:
    if path.suffix.lower() in VIDEO_SUFFIXES:
        for number, pixels in video_frames(path):
            yield f"{path}#{number}", partial(Raster.of, pixels, path)
        return
    openers = file_frames(path, wants_channels)
    for number, opener in enumerate(openers):
        yield f"{path}#{number}" if len(openers) > 1 else str(path), opener
