"""What the writers of label folders share."""

import re
import shutil
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path, PureWindowsPath

import numpy as np

from eigencontour_d2.io.dataset import ImageRecord
from eigencontour_d2.io.finding import IMAGE_SUFFIXES
from eigencontour_d2.io.formats.listing import name_key
from eigencontour_d2.io.images import Picture, write_image
from eigencontour_d2.limits import MAX_IMAGE_PIXELS
from eigencontour_d2.shapes.outlines import Outlines

COMMON_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp")  # every tool opens these
UNFIT_LETTERS = re.compile(r'[\0-\x1f<>:"|?*\ud800-\udfff]|^\.')  # for a file's name on some system
MAX_STEM_BYTES = 200
DECIMALS = 2  # of a pixel


@dataclass(frozen=True)
class Labelled:
    """One image with its objects, from a data set or from a model."""

    image: ImageRecord  # with its size, and with a path if that file is this very image
    open: Callable[[], Picture] | None  # None if the pixels are not at hand
    shapes: Outlines
    classes: np.ndarray
    numbers: np.ndarray  # of the objects within their image
    is_ignored: np.ndarray  # crowds, and objects without a mask
    scores: np.ndarray | None = None
    is_plain: bool = False  # whether the image is known to need no conversion, without being opened again

    def only(self, chosen: np.ndarray) -> "Labelled":
        columns = (name for name in ("shapes", "classes", "numbers", "is_ignored", "scores"))
        values = {name: column[chosen] for name in columns if (column := getattr(self, name)) is not None}
        return replace(self, **values)

    def __len__(self) -> int:
        return len(self.classes)


class Writer:
    """Fills a new folder, an image at a time."""

    can_ignore = False  # whether the format has regions to ignore
    has_vertices = True  # which people will edit
    needs_common_images = False  # 8-bit ones, of the kinds that every tool opens

    def __init__(self, folder: Path, class_names: Sequence[str]) -> None:
        self.folder, self.class_names = folder, class_names
        self.losses: Counter[str] = Counter()  # by what follows the count in a message
        self._stems: set[tuple[str, str]] = set()
        self._written: list[Path] = []
        folder.mkdir(parents=True, exist_ok=True)

    def add(self, labelled: Labelled) -> None:
        """An image that fails or is interrupted leaves no file, which could pass for an empty image's."""
        is_empty = np.diff(labelled.shapes.shape_offsets) == 0
        self.lose("objects lie outside their images, and are left out", is_empty.sum())
        labelled = labelled.only(~is_empty)
        ignored = np.flatnonzero(labelled.is_ignored)
        is_kept = ~labelled.is_ignored
        if self.can_ignore:  # one region may be listed under each class
            is_kept[ignored[np.unique(labelled.shapes.boxes()[ignored], axis=0, return_index=True)[1]]] = True
        fate = "become regions to ignore, with no class" if self.can_ignore else "are left out"
        self.lose(f"crowds and objects without a mask {fate}", len(ignored))
        self._written = []
        try:
            self._write(labelled.only(is_kept), self._unused_stem(labelled.image))
        except BaseException:
            for path in self._written:
                path.unlink(missing_ok=True)
            raise

    def close(self) -> None:
        """Write what concerns all images."""

    def lose(self, fact: str, number: int | np.integer) -> None:
        if number:
            self.losses[fact] += int(number)

    def _write(self, labelled: Labelled, stem: str) -> None:
        raise NotImplementedError

    def _new_file(self, *parts: str) -> Path:
        self._written.append(path := self.folder.joinpath(*parts))
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def _split_of(self, image: ImageRecord) -> str:
        return image.split

    def _unused_stem(self, image: ImageRecord) -> str:
        """The image's own where it can be, so that the labels also pair with the original."""
        path = PureWindowsPath(image.file_name)  # which splits at both slashes
        frame = re.search(r"#(\d+)$", path.suffix)
        stem = f"{path.stem}-frame{int(frame[1]):06}" if frame else path.stem or "image"
        stem = UNFIT_LETTERS.sub("_", stem).encode()[:MAX_STEM_BYTES].decode(errors="ignore")
        stems = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
        unused = next(each for each in stems if (self._split_of(image), name_key(each)) not in self._stems)
        self._stems.add((self._split_of(image), name_key(unused)))
        self.lose("images have another's name, and get a number after it", unused != stem)
        return unused

    def _place_image(self, labelled: Labelled, *parts: str) -> str:
        """Put the image at these folders and stem, and give its name."""
        image, (*folders, stem) = labelled.image, parts
        suffix = PureWindowsPath(image.path or image.file_name).suffix
        if labelled.open is None or image.width * image.height > MAX_IMAGE_PIXELS:
            self.lose("images are not at hand or are too large to train on, and are not copied", 1)
            return stem + suffix * (suffix.lower() in IMAGE_SUFFIXES)
        is_fit = suffix.lower() in (COMMON_SUFFIXES if self.needs_common_images else IMAGE_SUFFIXES)
        may_be_deep = self.needs_common_images and not labelled.is_plain
        if image.path and is_fit and not (may_be_deep and labelled.open().conversion):
            shutil.copyfile(image.path, self._new_file(*folders, stem + suffix))
            return stem + suffix
        picture = labelled.open()
        self.lose("images are written with 8 bits, as a model sees them", bool(picture.conversion))
        write_image(self._new_file(*folders, f"{stem}.png"), picture.whole())
        return f"{stem}.png"
