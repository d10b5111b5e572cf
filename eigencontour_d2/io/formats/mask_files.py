"""Which image files are masks, and of which images: by the names that StarDist, Cellpose and others use."""

import re
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from eigencontour_d2.errors import InputError
from eigencontour_d2.io.formats.listing import LABEL_FOLDER, Pairing

MASK_ENDING = re.compile(r"[-_.](cp_)?(masks?|labels?|gt|seg)$", re.IGNORECASE)
IMAGE_ENDINGS = ("", "_img", "_image")
LOSSLESS_SUFFIXES = (".png", ".tif", ".tiff", ".bmp", ".gif")
BY_PRODUCT = re.compile(r"_(flows|cp_output|outlines)$")  # Cellpose leaves these beside the images


def marked_masks(paths: list[Path]) -> list[Path]:
    """Those that their name or a folder marks as masks. The folders that all of them lie in say nothing."""
    parents = [path.parts[:-1] for path in paths]
    folders = list(set(parents))
    levels = map(set, zip(*folders, strict=False))
    depth = len(list(takewhile(lambda names: len(names) == 1, levels)))
    marked = {folder for folder in folders if any(map(LABEL_FOLDER.fullmatch, folder[depth:]))}
    pairs = zip(paths, parents, strict=True)
    return [path for path, parent in pairs if parent in marked or MASK_ENDING.search(path.stem)]


def _has_nameless_siblings(mask: Path, pairing: Pairing) -> bool:
    """Whether its folder holds masks of other names, and none of those is an image's."""
    stems = {MASK_ENDING.sub("", path.stem) for path in mask.parent.glob(f"[!.]*{mask.suffix}")}
    others = sorted(stems - {MASK_ENDING.sub("", mask.stem)})
    return bool(others) and not pairing.image_for(mask, *others)


def image_of(mask: Path, pairing: Pairing) -> tuple[Path | None, bool]:
    """Its image, and whether it is one object's mask, in a folder with that image's name."""
    above, folder, _ = ("", *mask.parts)[-3:]
    stem, is_in_masks = MASK_ENDING.sub("", mask.stem), LABEL_FOLDER.fullmatch(folder)
    by_name = pairing.image_for(mask, mask.stem, *(stem + ending for ending in IMAGE_ENDINGS))
    by_folder = pairing.image_for(mask, above if is_in_masks else folder)
    if not by_folder:
        return by_name, False
    # A folder of label images may happen to have the name of one of their images.
    is_flat = (
        by_name and by_name.parent == by_folder.parent and (is_in_masks or by_name.parent == mask.parent)
    )
    if is_flat and (by_name != by_folder or not _has_nameless_siblings(mask, pairing)):
        return by_name, False
    return by_folder, True


def paired_masks(paths: list[Path]) -> set[Path]:
    """Those files that are masks of others among them. A JPEG is likelier a photo, as of a face mask."""
    masks = {path for path in marked_masks(paths) if path.suffix.lower() in LOSSLESS_SUFFIXES}
    found = set()
    pairing = Pairing(path for path in paths if masks and path not in masks)
    for mask in masks:
        with suppress(InputError):  # it could be of several
            if image_of(mask, pairing)[0]:
                found.add(mask)
    return found
