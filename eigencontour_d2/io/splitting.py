"""Holding out validation images."""

from pathlib import Path

import numpy as np

from eigencontour_d2.errors import InputError
from eigencontour_d2.files import PathLike, write_json
from eigencontour_d2.io.dataset import CocoDataset
from eigencontour_d2.io.formats.coco import read_coco
from eigencontour_d2.io.image_files import located

USUAL_FRACTION = 0.1


def split_paths(run: Path) -> tuple[Path, Path]:
    return run / "split/train.json", run / "split/val.json"


def _held_out(dataset: CocoDataset, fraction: float) -> np.ndarray:
    """Which images are for validation. That depends on the data alone, so that runs can be compared."""
    indices = np.arange(len(dataset.images))
    labelled = np.unique(dataset.image_index[dataset.usable])
    if len(labelled) < 2 or fraction == 1:
        raise InputError(f"{dataset.source} has too few objects to hold images out; use --val-fraction 0")
    shuffle = np.random.default_rng(0).permutation
    empty = np.setdiff1d(indices, labelled)
    count = np.clip(round(fraction * len(labelled)), 1, len(labelled) - 1)
    return np.isin(indices, [*shuffle(labelled)[:count], *shuffle(empty)[: round(fraction * len(empty))]])


def _parts(dataset: CocoDataset, is_held_out: np.ndarray) -> list[CocoDataset]:
    return [dataset.with_images(np.flatnonzero(chosen)) for chosen in (~is_held_out, is_held_out)]


def write_split(source: PathLike, images: PathLike, fraction: float, run: Path) -> None:
    dataset = located(read_coco(source), images)
    for path, part in zip(split_paths(run), _parts(dataset, _held_out(dataset, fraction)), strict=True):
        write_json(path, part.to_coco(as_labelled=True))


def is_split_of(source: PathLike, fraction: float | None, run: Path) -> bool:
    """Whether the run's split came from this file: at this fraction, or if that is None, at any."""
    dataset, train, val = map(read_coco, [source, *split_paths(run)])
    val_ids = {image.id for image in val.images}
    in_val = np.array([image.id in val_ids for image in dataset.images])
    digests = [
        part.digest() for part in _parts(dataset, _held_out(dataset, fraction) if fraction else in_val)
    ]
    return fraction != 0 and digests == [train.digest(), val.digest()]
