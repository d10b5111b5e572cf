"""Finding a data set's image files, and checking them before any long work."""

import unicodedata
from collections import defaultdict
from functools import cached_property
from pathlib import Path

import numpy as np
from tqdm import tqdm

from eigencontour_d2.errors import InputError
from eigencontour_d2.files import PathLike
from eigencontour_d2.io.dataset import CocoDataset, ImageRecord
from eigencontour_d2.io.fields import shown
from eigencontour_d2.io.images import find_images, read_image
from eigencontour_d2.parallel import thread_map


def _parts(name: str) -> list[str]:
    """A path's parts from the last to the first, spelled alike on every system."""
    return unicodedata.normalize("NFC", name).casefold().replace("\\", "/").split("/")[::-1]


class ImageFolder:
    """Finds files by the names that exports give them: from another machine, system or folder."""

    def __init__(self, root: PathLike) -> None:
        self.root = Path(root)
        if not self.root.is_dir():
            raise InputError(f"{root} is not a folder of images")

    @cached_property
    def _by_base_name(self) -> dict[str, list[Path]]:
        files = defaultdict(list)
        for path in find_images([self.root]):
            files[_parts(path.name)[0]].append(path)
        return files

    def find(self, name: str) -> Path:
        path = self.root / name.replace("\\", "/")
        if "\0" not in name and path.is_file():
            return path
        wanted = [part for part in _parts(name) if part not in ("", ".", "..")] or [""]
        matches: dict[tuple[int, int], list[Path]] = defaultdict(list)
        for file in self._by_base_name.get(wanted[0], []):
            parts = _parts(file.relative_to(self.root).as_posix())
            shared = min(len(parts), len(wanted))
            if parts[:shared] == wanted[:shared]:
                matches[shared, parts == wanted].append(file)
        if not matches:
            raise InputError(f"{shown(name)} is not in {self.root}")
        first, *others = matches[max(matches)]
        if others:
            raise InputError(f"{shown(name)} could be {first} or {others[0]}; name the folder of images")
        return first


def default_image_root(annotation_file: PathLike) -> Path:
    """The file's own folder, or the one above it if it is called `annotations`."""
    folder = Path(annotation_file).absolute().parent
    return folder.parent if folder.name == "annotations" else folder


def load_image(image: ImageRecord) -> np.ndarray:
    """The pixels of a located image, which must have the size that its labels assume."""
    assert image.path is not None
    pixels = read_image(image.path)
    height, width = pixels.shape[:2]
    if image.width and (image.width, image.height) != (width, height):
        turned = (image.width, image.height) == (height, width)
        cause = "; its EXIF rotation may have been ignored when it was labelled" if turned else ""
        raise InputError(
            f"{image.path} is {width} x {height}, but its labels say {image.width} x {image.height}{cause}"
        )
    return pixels


def located(dataset: CocoDataset, root: PathLike | None = None, *, decode: bool = True) -> CocoDataset:
    """`locate_images`, raising the first problem."""
    locate_images(dataset, root, decode=decode)
    dataset.raise_problems()
    return dataset


def locate_images(dataset: CocoDataset, root: PathLike | None = None, *, decode: bool = True) -> None:
    """Set each image's path and size. Missing, damaged and wrongly sized ones go into `problems`."""
    folder = ImageFolder(root or default_image_root(dataset.source))

    def locate(image: ImageRecord) -> str | None:
        try:
            image.path = folder.find(image.file_name)
            if decode:
                image.height, image.width = load_image(image).shape[:2]
        except (InputError, OSError) as error:
            return f"image {shown(image.id)}: {error}"
        return None

    faults = tqdm(thread_map(locate, dataset.images), "checking images", len(dataset.images), delay=2)
    dataset.problems += filter(None, faults)
    owners: dict[Path, ImageRecord] = {}
    for image in dataset.images:
        first = owners.setdefault(image.path, image) if image.path else image
        if _parts(first.file_name) != _parts(image.file_name):
            names = f"{shown(first.file_name)} and {shown(image.file_name)}"
            dataset.problems.append(f"image {shown(image.id)}: {names} both lead to {image.path}")
    vars(dataset).pop("outlines", None)  # they are cut to the sizes, which may be new
