"""The files of a data set that is spread over a folder, and which image each label file is for."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from eigencontour_d2.errors import InputError
from eigencontour_d2.files import PathLike
from eigencontour_d2.io.finding import IMAGE_SUFFIXES, files_below
from eigencontour_d2.io.own_files import holds_predictions, is_job_folder

SPLITS = ("train", "val", "test")
SPLIT_FOLDER = re.compile(r"(train|val|test)(ing|id|idation)?\d*", re.IGNORECASE)
LABEL_FOLDER = re.compile(r"(.*[-_ ])?(masks?|labels?|annotations?|gt|ground[-_ ]?truth)", re.IGNORECASE)
PEEKED_BYTES = 4096


@dataclass(frozen=True)
class Reading:
    """What a user can say about a data set, beside its path. `read_dataset` describes each."""

    images: PathLike | None = None
    crowds_as_objects: bool = False
    format: str | None = None
    class_property: str | None = None


def split_named(folders: Iterable[str]) -> str:
    """The split that the first of these names stands for, if any."""
    return next((match[1].lower() for match in map(SPLIT_FOLDER.fullmatch, folders) if match), "")


def name_key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold().removesuffix(".ome")


def json_format(path: Path) -> str | None:
    """By the keys at its ends, so that a large file is not parsed twice."""
    with path.open("rb") as stream:
        ends = stream.read(PEEKED_BYTES)
        stream.seek(max(os.fstat(stream.fileno()).st_size - PEEKED_BYTES, 0))
        ends = (ends + stream.read()).replace(b"\0", b"")  # UTF-16 too
    for name, pattern in (
        ("coco", rb'"(images|annotations|categories)"\s*:\s*\['),
        ("labelme", rb'"imagePath"\s*:|"shapes"\s*:\s*\['),
        ("geojson", rb'"type"\s*:\s*"Feature'),
    ):
        if re.search(pattern, ends):
            return name
    return None


class Pairing:
    """Finds an image by its name, with or without the suffix."""

    def __init__(self, images: Iterable[Path]) -> None:
        self._by_name: dict[str, list[Path]] = defaultdict(list)
        for image in images:
            for name in {name_key(image.stem), name_key(image.name)}:
                self._by_name[name].append(image)

    def image_for(self, label_file: Path, *names: str) -> Path | None:
        """Of the first name that fits. Among namesakes, it is the one in the most similar folders."""
        fitting = next(filter(None, (self._by_name.get(name_key(name)) for name in names)), [])
        if len(fitting) < 2:
            return next(iter(fitting), None)

        def distance(image: Path) -> int:
            return len(set(image.parent.parts) ^ set(label_file.parent.parts))

        first, second, *_ = sorted(fitting, key=distance)
        if distance(first) == distance(second):
            raise InputError(f"its image could be {first} or {second}; give --images")
        return first


class Listing:
    """Of a folder, or one split of it, or one label file with the folder that it lies in."""

    def __init__(self, path: Path, split: str, reading: Reading) -> None:
        self.source = f"{path}#{split}" if split else str(path)
        self.path, self.split, self.reading = Path(os.path.abspath(path)), split, reading  # noqa: PTH100
        self.folder = self.path if path.is_dir() else self.path.parent
        self.image_root = self.folder
        self.predicted: list[Path] = []  # folders from `predict` that were met, and left out
        if reading.images:
            self.image_root = Path(os.path.abspath(reading.images))  # noqa: PTH100
            if not self.image_root.is_dir():
                raise InputError(f"{reading.images} is not a folder of images")
        elif LABEL_FOLDER.fullmatch(self.folder.name) and (self.folder.parent / "images").is_dir():
            self.image_root = self.folder.parent / "images"

    def split_of(self, path: Path) -> str:
        return split_named(path.parts[len(self.folder.parts) : -1][:2])

    def _is_left_out(self, folder: Path) -> bool:
        self.predicted += [folder] * holds_predictions(folder)
        return is_job_folder(folder)

    @cached_property
    def _below(self) -> list[Path]:
        """Files outside the splits' folders count as training files."""
        paths = sorted(files_below(self.folder, self._is_left_out), key=str)
        return [path for path in paths if not self.split or (self.split_of(path) or "train") == self.split]

    @cached_property
    def _suffixes(self) -> list[tuple[Path, str]]:
        return [
            (path, path.suffix.lower()) for path in (self._below if self.path == self.folder else [self.path])
        ]

    def files(self, *suffixes: str) -> list[Path]:
        return [path for path, suffix in self._suffixes if suffix in suffixes]

    def json_files(self, format_name: str) -> list[Path]:
        """With any that is too damaged to tell its format, but has an image's name."""
        kinds = {path: json_format(path) for path in self.files(".json")}
        names = {name_key(image.stem) for image in self.images} if None in kinds.values() else set()
        return [
            path
            for path, kind in kinds.items()
            if kind == format_name or (kind is None and name_key(path.stem) in names)
        ]

    @cached_property
    def images(self) -> list[Path]:
        is_apart = self.image_root != self.folder
        paths = sorted(files_below(self.image_root, is_job_folder), key=str) if is_apart else self._below
        return [path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES]

    @cached_property
    def pairing(self) -> Pairing:
        return Pairing(self.images)
