"""Holding out validation images."""

from pathlib import Path

import numpy as np

from eigencontour_d2.errors import InputError
from eigencontour_d2.files import write_json
from eigencontour_d2.io.formats.coco import read_coco
from eigencontour_d2.io.image_files import default_image_root, locate_images


def split_files(
    path: Path, image_root: Path | None, fraction: float, folder: Path
) -> tuple[Path, Path, Path]:
    """Write `train.json` and `val.json` into `folder`, and return them with their folder of images.

    The split depends on the file alone, so that runs can be resumed and compared.
    """
    dataset, image_root = read_coco(path), image_root or default_image_root(path)
    locate_images(dataset, image_root)
    dataset.raise_problems()
    labelled = np.unique(dataset.image_index[dataset.usable])
    if len(labelled) < 2 or fraction == 1:
        raise InputError(
            f"{path} leaves no objects to train on once some images are held out; use --val-fraction 0"
        )
    shuffle = np.random.default_rng(0).permutation
    empty = np.setdiff1d(np.arange(len(dataset.images)), labelled)
    count = np.clip(round(fraction * len(labelled)), 1, len(labelled) - 1)
    held_out = np.concatenate([shuffle(labelled)[:count], shuffle(empty)[: round(fraction * len(empty))]])
    for name, chosen in (
        ("train", np.setdiff1d(np.arange(len(dataset.images)), held_out)),
        ("val", held_out),
    ):
        write_json(folder / f"{name}.json", dataset.with_images(chosen).to_coco(as_labelled=True))
    return folder / "train.json", folder / "val.json", image_root
