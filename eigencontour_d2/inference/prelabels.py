"""A model's objects as labels for people to correct. Their corrections are never written over."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from eigencontour_d2.errors import InputError
from eigencontour_d2.inference.predictions import Predictions
from eigencontour_d2.io.dataset import ImageRecord
from eigencontour_d2.io.formats.table import new_writer
from eigencontour_d2.io.formats.writing import Labelled
from eigencontour_d2.io.images import Picture
from eigencontour_d2.shapes.simplifying import simplified

SEAL = ".as-predicted"


def _state(folder: Path) -> str:
    files = {path: path.stat() for path in sorted(folder.rglob("*")) if path.is_file() and path.name != SEAL}
    listing = [
        (str(path.relative_to(folder)), stat.st_size, stat.st_mtime_ns) for path, stat in files.items()
    ]
    return hashlib.sha256(repr(listing).encode()).hexdigest()


def is_as_predicted(folder: Path) -> bool:
    """Whether `predict` wrote this folder, and no file in it has been added, removed or saved since."""
    return (folder / SEAL).is_file() and (folder / SEAL).read_bytes() == _state(folder).encode()


def refuse_corrected(folder: Path) -> None:
    if folder.exists() and not is_as_predicted(folder):
        raise InputError(
            f"{folder} may hold your corrections or other files; move it, or choose another folder"
        )


class Prelabels:
    def __init__(self, folder: Path, formats: Sequence[str], class_names: Sequence[str]) -> None:
        self.writers = {name: new_writer(name, folder / name, class_names) for name in formats}

    @property
    def losses(self) -> dict[str, dict[str, int]]:
        return {name: dict(writer.losses) for name, writer in self.writers.items()}

    def add(self, record: ImageRecord, picture: Picture, objects: Predictions) -> None:
        image = replace(record, split="")
        columns = (objects.classes, np.arange(len(objects)) + 1, np.zeros(len(objects), bool), objects.scores)
        whole = editable = Labelled(image, lambda: picture, objects.shapes, *columns)
        if any(writer.has_vertices for writer in self.writers.values()):
            editable = replace(whole, shapes=simplified(objects.shapes, *picture.size))
        for writer in self.writers.values():
            writer.add(editable if writer.has_vertices else whole)

    def close(self) -> None:
        for writer in self.writers.values():
            writer.close()
            (writer.folder / SEAL).write_bytes(_state(writer.folder).encode())
