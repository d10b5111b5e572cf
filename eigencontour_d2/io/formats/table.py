"""The formats of labels, and which of them a path holds. `data.yaml#val` names one split."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from eigencontour_d2.errors import InputError
from eigencontour_d2.files import PathLike, collector_paused
from eigencontour_d2.io.dataset import CocoDataset
from eigencontour_d2.io.finding import IMAGE_SUFFIXES
from eigencontour_d2.io.formats.coco import accepted, inspect_coco
from eigencontour_d2.io.formats.listing import SPLITS, Listing, Reading, json_format, split_named
from eigencontour_d2.io.formats.names import READ_FORMATS, WRITTEN_FORMATS

# Each has a `read` and a `FormatWriter`, as far as the format is read and written.
MODULES = {
    "coco": "coco_folders",
    "yolo": "yolo",
    "labelme": "labelme",
    "labels": "label_images",
    "semantic": "label_images",
    "geojson": "geojson",
    "imagej": "imagej",
}
BY_SUFFIX = {".yaml": "yolo", ".yml": "yolo", ".txt": "yolo", ".geojson": "geojson"}
SCORED_SPLITS = ("val", "test")
PLAIN_READING = Reading()


def _module(name: str) -> Any:
    return import_module(f"{__package__}.{MODULES[name]}")


def check_formats(names: Sequence[str], known: Sequence[str] = WRITTEN_FORMATS) -> None:
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"there is no format {unknown[0]!r}; choose from {', '.join(known)}")


def new_writer(name: str, folder: Path, class_names: Sequence[str]) -> Any:
    return _module(name).FormatWriter(folder, class_names)


def path_and_split(name: PathLike) -> tuple[Path, str]:
    path, _, split = str(name).rpartition("#")
    is_split = path and split_named([split]) and not Path(name).exists()
    return (Path(path), split_named([split])) if is_split else (Path(name), "")


def is_label_file(name: PathLike) -> bool:
    """Whether its name alone shows a data set."""
    path, split = path_and_split(name)
    return bool(split) or path.suffix.lower() in (".json", ".yaml", ".yml", ".geojson")


def _listed_splits(path: Path) -> list[str] | None:
    """None where there is no `data.yaml`."""
    from eigencontour_d2.io.formats.yolo_layout import find_layout, listed_splits

    found = find_layout(path)
    return list(listed_splits(found[1])) if found else None


def splits_of(path: Path) -> list[str]:
    """Those that a `data.yaml` lists, or that folders are named after."""
    if not (path.is_dir() or (path.is_file() and BY_SUFFIX.get(path.suffix.lower()) == "yolo")):
        return []
    if (listed := _listed_splits(path)) is not None:
        return listed
    folders = [*path.glob("*/"), *path.glob("*/*/")]
    named = {split_named(folder.relative_to(path).parts) for folder in folders if folder.is_dir()}
    return [split for split in SPLITS if split in named]


def split_ending(name: PathLike, *wanted: str) -> str:
    """`#` and the first of these splits that it has. Nothing if it names a split, or has only one."""
    path, split = path_and_split(name)
    splits = [] if split else splits_of(path)
    return next((f"#{each}" for each in wanted if each in splits and len(splits) > 1), "")


def with_split(name: PathLike, *wanted: str) -> str:
    return f"{name}{split_ending(name, *wanted)}"


def _file_format(path: Path) -> str:
    suffix = path.suffix.lower()
    return "labels" if suffix in IMAGE_SUFFIXES else BY_SUFFIX.get(suffix) or json_format(path) or "coco"


def _folder_format(listing: Listing) -> str:
    """A COCO file among other labels would have been named."""
    if _listed_splits(listing.path) is not None:
        return "yolo"
    in_json = set(map(json_format, listing.files(".json")))
    signs = {
        "yolo": _module("yolo").label_files(listing),
        "labelme": "labelme" in in_json,
        "geojson": "geojson" in in_json or listing.files(".geojson"),
    }
    names = [name for name, sign in signs.items() if sign]
    masks = _module("labels").masks_in(listing)
    # Images that lie among other labels, and apart from `--images`, are just copies.
    if masks and not ((names or "coco" in in_json) and masks == listing.files(*IMAGE_SUFFIXES)):
        names.append("labels")
    if len(names) > 1:
        raise InputError(f"{listing.source} holds labels as {' and as '.join(names)}; choose with --format")
    if names or "coco" in in_json:
        return (names or ["coco"])[0]
    advice = "If its images are label images, name the folder of the photos with --images"
    if any(path.stem.endswith("_seg") for path in listing.files(".npy")):
        advice = "Cellpose's _seg.npy files can run code, and are not read; save the masks as PNG or TIFF"
    raise InputError(f"{listing.source} holds no labels as COCO, YOLO, LabelMe, GeoJSON or masks. {advice}")


def inspect_dataset(name: PathLike, reading: Reading = PLAIN_READING) -> CocoDataset:
    """A data set in any format. Faulty entries are left out, and listed in its `problems`."""
    path, split = path_and_split(name)
    check_formats([reading.format or "coco"], READ_FORMATS)
    if not path.exists():
        raise InputError(f"{path}: No such file or directory")
    if split and split not in (splits := splits_of(path)):
        raise InputError(f"{path} has no {split} split" + (f", but {' and '.join(splits)}" if splits else ""))
    kind = reading.format if path.is_dir() else _file_format(path) if path.is_file() else "coco"
    if kind == "coco" and not path.is_dir():
        dataset = inspect_coco(path, crowds_as_objects=reading.crowds_as_objects)
    else:
        listing = Listing(path, split, reading)
        with collector_paused():
            dataset = _module(kind or _folder_format(listing)).read(listing)
    if reading.images:
        dataset.image_root = Path(reading.images).absolute()
    return dataset


def load_dataset(name: PathLike, reading: Reading = PLAIN_READING) -> CocoDataset:
    """`inspect_dataset`, raising the first problem and logging the notes."""
    return accepted(inspect_dataset(name, reading))
