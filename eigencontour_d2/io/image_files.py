"""Finding a data set's image files, and checking them before any long work."""

import zlib
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from eigencontour_d2.errors import InputError
from eigencontour_d2.files import PathLike
from eigencontour_d2.io.dataset import CocoDataset, Fingerprint, ImageRecord
from eigencontour_d2.io.decoding import file_frames
from eigencontour_d2.io.fields import shown
from eigencontour_d2.io.finding import NameIndex, find_images, name_parts
from eigencontour_d2.io.images import USUAL_RULE, Picture
from eigencontour_d2.io.intensity import PixelRule
from eigencontour_d2.io.own_files import was_written_into
from eigencontour_d2.io.rasters import Raster
from eigencontour_d2.parallel import one_opencv_thread, thread_map

THUMBNAIL_SIDE = 24


class ImageFolder:
    """Finds files by the names that exports give them."""

    def __init__(self, root: PathLike) -> None:
        self.root = Path(root)
        if not self.root.is_dir():
            raise InputError(f"{root} is not a folder of images")

    @cached_property
    def _files(self) -> tuple[list[Path], NameIndex]:
        paths = find_images([self.root])
        return paths, NameIndex([path.relative_to(self.root).as_posix() for path in paths])

    def _is_copy(self, path: Path) -> bool:
        return any(map(was_written_into, path.parents[: len(path.parts) - len(self.root.parts) - 1]))

    def find(self, name: str) -> Path:
        path = self.root / name.replace("\\", "/")
        if "\0" not in name and path.is_file():
            return path
        paths, index = self._files
        matches = [paths[match] for match in index.matches(name)]
        if not matches:
            raise InputError(f"{shown(name)} is not in {self.root}")
        if len(matches) > 1:
            matches = [path for path in matches if not self._is_copy(path)] or matches
        if len(matches) > 1:
            raise InputError(
                f"{shown(name)} could be {matches[0]} or {matches[1]}; name the folder of images"
            )
        return matches[0]


def image_root_of(dataset: CocoDataset) -> Path:
    """Unless it is known: the file's own folder, or the one above it if it is called `annotations`."""
    folder = Path(dataset.source).absolute().parent
    return dataset.image_root or (folder.parent if folder.name == "annotations" else folder)


def load_raster(image: ImageRecord, wants_channels: bool = False) -> Raster:
    """The first frame of a located image, which must have the size that its labels assume."""
    assert image.path is not None
    frames = file_frames(image.path, wants_channels)
    raster, image.pages = frames[0](), len(frames)
    height, width = raster.height, raster.width
    if image.width and (image.width, image.height) != (width, height):
        turned = (image.width, image.height) == (height, width)
        cause = "; its EXIF rotation may have been ignored when it was labelled" if turned else ""
        raise InputError(
            f"{image.path} is {width} x {height}, but its labels say {image.width} x {image.height}{cause}"
        )
    return raster


def load_picture(image: ImageRecord, rule: PixelRule = USUAL_RULE) -> Picture:
    return Picture(load_raster(image, bool(rule.channels)), rule, image.path)


@one_opencv_thread()
def fingerprint_of(raster: Raster) -> Fingerprint:
    pixels = np.ascontiguousarray(raster.whole())
    is_plain = pixels.dtype == np.uint8 and (raster.is_colour or pixels.shape[2] == 1)
    step = max(min(pixels.shape[:2]) // (4 * THUMBNAIL_SIDE), 1)
    planes = np.ascontiguousarray(pixels[::step, ::step].transpose(2, 0, 1))  # a mean along rows is slow
    grey = np.nan_to_num(planes.mean(axis=0, dtype=np.float32))
    thumbnail = cv2.resize(grey, (THUMBNAIL_SIDE, THUMBNAIL_SIDE), interpolation=cv2.INTER_AREA)
    digest = (pixels.shape, zlib.crc32(pixels.data), zlib.crc32(thumbnail.data))
    return Fingerprint(digest, thumbnail, is_plain and not raster.is_transparent)


def located(dataset: CocoDataset, root: PathLike | None = None, *, decode: bool = True) -> CocoDataset:
    """`locate_images`, raising the first problem."""
    locate_images(dataset, root, decode=decode)
    dataset.raise_problems()
    return dataset


def locate_images(
    dataset: CocoDataset, root: PathLike | None = None, *, decode: bool = True, must_exist: bool = True
) -> None:
    """Set each image's path, size and fingerprint. Missing, damaged and wrongly sized ones are `problems`.

    Unless they `must_exist`, it is none that every image is missing.
    """
    if dataset.has_only_masks:
        dataset.problems += ["it has only masks; name the folder of their images with --images"] * must_exist
        return
    folder = ImageFolder(root or image_root_of(dataset))

    def locate(image: ImageRecord) -> str | None:
        try:
            image.path = folder.find(image.file_name)
            if decode:
                raster = load_raster(image)
                image.fingerprint = fingerprint_of(raster)
                image.height, image.width = raster.height, raster.width
        except (InputError, OSError) as error:
            return f"image {shown(image.id)}: {error}"
        return None

    faults = list(tqdm(thread_map(locate, dataset.images), "checking images", len(dataset.images), delay=2))
    if must_exist or any(image.path for image in dataset.images):
        dataset.problems += filter(None, faults)
    owners: dict[Path, ImageRecord] = {}
    for image in dataset.images:
        first = owners.setdefault(image.path, image) if image.path else image
        if name_parts(first.file_name) != name_parts(image.file_name):
            names = f"{shown(first.file_name)} and {shown(image.file_name)}"
            dataset.problems.append(f"image {shown(image.id)}: {names} both lead to {image.path}")
    for name in ("outlines", "masks"):  # they are cut to the sizes, which may be new
        vars(dataset).pop(name, None)


def pages_note(dataset: CocoDataset) -> list[str]:
    """For a data set whose images have been read."""
    stacks = [image for image in dataset.images if image.pages > 1]
    if not stacks:
        return []
    return [
        f"{len(stacks):,} images have several pages, first {shown(stacks[0].file_name)}. "
        "The labels are taken to be of the first page. If the pages are channels, choose them with --channels"
    ]
