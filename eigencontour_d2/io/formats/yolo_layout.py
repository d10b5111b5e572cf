"""Ultralytics' `data.yaml`, which lists a data set's classes and splits."""

import os
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

import yaml

from eigencontour_d2.errors import InputError
from eigencontour_d2.files import read_text
from eigencontour_d2.io.fields import id_key
from eigencontour_d2.io.formats.listing import SPLITS
from eigencontour_d2.limits import MAX_CLASSES

YAML_SUFFIXES = (".yaml", ".yml")
Layout = dict[str, Any]


def _layout_in(path: Path) -> Layout | None:
    try:
        # With every value as text, so that a class called `no` or `007` keeps its name.
        content = yaml.load(read_text(path), getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    is_layout = isinstance(content, dict) and content.keys() & {"names", "nc"}
    return {"val": content.get("valid") or content.get("validation"), **content} if is_layout else None


def find_layout(path: Path) -> tuple[Path, Layout] | None:
    """The `data.yaml` that is named, or the one in a folder."""
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    files = [file for file in files if file.suffix.lower() in YAML_SUFFIXES and file.name[0] != "."]
    found = [(file, layout) for file in files if (layout := _layout_in(file))]
    if len(found) > 1:
        raise InputError(f"{path} holds both {found[0][0].name} and {found[1][0].name}; name one of them")
    if not found and path.suffix.lower() in YAML_SUFFIXES:
        raise InputError(f"{path} is not a YOLO data set: it lists no `names`")
    return found[0] if found else None


def listed_splits(layout: Layout) -> dict[str, list[str]]:
    """Each split's folders and lists of images. One that repeats the training images is none."""
    splits: dict[str, list[str]] = {}
    for split in SPLITS:
        listed = layout[split] if isinstance(layout.get(split), list) else [layout.get(split)]
        entries = [entry for entry in listed if isinstance(entry, str) and entry not in ("", "null", "~")]
        if entries and entries not in splits.values():
            splits[split] = entries
    return splits


def listed_names(layout: Layout, file: Path) -> list[str]:
    names = layout.get("names")
    if "kpt_shape" in layout:
        raise InputError(f"{file} describes keypoints, and not outlines")
    if isinstance(names, list):
        names = dict(enumerate(names))
    elif not names:
        count = id_key(layout.get("nc"))
        names = {count - 1: str(count - 1)} if isinstance(count, int) else None
    if isinstance(names, dict) and all(isinstance(name, str) for name in names.values()):
        by_index: dict[Any, str] = {id_key(key): name for key, name in names.items()}
        if by_index and all(isinstance(key, int) and 0 <= key < MAX_CLASSES for key in by_index):
            return [by_index.get(index, str(index)) for index in range(max(by_index) + 1)]
    raise InputError(
        f"{file}: `names` must be a list of up to {MAX_CLASSES:,} names, or a map from 0, 1, ..."
    )


def nearest_path(entry: str, folders: Sequence[Path]) -> Path | None:
    """The path as it stands, or else its longest end that exists: Roboflow's start with `../` in error."""
    parts = PureWindowsPath(entry).parts
    ends = [Path(entry.replace("\\", "/")), *(Path(*parts[start:]) for start in range(1, len(parts)))]
    paths = (Path(os.path.normpath(folder / end)) for end in ends for folder in folders)
    return next(filter(Path.exists, paths), None)
