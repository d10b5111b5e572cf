"""Labelled images laid out as one subfolder a class."""

import logging
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from eigencontour_d2.errors import InputError
from eigencontour_d2.files import PathLike
from eigencontour_d2.io.finding import find_images

logger = logging.getLogger(__name__)


class ClassFolders(NamedTuple):
    class_names: list[str]  # sorted
    paths: list[Path]
    labels: np.ndarray  # an index into `class_names` for each path


def read_class_folders(folder: PathLike) -> ClassFolders:
    """List the images below each subfolder. Hidden files and folders, and other files, are passed over."""
    root = Path(folder)
    if not root.is_dir():
        raise InputError(f"{folder} is not a folder; name one that has a subfolder of images for each class")
    names: list[str] = []
    paths: list[Path] = []
    labels: list[int] = []
    for subfolder in sorted(root.iterdir()):
        if subfolder.name.startswith(".") or not subfolder.is_dir():
            continue
        images = find_images([subfolder])
        if not images:
            logger.warning("%s has no images and is passed over", subfolder)
            continue
        paths += images
        labels += [len(names)] * len(images)
        names.append(os.fsencode(subfolder.name).decode(errors="backslashreplace"))
    if not names:
        raise InputError(f"{folder} has no subfolder with images; put each class's images in a subfolder")
    return ClassFolders(names, paths, np.array(labels))


def draw_shots(labels: np.ndarray, shots: int | None, seed: int = 0, fold: int = 0) -> np.ndarray:
    """A mask of `shots` random images of each class, or of all that it has. None takes every image."""
    if (shots is not None and shots < 1) or seed < 0:
        raise InputError(f"shots must be 1 or more and the seed 0 or more; got {shots} and {seed}")
    random = np.random.default_rng([seed, fold])
    drawn = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        drawn[random.permutation(np.flatnonzero(labels == label))[:shots]] = True
    return drawn
