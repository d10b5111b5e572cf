"""Holding out validation images, or a region of the only one."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from eigencontour_d2.errors import InputError
from eigencontour_d2.files import PathLike, read_json, replacing, write_json
from eigencontour_d2.io.dataset import CocoDataset, ImageRecord
from eigencontour_d2.io.formats.coco import read_coco
from eigencontour_d2.io.image_files import load_raster
from eigencontour_d2.io.kinship import copy_links, neighbour_links, sequence_place
from eigencontour_d2.shapes.links import linked_groups

USUAL_FRACTION = 0.1
LONG_VIDEO = 1 / 3  # of the labelled images; a longer one gives its last frames, as it cannot be spared whole
MIN_REGION_OBJECTS = 20  # in an image that is cut in two
REGION_LENGTHS = 2  # a region is at least this many objects wide
logger = logging.getLogger(__name__)


def split_paths(run: Path) -> tuple[Path, Path]:
    return run / "split/train.json", run / "split/val.json"


def _groups(images: Sequence[ImageRecord], labelled: np.ndarray, wanted: int) -> np.ndarray:
    """Each image's group. A group stays on one side."""
    copies = copy_links(images)
    photos = linked_groups(len(images), copies)
    groups = linked_groups(len(images), copies + neighbour_links(images))
    sizes = np.bincount(groups[labelled])
    for group in np.flatnonzero(sizes > max(LONG_VIDEO * len(labelled), wanted)):
        frames = sorted(labelled[groups[labelled] == group], key=lambda index: sequence_place(images[index]))
        last = frames[-max(round(wanted * len(frames) / len(labelled)), 1) :]
        groups[np.isin(photos, photos[last])] = groups.max() + 1
    return groups


def held_out(
    images: Sequence[ImageRecord], owners: np.ndarray, classes: np.ndarray, fraction: float
) -> np.ndarray:
    """Which images are for validation, from each object's image and class.

    That depends on the data alone, so that runs can be compared.
    """
    labelled = np.unique(owners)
    if len(labelled) == 0:
        return np.zeros(len(images), bool)
    wanted = min(max(round(fraction * len(labelled)), 1), len(labelled) - 1)
    groups = _groups(images, labelled, wanted)
    sizes = np.bincount(groups[labelled], minlength=groups.max() + 1)
    presence = np.unique(np.column_stack([groups[owners], classes]), axis=0)
    classes_of = np.split(presence[:, 1], np.searchsorted(presence[:, 0], np.arange(1, len(sizes))))
    trained_groups = np.bincount(presence[:, 1])  # for each class

    shuffle = np.random.default_rng(0).permutation
    shuffled = list(dict.fromkeys(groups[shuffle(labelled)].tolist()))
    chosen: list[int] = []
    room = wanted
    # A group that overshoots by more than it brings comes last, and only if there is no other.
    for group in sorted(shuffled, key=lambda group: sizes[group] * (sizes[group] >= 2 * wanted)):
        if (sizes[group] < 2 * room or not chosen) and (trained_groups[classes_of[group]] > 1).all():
            trained_groups[classes_of[group]] -= 1
            chosen.append(group)
            room -= sizes[group]
    empty = np.flatnonzero(sizes[groups] == 0)
    chosen += groups[shuffle(empty)[: round(fraction * len(empty)) if chosen else 0]].tolist()
    return np.isin(groups, chosen)


def _cuts(dataset: CocoDataset, fraction: float) -> Iterator[tuple[list[int], list[int]]]:
    """Ways to cut a data set's one image into windows for training and validation."""
    (image,) = dataset.images
    size, boxes = [image.width, image.height], dataset.outlines.boxes()[dataset.usable]
    least = REGION_LENGTHS * np.median((boxes[:, 2:] - boxes[:, :2]).max(axis=1))
    for axis in np.argsort(size)[::-1] if len(boxes) >= MIN_REGION_OBJECTS else []:
        middles = (boxes[:, axis] + boxes[:, axis + 2]) / 2
        for is_at_end in (True, False) if size[axis] > 2 * least else ():
            cut = np.quantile(middles, 1 - fraction if is_at_end else fraction)
            before, after = [0, 0, *size], [0, 0, *size]
            before[axis + 2] = after[axis] = round(np.clip(cut, least, size[axis] - least))
            yield (before, after) if is_at_end else (after, before)


def _regions(dataset: CocoDataset, fraction: float, folder: Path, wants_channels: bool) -> list[CocoDataset]:
    """The two parts of an image, each with a file of its own, so that training sees no pixel of the other."""
    import tifffile

    from eigencontour_d2.io.tiff import GDAL_NO_DATA

    classes = set(dataset.class_index[dataset.usable])
    for windows in _cuts(dataset, fraction):
        train, val = parts = [dataset.cropped(0, window) for window in windows]
        if set(train.class_index[train.usable]) != classes or not val.usable.any():
            continue
        raster = load_raster(dataset.images[0], wants_channels)
        no_data = [] if raster.no_data is None else [(GDAL_NO_DATA, "s", 0, str(raster.no_data), True)]
        for name, part, window in zip(("train", "val"), parts, windows, strict=True):
            pixels, path = raster.flattened(raster.read(window)), folder.absolute() / f"{name}-region.tif"
            part.images[0].file_name = str(path)
            layout: dict[str, Any] = {"extratags": no_data}
            layout["photometric"] = "rgb" if raster.is_colour else "minisblack"
            if (extras := pixels.shape[2] - (3 if raster.is_colour else 1)) > 0:
                layout |= {"planarconfig": "contig", "extrasamples": ["unspecified"] * extras}
            with replacing(path) as scratch:
                tifffile.imwrite(scratch, pixels.squeeze(2) if pixels.shape[2] == 1 else pixels, **layout)
        logger.info("validation is on the region %s of %s", windows[1], dataset.images[0].file_name)
        return parts
    return []


def _parts(dataset: CocoDataset, is_held_out: np.ndarray) -> list[CocoDataset]:
    return [dataset.with_images(np.flatnonzero(chosen)) for chosen in (~is_held_out, is_held_out)]


def write_split(dataset: CocoDataset, fraction: float, run: Path, wants_channels: bool = False) -> None:
    """The data set's images must have been read."""
    owners, classes = dataset.image_index[dataset.usable], dataset.class_index[dataset.usable]
    labelled, parts = np.unique(owners), []
    if fraction < 1 and (is_held_out := held_out(dataset.images, owners, classes, fraction)).any():
        parts = _parts(dataset, is_held_out)
    elif fraction < 1 and len(labelled) == 1:
        parts = _regions(dataset.with_images(labelled), fraction, run / "split", wants_channels)
    if not parts:
        cause = "has too few objects to hold some out and still train on every class"
        raise InputError(f"{dataset.source} {cause}; use --val-fraction 0")
    origin = {"info": {"split_of": dataset.digest(), "fraction": fraction}}
    for path, part in zip(split_paths(run), parts, strict=True):
        write_json(path, part.to_coco(as_labelled=True) | origin)


def is_split_of(dataset: CocoDataset, fraction: float | None, run: PathLike) -> bool:
    """Whether the run's split came from this data set: at this fraction, or if that is None, at any."""
    paths = split_paths(Path(run))
    if origin := read_json(paths[1])["info"]:
        return origin["split_of"] == dataset.digest() and fraction in (None, origin["fraction"])
    train, val = map(read_coco, paths)  # a version 1 run recorded no origin
    val_ids = {image.id for image in val.images}
    parts = _parts(dataset, np.array([image.id in val_ids for image in dataset.images]))
    is_as_large = fraction is None or abs(fraction * len(dataset.images) - len(val_ids)) <= 1
    return (
        fraction != 0 and is_as_large and [part.digest() for part in parts] == [train.digest(), val.digest()]
    )
