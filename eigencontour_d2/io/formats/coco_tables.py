"""The `images` and `categories` lists of a COCO file."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from eigencontour_d2.io.dataset import ABSENT, PARTLY_LABELLED, Category, ImageRecord
from eigencontour_d2.io.fields import Id, id_key, id_order, number, shown
from eigencontour_d2.limits import MAX_IMAGE_PIXELS

BACKGROUND_NAMES = frozenset(["background", "_background_", "__background__"])


def look_up(ids: Iterable[Any], known: Sequence[Id | None]) -> np.ndarray:
    """The index of each id among `known`, or -1."""
    places = {id_key(value): index for index, value in enumerate(known)}
    return np.array(
        [places.get(value if type(value) is int else id_key(value), -1) for value in ids], np.int64
    )


def _unique_entries(
    entries: list[Any], table: str, name_key: str, problems: list[str]
) -> list[dict[str, Any]]:
    """Entries in the order of their ids. One that is listed many times counts once."""
    found: dict[Id, dict[str, Any]] = {}
    for position, entry in enumerate(entries):
        key = id_key(entry.get("id")) if isinstance(entry, dict) else None
        if key is None:
            problems.append(f"{table}[{position}] has no `id`")
        elif (first := found.setdefault(key, entry)).get(name_key) != entry.get(name_key):
            problems.append(
                f"{table}[{position}]: id {shown(entry['id'])} is given to both "
                f"{shown(first.get(name_key))} and {shown(entry.get(name_key))}"
            )
    return [found[key] for key in sorted(found, key=id_order)]


def _own_id(value: Any) -> Id:
    return value if isinstance(value, int | str) else id_key(value) or 0


def read_images(entries: list[Any], problems: list[str]) -> list[ImageRecord]:
    images = []
    for entry in _unique_entries(entries, "images", "file_name", problems):
        # LVIS has only the address.
        name = entry.get("file_name") or "/".join(str(entry.get("coco_url") or "").split("/")[-2:])
        image = ImageRecord(_own_id(entry["id"]), str(name))
        image.checked_for = {
            key: entry[key] for key in (ABSENT, PARTLY_LABELLED) if type(entry.get(key)) is list
        }
        width, height = (number(entry.get(side) or 0) for side in ("width", "height"))
        if width is None or height is None or min(width, height) < 0:
            size = f"{shown(entry.get('width'))} x {shown(entry.get('height'))}"
            problems.append(f"image {shown(image.id)}: its size {size} is not two positive numbers")
        elif width * height > MAX_IMAGE_PIXELS:
            problems.append(f"image {shown(image.id)} has more than the limit of {MAX_IMAGE_PIXELS:,} pixels")
        elif min(width, height) >= 1:
            image.width, image.height = round(width), round(height)
        images.append(image)
    return images


def read_categories(
    entries: list[Any], used_ids: Iterable[Any], problems: list[str]
) -> tuple[list[Category], list[Id]]:
    """The classes, with distinct names, and the ids of the placeholders that tools list beside them."""
    entries = _unique_entries(entries, "categories", "name", problems)
    names = [unicodedata.normalize("NFC", str(entry.get("name", entry["id"]))) for entry in entries]
    names = [name.encode(errors="replace").decode() for name in names]  # JSON can hold lone surrogates
    used = np.isin(np.arange(len(entries)), look_up(used_ids, [entry["id"] for entry in entries]))
    used_names = {name for name, is_used in zip(names, used, strict=True) if is_used}
    parents = {str(entry.get("supercategory")) for entry in entries}
    classes, placeholders = [], []
    for entry, name, is_used in zip(entries, names, used, strict=True):
        is_roboflow_root = entry.get("supercategory") == "none" and name in parents
        if not is_used and (is_roboflow_root or name in used_names or name.lower() in BACKGROUND_NAMES):
            placeholders.append(_own_id(entry["id"]))
        else:
            classes.append(Category(_own_id(entry["id"]), name))
    repeats = Counter(category.name for category in classes)
    return [
        Category(id_, f"{name} ({id_})" if repeats[name] > 1 else name) for id_, name in classes
    ], placeholders
