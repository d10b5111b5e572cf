"""What to predict on: image files, folders, videos and COCO files."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from eigencontour_d2.errors import InputError
from eigencontour_d2.files import PathLike
from eigencontour_d2.io.dataset import Category, ImageRecord
from eigencontour_d2.io.formats.coco import inspect_coco
from eigencontour_d2.io.image_files import load_image, located
from eigencontour_d2.io.images import find_images

VIDEO_SUFFIXES = frozenset([".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv"])


class Frame(NamedTuple):
    record: ImageRecord
    read: Callable[[], np.ndarray]  # raises InputError


@dataclass
class Source:
    frames: Iterator[Frame]
    count: int | None  # unknown for a video
    categories: list[Category]  # a COCO file's; otherwise empty


def open_source(inputs: Sequence[PathLike], image_root: PathLike | None, skip: Path) -> Source:
    """Images from files and folders are numbered from 1. Those below the folder `skip` are passed over."""
    if any(Path(path).suffix.lower() == ".json" for path in inputs):
        if len(inputs) > 1:
            raise InputError("a COCO file brings its own image ids, so it must be the only input")
        return _coco_source(inputs[0], image_root)
    paths = [path for path in find_images(inputs) if not path.resolve().is_relative_to(skip.resolve())]
    if not paths:
        raise InputError(f"there are no images in {', '.join(map(str, inputs))}")
    has_video = any(path.suffix.lower() in VIDEO_SUFFIXES for path in paths)
    return Source(_file_frames(paths), None if has_video else len(paths), [])


def _coco_source(path: PathLike, image_root: PathLike | None) -> Source:
    dataset = inspect_coco(path)
    # Faults in the annotations do not matter here.
    dataset.problems = [text for text in dataset.problems if text.startswith(("image", "categories"))]
    if not located(dataset, image_root, decode=False).images:
        raise InputError(f"{path} lists no images")
    frames = (Frame(image, partial(load_image, image)) for image in dataset.images)
    return Source(frames, len(dataset.images), dataset.categories)


def _file_frames(paths: list[Path]) -> Iterator[Frame]:
    ids = count(1)
    for path in paths:
        if path.suffix.lower() in VIDEO_SUFFIXES:
            yield from _video_frames(path, ids)
        else:
            record = ImageRecord(next(ids), str(path), path=path)
            yield Frame(record, partial(load_image, record))


def _video_frames(path: Path, ids: Iterator[int]) -> Iterator[Frame]:
    def unreadable() -> np.ndarray:
        raise InputError(f"{path} is not a video that OpenCV can read")

    video = cv2.VideoCapture(str(path.absolute()))
    for number in count():
        is_read, pixels = video.read()
        if not is_read:
            break
        record = ImageRecord(next(ids), f"{path}#{number}")
        yield Frame(record, partial(cv2.cvtColor, pixels, cv2.COLOR_BGR2RGB))
    if number == 0:
        yield Frame(ImageRecord(next(ids), str(path)), unreadable)
