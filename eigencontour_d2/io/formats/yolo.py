"""Ultralytics' segmentation labels: a text file an image, with a class and a polygon in shares a line."""

import fnmatch
import math
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import yaml

from eigencontour_d2.errors import InputError
from eigencontour_d2.files import read_text
from eigencontour_d2.io.dataset import CocoDataset, ImageRecord
from eigencontour_d2.io.decoding import image_size
from eigencontour_d2.io.fields import shown
from eigencontour_d2.io.finding import IMAGE_SUFFIXES, files_below
from eigencontour_d2.io.formats.collecting import NO_IMAGE, Collector, drawn_shape
from eigencontour_d2.io.formats.listing import SPLITS, Listing
from eigencontour_d2.io.formats.writing import Labelled, Writer
from eigencontour_d2.io.formats.yolo_layout import (
    Layout,
    find_layout,
    listed_names,
    listed_splits,
    nearest_path,
)
from eigencontour_d2.io.image_files import fingerprint_of
from eigencontour_d2.io.own_files import is_job_folder
from eigencontour_d2.io.splitting import USUAL_FRACTION, held_out
from eigencontour_d2.limits import MAX_CLASSES
from eigencontour_d2.shapes.bridges import bridged, bridged_parts

NAME_LISTS = ("classes.txt", "obj.names", "classes.names")
REACH = 1  # past the image, in its sides; a number further out is in pixels
Pair = tuple[Path, Path, str]  # an image, its label file, and its split


def _label_file(image: Path) -> Path:
    """Ultralytics' rule, by which the last `images` folder becomes `labels`; or else beside the image."""
    before, images, after = str(image).rpartition(f"{os.sep}images{os.sep}")
    usual = Path(f"{before}{images.replace('images', 'labels')}{after.rpartition('.')[0]}.txt")
    return usual if usual.exists() or not image.with_suffix(".txt").exists() else image.with_suffix(".txt")


def _images_at(path: Path, folders: list[Path], collector: Collector) -> list[Path]:
    if path.is_dir():
        files = sorted(files_below(path, is_job_folder), key=str)
        return [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
    images = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if line.strip() and (image := nearest_path(line.strip(), [path.parent, *folders])):
            images.append(image)
        elif line.strip():
            collector.problems.append(
                f"image {shown(line)} ({collector.name_of(path)}, line {number}) is missing"
            )
    return images


def _listed_pairs(file: Path, layout: Layout, collector: Collector) -> list[Pair]:
    listing = collector.listing
    if not (splits := listed_splits(layout)):
        raise InputError(f"{file} lists no `train`, `val` or `test` images")
    root = nearest_path(str(layout.get("path") or "."), [file.parent, file.parent.parent / "datasets"])
    folders = [folder for folder in (root, file.parent, listing.image_root) if folder]
    pairs: dict[Path, Pair] = {}
    for split in [listing.split] if listing.split else splits:
        paths = {entry: nearest_path(entry, folders) for entry in splits[split]}
        images = [image for path in paths.values() if path for image in _images_at(path, folders, collector)]
        texts = list(map(_label_file, images))
        faults = [
            f"its {split} images, {shown(entry)}, are not in {folders[0]}"
            for entry in paths
            if not paths[entry]
        ]
        if texts and not any(map(Path.exists, texts)):
            faults.append(f"none of its {split} images has a label file, such as {texts[0]}")
        if split == "test" and not listing.split:  # exports list it even when it is empty or unlabelled
            for fault in faults:
                collector.remark("splits are passed over", fault)
        else:
            collector.problems += faults
        for image, text in zip(images, texts, strict=True) if not faults else []:
            pairs.setdefault(image, (image, text, split))
    return list(pairs.values())


def label_files(listing: Listing) -> list[Path]:
    """Those of a folder that has no `data.yaml`."""
    texts = [path for path in listing.files(".txt") if path.name not in NAME_LISTS]
    if listing.path.is_file():
        return texts
    stems = {image.stem for image in listing.images} if texts else set()
    return [path for path in texts if path.stem in stems or "labels" in path.parts[-3:-1]]


def _bare_pairs(collector: Collector) -> list[Pair]:
    """The images of each folder that has any labels, and all below an `images` folder beside `labels`."""
    listing, labelled = collector.listing, {}
    for label_file in label_files(listing):
        with collector.faults_of(label_file):
            if image := listing.pairing.image_for(label_file, label_file.stem):
                labelled[image] = label_file
            else:
                collector.remark(NO_IMAGE, label_file)
    splits = {image.parent: listing.split_of(label_file) for image, label_file in labelled.items()}
    pairs = []
    for image in listing.images if listing.path.is_dir() else labelled:
        is_own = listing.image_root == listing.folder and "images" in image.parts[len(listing.folder.parts) :]
        split = splits.get(image.parent, listing.split_of(image) if is_own else None)
        if split in splits.values():
            pairs.append((image, labelled.get(image) or _label_file(image), split or ""))
    collector.remark_unlabelled(sorted(set(listing.images) - {image for image, _, _ in pairs}))
    return pairs


def _remark_strays(pairs: list[Pair], layout: Layout, collector: Collector) -> None:
    """A list of images may take only some of a folder's, so its other label files are no strays."""
    if any(entry.endswith(".txt") for entries in listed_splits(layout).values() for entry in entries):
        return
    used = {os.path.split(label_file) for _, label_file, _ in pairs}  # paths take long to compare
    for folder in sorted(filter(os.path.isdir, {folder for folder, _ in used})):
        for name in sorted(fnmatch.filter(os.listdir(folder), "[!.]*.txt")):  # noqa: PTH208
            if (folder, name) not in used and name not in NAME_LISTS:
                collector.remark(NO_IMAGE, Path(folder, name))


def _add_row(collector: Collector, image_id: int, size: tuple[int, int], line: str, where: str) -> None:
    try:
        index, *shares = map(float, line.split())
    except ValueError:
        raise InputError(f"{shown(line)} is not numbers with a decimal point and spaces between") from None
    count = len(collector.class_names) if collector.class_names else MAX_CLASSES
    if not (index.is_integer() and 0 <= index < count):
        raise InputError(f"its class {index:g} is not one of 0 to {count - 1}")
    if len(shares) % 2 or len(shares) < 4:
        cause = "; a score after the points must be left out" if len(shares) > 4 else ""
        raise InputError(f"its {len(shares)} numbers after the class are neither a box nor a polygon{cause}")
    if not (min(shares) >= -REACH and max(shares) <= 1 + REACH and math.isfinite(sum(shares))):
        raise InputError("its coordinates are not shares of the image, from 0 to 1")
    height, width = size
    shares[::2] = [x * width for x in shares[::2]]
    shares[1::2] = [y * height for y in shares[1::2]]
    if len(shares) > 4:
        collector.add(image_id, int(index), drawn_shape([shares]), where)
    else:
        x, y, across, down = shares
        collector.add(image_id, int(index), None, where, [x - across / 2, y - down / 2, across, down])


def _add_rows(collector: Collector, image_id: int, size: tuple[int, int], label_file: Path) -> None:
    name, seen = collector.name_of(label_file), {""}  # Ultralytics drops a repeated row too
    with collector.faults_of(label_file):
        for number, line in enumerate(read_text(label_file).splitlines() if label_file.exists() else [], 1):
            if (line := line.strip()) not in seen:
                seen.add(line)
                with collector.faults_of(where := f"{name}, line {number}"):
                    _add_row(collector, image_id, size, line, where)


def read(listing: Listing) -> CocoDataset:
    collector = Collector(listing)
    if found := find_layout(listing.path):
        collector.class_names = listed_names(found[1], found[0])
        pairs = _listed_pairs(*found, collector)
        _remark_strays(pairs, found[1], collector)
    else:
        places = (listing.folder, listing.folder / "labels", listing.folder.parent)
        lists = [*(place / name for place in places for name in NAME_LISTS), *listing.files(".txt", ".names")]
        if names := next((path for path in lists if path.name in NAME_LISTS and path.is_file()), None):
            collector.class_names = [line.strip() for line in read_text(names).strip().splitlines()]
        pairs = _bare_pairs(collector)
    for image, label_file, split in pairs:
        with collector.faults_of(f"image {collector.name_of(image)}"):
            size = image_size(image)
            _add_rows(collector, collector.add_image(image, size, label_file, split), size, label_file)
    if not (pairs or collector.problems):
        collector.problems.append(
            "no image fits its YOLO labels, which need the images' sizes; give --images"
        )
    if not collector.class_names:
        count = max((entry["class"] for entry in collector.entries), default=0) + 1
        collector.class_names = list(map(str, range(count)))
    return collector.finished()


class FormatWriter(Writer):
    needs_common_images = True

    def __init__(self, folder: Path, class_names: Sequence[str]) -> None:
        super().__init__(folder, class_names)
        self.training: list[tuple[ImageRecord, np.ndarray, list[Path]]] = []  # with its classes and files

    def _split_of(self, image: ImageRecord) -> str:
        return image.split or "train"

    def _write(self, labelled: Labelled, stem: str) -> None:
        image, lines = labelled.image, []
        for row, class_index in enumerate(labelled.classes):
            polygon = bridged(bridged_parts(labelled.shapes[row : row + 1])) / (image.width, image.height)
            lines.append(f"{class_index} {' '.join(map('{:.7g}'.format, polygon.ravel().tolist()))}\n")
        is_joined = np.diff(labelled.shapes.shape_offsets) > 1
        self.lose("objects have holes or several parts, which lines of no width now join", is_joined.sum())
        split = self._split_of(image)
        self._new_file("labels", split, f"{stem}.txt").write_text("".join(lines), encoding="utf-8")
        self._place_image(labelled, "images", split, stem)
        if split == "train":
            if labelled.open and not image.fingerprint and labelled.open().raster.is_in_memory:
                image = replace(image, fingerprint=fingerprint_of(labelled.open().raster))
            self.training.append((image, labelled.classes, self._written))

    def _hold_out(self) -> None:
        """Ultralytics cannot train without validation images."""
        images, classes, files = zip(*self.training, strict=True)
        owners = np.repeat(np.arange(len(images)), list(map(len, classes)))
        for index in np.flatnonzero(held_out(images, owners, np.concatenate(classes), USUAL_FRACTION)):
            for path in files[index]:
                (folder := path.parent.with_name("val")).mkdir(exist_ok=True)
                path.rename(folder / path.name)

    def close(self) -> None:
        if self.training and not (self.folder / "labels/val").exists():
            self._hold_out()
        splits = {split: f"images/{split}" for split in SPLITS if (self.folder / "labels" / split).exists()}
        first = next(iter(splits.values()), "images")
        layout = {"train": first, "val": first} | splits | {"names": dict(enumerate(self.class_names))}
        text = yaml.safe_dump(layout, allow_unicode=True, sort_keys=False)
        (self.folder / "data.yaml").write_text(text, encoding="utf-8")
