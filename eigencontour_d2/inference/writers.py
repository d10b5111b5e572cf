"""The folder that `predict` fills. It holds one run's files, each of them whole."""

import os
import shutil
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import IO

import numpy as np

from eigencontour_d2.errors import InputError
from eigencontour_d2.files import JsonList, json_list_writer, locked, read_json, safe_name
from eigencontour_d2.inference import tables
from eigencontour_d2.inference.measuring import measurements
from eigencontour_d2.inference.predictions import Predictions
from eigencontour_d2.inference.prelabels import Prelabels, is_as_predicted, refuse_corrected
from eigencontour_d2.io.dataset import Category, ImageRecord
from eigencontour_d2.io.formats.names import WRITTEN_FORMATS
from eigencontour_d2.io.images import Picture, write_image
from eigencontour_d2.io.own_files import IMAGES, RESULTS, UNFINISHED, holds_predictions, starts_with
from eigencontour_d2.io.video import Film, video_of
from eigencontour_d2.shapes.mask_batch import MaskBatch
from eigencontour_d2.shapes.measures import touch_border
from eigencontour_d2.viz.overlays import Overlay

OBJECTS, SUMMARY = "objects.csv", "summary.csv"
OPENINGS = {OBJECTS: tables.OBJECT_COLUMNS, SUMMARY: tables.SUMMARY_COLUMNS}
SUFFIXES = {"overlays": ".jpg", "polygons": ".geojson"}  # these folders have a file for each image
FILM_SUFFIX = ".mp4"  # a video's overlays are one file, with its first frame's number


def _per_image_name(kind: str, number: int, file_name: str) -> Path:
    # The number keeps apart inputs with the same name. A Windows path splits at both slashes.
    return Path(kind, f"{number:05}-{safe_name(PureWindowsPath(file_name).stem)}{SUFFIXES[kind]}")


def _table_names(extras: Collection[str]) -> list[str]:
    return [SUMMARY, OBJECTS] if "csv" in extras else [SUMMARY]


def _earlier_files(folder: Path) -> list[Path]:
    """What the last `predict` wrote here, as its `images.json` tells."""
    if not holds_predictions(folder):
        return []
    names = [Path(RESULTS), Path(IMAGES)]
    names += [
        Path(name) for name, own in OPENINGS.items() if starts_with(folder / name, ",".join(own).encode())
    ]
    with suppress(InputError, KeyError, TypeError):
        for number, image in enumerate(read_json(folder / IMAGES)["images"], 1):
            names += [_per_image_name(kind, number, image["file_name"]) for kind in SUFFIXES]
            names.append(_per_image_name("overlays", number, image["file_name"]).with_suffix(FILM_SUFFIX))
    return [folder / name for name in names]


class ResultWriter:
    """Writes into a hidden folder. An image that fails or is interrupted leaves nothing there."""

    def __init__(
        self,
        stage: Path,
        categories: Sequence[Category],
        threshold: float,
        extras: Collection[str],
        formats: Sequence[str],
        files: ExitStack,
    ) -> None:
        """`categories` are the model's classes under the ids to write. One whose id is None is left out."""
        self.stage, self.extras = stage, extras
        self.categories = categories
        self.images = 0
        self.counts = np.zeros(len(categories), np.int64)  # of each class's objects
        self.prelabels = Prelabels(stage, formats, [category.name for category in categories])
        self.film: Film | None = None
        self.streams: dict[str, IO[str]] = {
            name: files.enter_context((stage / name).open("w", newline="", encoding="utf-8"))
            for name in (RESULTS, IMAGES)
        }
        for name in _table_names(extras):
            self.streams[name] = files.enter_context((stage / f"{name}.rows").open("w+", encoding="utf-8"))
        self.tables = {name: tables.StagedTable(self.streams[name]) for name in _table_names(extras)}
        listed = [category._asdict() for category in categories if category.id is not None]
        self.results = JsonList(self.streams[RESULTS])
        opening = {"info": {}, "categories": listed, "threshold": threshold, "annotations": []}
        self.listing = JsonList(self.streams[IMAGES], opening, "images")

    def write(self, record: ImageRecord, picture: Picture, parts: Iterable[Predictions]) -> None:
        """`record` has the picture's size."""
        paths = {
            kind: self.stage / _per_image_name(kind, self.images + 1, record.file_name) for kind in SUFFIXES
        }
        ends = [stream.tell() for stream in self.streams.values()]
        try:
            objects = self._write_parts(record, picture, parts, paths)
            names = [category.name for category in self.categories]
            self.tables[SUMMARY].extend(tables.summary_cells(record, names, objects))
            size = {"pixel_size": record.pixel_size} if record.pixel_size else {}
            self.listing.extend([record.to_coco() | size])
        except BaseException:
            for stream, end in zip(self.streams.values(), ends, strict=True):
                stream.truncate(stream.seek(end))
            for path in paths.values():
                path.unlink(missing_ok=True)
            raise
        self.images += 1
        self.counts += np.bincount(objects["class"], minlength=len(self.counts))

    def _write_parts(
        self, record: ImageRecord, picture: Picture, parts: Iterable[Predictions], paths: dict[str, Path]
    ) -> dict[str, np.ndarray]:
        """It gives what the summary needs to know of each object."""
        names = [category.name for category in self.categories]
        video = video_of(record.file_name)
        overlay = Overlay(picture, picture.size, names, bool(video)) if "overlays" in self.extras else None
        count, for_labels, for_summary = 0, [], []
        with ExitStack() as files:
            if "polygons" in self.extras:
                opening = {"type": "FeatureCollection"}
                add_features = files.enter_context(json_list_writer(paths["polygons"], opening, "features"))
            for found in parts:
                objects, masks = self._write_results(record, found, count + 1)
                at_border = touch_border(masks.boxes, np.array([record.width, record.height]))
                for_summary.append((objects.classes, masks.areas, at_border))
                if table := self.tables.get(OBJECTS):
                    measures = measurements(masks, picture.raster, record.pixel_size)
                    table.extend(tables.object_cells(record, objects, measures, count + 1))
                if "polygons" in self.extras:
                    add_features(tables.features(objects, count + 1))
                if overlay:
                    overlay.add(objects.shapes, objects.classes, objects.scores)
                if self.prelabels.writers:
                    for_labels.append(replace(objects, polygons=None, coefficients=None))
                count += len(objects)
        if for_labels:
            self.prelabels.add(record, picture, Predictions.concatenate(for_labels))
        if overlay:
            self._write_overlay(np.asarray(overlay.finished()), paths["overlays"], video)
        columns = map(np.concatenate, zip(*for_summary, strict=True))
        return dict(zip(("class", "area", "touches_border"), columns, strict=True))

    def _write_overlay(self, pixels: np.ndarray, path: Path, video: Path | None) -> None:
        if self.film and self.film.source != video:
            self.film.close()
            self.film = None
        if video is None:
            write_image(path, pixels)
        else:
            self.film = self.film or Film(
                path.with_suffix(FILM_SUFFIX), video, (pixels.shape[1], len(pixels))
            )
            self.film.add(pixels)

    def _write_results(
        self, record: ImageRecord, found: Predictions, first_number: int
    ) -> tuple[Predictions, MaskBatch]:
        """With names, so that they can be scored against a file that has other ids. It gives the objects."""
        entries = found.entries(record.id, [category.id for category in self.categories])
        for entry, index in zip(entries, found.classes.tolist(), strict=True):
            entry |= {"file_name": record.file_name, "category_name": self.categories[index].name}
        indices = found.object_indices()
        for number, index in enumerate(indices.tolist(), first_number):
            entries[index]["object"] = number
        self.results.extend([entry for entry in entries if entry["category_id"] is not None])
        objects = found[indices]
        if found.has_masks:
            return objects, MaskBatch.from_rles([entries[index]["segmentation"] for index in indices])
        return objects, MaskBatch.from_rles(objects.shapes.rles(found.height, found.width))

    def close(self) -> None:
        if self.film:
            self.film.close()
        self.prelabels.close()
        self.results.close()
        self.listing.close()
        for stream in self.streams.values():
            stream.flush()
            os.fsync(stream.fileno())
        for name, table in self.tables.items():
            table.save(self.stage / name)


@contextmanager
def result_writer(
    folder: Path,
    categories: Sequence[Category],
    threshold: float,
    extras: Collection[str],
    formats: Sequence[str],
) -> Iterator[ResultWriter]:
    """When the block ends, also by Ctrl-C or an error, the finished images replace the folder's last results.

    The `extras` are any of "polygons", "csv" and "overlays". Each of the `formats` gets a folder of labels.
    """
    with locked(folder), ExitStack() as files:
        earlier, stage = _earlier_files(folder), folder / UNFINISHED
        for name in (RESULTS, IMAGES, *_table_names(extras)):
            if (folder / name).exists() and folder / name not in earlier:
                raise InputError(f"{folder / name} is not from `predict`; move it, or choose another folder")
        for name in formats:
            refuse_corrected(folder / name)
        shutil.rmtree(stage, ignore_errors=True)  # a killed job's
        stage.mkdir()
        files.callback(shutil.rmtree, stage, ignore_errors=True)
        writer = ResultWriter(stage, categories, threshold, extras, formats, files)
        try:
            yield writer
        finally:
            if writer.images:
                writer.close()
                _replace(folder, earlier, writer)


def _replace(folder: Path, earlier: list[Path], writer: ResultWriter) -> None:
    stage = writer.stage
    for path in reversed(earlier):
        if path.name not in (RESULTS, IMAGES):
            path.unlink(missing_ok=True)
    for name in (IMAGES, RESULTS, *writer.tables):
        (stage / name).replace(folder / name)
    for kind in SUFFIXES:
        with suppress(OSError):  # it may hold the user's own files too
            (folder / kind).rmdir()
        for path in (stage / kind).glob("*"):
            (folder / kind).mkdir(exist_ok=True)
            shutil.move(path, folder / kind / path.name)
    for name in WRITTEN_FORMATS:
        if is_as_predicted(folder / name):
            shutil.rmtree(folder / name)
        if (stage / name).exists():
            refuse_corrected(folder / name)  # it may have been edited while this job ran
            (stage / name).rename(folder / name)
