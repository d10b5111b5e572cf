"""The folder that `predict` fills. It holds one run's files, each of them whole."""

import os
import shutil
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PureWindowsPath
from typing import IO, Any

import numpy as np

from eigencontour_d2.errors import InputError
from eigencontour_d2.files import (
    JsonList,
    json_list_writer,
    locked,
    place_csv,
    read_json,
    safe_name,
    write_rows,
)
from eigencontour_d2.inference import tables
from eigencontour_d2.inference.predictions import Predictions
from eigencontour_d2.io.dataset import Category, ImageRecord
from eigencontour_d2.io.images import Picture, write_image
from eigencontour_d2.viz.overlays import Overlay

RESULTS, IMAGES, TABLE = "results.json", "images.json", "objects.csv"
SUFFIXES = {"overlays": ".jpg", "polygons": ".geojson"}  # these folders have a file for each image
UNFINISHED = ".unfinished"
OWN_OPENING = b'{"info": {}, "categories": '  # of images.json


def _starts_with(path: Path, opening: bytes) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return opening in stream.read(len(opening) + 3)  # after any byte-order mark


def is_own_output(folder: Path) -> bool:
    """Whether this is a folder of pictures that `predict` or `train` made."""
    is_of_run = (folder.parent / "last_checkpoint").is_file() or (folder.parent / "scores.json").is_file()
    if folder.name == "split":
        return is_of_run
    return folder.name in SUFFIXES and (is_of_run or _starts_with(folder.parent / IMAGES, OWN_OPENING))


def _per_image_name(kind: str, number: int, file_name: str) -> Path:
    # The number keeps apart inputs with the same name. A Windows path splits at both slashes.
    return Path(kind, f"{number:05}-{safe_name(PureWindowsPath(file_name).stem)}{SUFFIXES[kind]}")


def _earlier_files(folder: Path) -> list[Path]:
    """What the last `predict` wrote here, as its `images.json` tells."""
    if not _starts_with(folder / IMAGES, OWN_OPENING):
        return []
    names = [Path(RESULTS), Path(IMAGES)]
    if _starts_with(folder / TABLE, ",".join(tables.COLUMNS).encode()):
        names.append(Path(TABLE))
    with suppress(InputError, KeyError, TypeError):
        for number, image in enumerate(read_json(folder / IMAGES)["images"], 1):
            names += [_per_image_name(kind, number, image["file_name"]) for kind in SUFFIXES]
    return [folder / name for name in names]


class ResultWriter:
    """Writes into a hidden folder. An image that fails or is interrupted leaves nothing there."""

    def __init__(
        self, stage: Path, categories: Sequence[Category], extras: Collection[str], files: ExitStack
    ) -> None:
        """`categories` are the model's classes under the ids to write. One whose id is None is left out."""
        self.stage, self.extras = stage, extras
        self.categories = categories
        self.images = self.objects = 0
        self.streams: dict[str, IO[str]] = {
            name: files.enter_context(
                (stage / name).open("w", newline="", encoding="utf-8", errors="replace")
            )
            for name in (RESULTS, IMAGES, *[TABLE] * ("csv" in extras))
        }
        listed = [category._asdict() for category in categories if category.id is not None]
        self.results = JsonList(self.streams[RESULTS])
        self.listing = JsonList(
            self.streams[IMAGES], {"info": {}, "categories": listed, "annotations": []}, "images"
        )

    def write(self, record: ImageRecord, picture: Picture, parts: Iterable[Predictions]) -> None:
        paths = {
            kind: self.stage / _per_image_name(kind, self.images + 1, record.file_name) for kind in SUFFIXES
        }
        ends = [stream.tell() for stream in self.streams.values()]
        try:
            count = self._write_parts(record, picture, parts, paths)
            height, width = picture.size
            self.listing.extend([{**record.to_coco(), "width": width, "height": height}])
        except BaseException:
            for stream, end in zip(self.streams.values(), ends, strict=True):
                stream.truncate(stream.seek(end))
            for path in paths.values():
                path.unlink(missing_ok=True)
            raise
        self.images += 1
        self.objects += count

    def _write_parts(
        self, record: ImageRecord, picture: Picture, parts: Iterable[Predictions], paths: dict[str, Path]
    ) -> int:
        names = [category.name for category in self.categories]
        overlay = Overlay(picture, picture.size, names) if "overlays" in self.extras else None
        count = 0
        with ExitStack() as files:
            if "polygons" in self.extras:
                opening = {"type": "FeatureCollection"}
                add_features = files.enter_context(json_list_writer(paths["polygons"], opening, "features"))
            for found in parts:
                self.results.extend(self._entries(record, found))
                objects = found.objects()
                if table := self.streams.get(TABLE):
                    write_rows(table, [] if table.tell() else [tables.header(objects)])
                    write_rows(table, tables.rows(record, objects, count + 1))
                if "polygons" in self.extras:
                    add_features(tables.features(objects, count + 1))
                if overlay:
                    overlay.add(objects.shapes, objects.classes, objects.scores)
                count += len(objects)
        if overlay:
            write_image(paths["overlays"], np.asarray(overlay.finished()))
        return count

    def _entries(self, record: ImageRecord, found: Predictions) -> list[dict[str, Any]]:
        """With names, so that they can be scored against a file that has other ids."""
        names = dict(self.categories)
        entries = found.to_coco(record.id, [category.id for category in self.categories])
        return [
            entry | {"file_name": record.file_name, "category_name": names[entry["category_id"]]}
            for entry in entries
        ]

    def close(self) -> None:
        self.results.close()
        self.listing.close()
        for stream in self.streams.values():
            stream.flush()
            os.fsync(stream.fileno())


@contextmanager
def result_writer(
    folder: Path, categories: Sequence[Category], extras: Collection[str]
) -> Iterator[ResultWriter]:
    """When the block ends, also by Ctrl-C or an error, the finished images replace the folder's last results.

    The `extras` are any of "polygons", "csv" and "overlays".
    """
    with locked(folder), ExitStack() as files:
        earlier, stage = _earlier_files(folder), folder / UNFINISHED
        for name in (RESULTS, IMAGES, *[TABLE] * ("csv" in extras)):
            if (folder / name).exists() and folder / name not in earlier:
                raise InputError(f"{folder / name} is not from `predict`; move it, or choose another folder")
        shutil.rmtree(stage, ignore_errors=True)  # a killed job's
        stage.mkdir()
        files.callback(shutil.rmtree, stage, ignore_errors=True)
        writer = ResultWriter(stage, categories, extras, files)
        try:
            yield writer
        finally:
            if writer.images:
                writer.close()
                _replace(folder, earlier, stage)


def _replace(folder: Path, earlier: list[Path], stage: Path) -> None:
    for path in reversed(earlier):
        if path.name not in (RESULTS, IMAGES):
            path.unlink(missing_ok=True)
    for name in (IMAGES, RESULTS):
        (stage / name).replace(folder / name)
    if (stage / TABLE).exists():
        place_csv(stage / TABLE, folder / TABLE)
    for kind in SUFFIXES:
        with suppress(OSError):  # it may hold the user's own files too
            (folder / kind).rmdir()
        for path in (stage / kind).glob("*"):
            (folder / kind).mkdir(exist_ok=True)
            shutil.move(path, folder / kind / path.name)
