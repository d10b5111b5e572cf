"""Folders of label images, as StarDist and Cellpose take them, and of binary masks."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import chain, filterfalse
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from eigencontour_d2.errors import InputError
from eigencontour_d2.io.dataset import UNNAMED, Category, CocoDataset
from eigencontour_d2.io.finding import IMAGE_SUFFIXES
from eigencontour_d2.io.formats.collecting import NO_IMAGE, Collector
from eigencontour_d2.io.formats.label_pixels import read_label_image, separate_parts
from eigencontour_d2.io.formats.listing import LABEL_FOLDER, Listing, Pairing
from eigencontour_d2.io.formats.mask_files import BY_PRODUCT, MASK_ENDING, image_of, marked_masks
from eigencontour_d2.io.formats.writing import Labelled, Writer
from eigencontour_d2.limits import MAX_IMAGE_OBJECTS, MAX_IMAGE_PIXELS, MAX_MASK_CLASSES
from eigencontour_d2.parallel import map_chunks, one_opencv_thread
from eigencontour_d2.shapes.label_images import LabelMasks, paint_labels
from eigencontour_d2.shapes.outlines import Outlines
from eigencontour_d2.shapes.rle import Rle

CLASS_VALUES, CLASS_PARTS = 32, 3  # up to so many values, with so many parts each, may be classes
SPECK_AREA, TRIED_FILES = 16, 20
WHITES = ([2**8 - 1], [2**16 - 1])
TILE = 1024


class Objects(NamedTuple):
    """One file's."""

    size: tuple[int, ...]
    ids: np.ndarray  # negative for regions to ignore
    rles: list[Rle]
    itemsize: int = 1
    are_own_ids: bool = False  # and not the values that they are parts of


def masks_in(listing: Listing) -> list[Path]:
    """Where the images lie apart, or the folder is named for masks, all its pictures are masks."""
    paths = listing.files(*IMAGE_SUFFIXES)
    is_apart = not listing.image_root.is_relative_to(listing.folder)
    is_named = bool(paths and LABEL_FOLDER.fullmatch(paths[0].parent.name))
    is_all_masks = (
        is_apart or is_named or listing.path.is_file() or listing.reading.format in ("labels", "semantic")
    )
    return marked_masks(paths) or paths * is_all_masks


def _masks_and_images(listing: Listing) -> tuple[list[Path], list[Path]]:
    masks = masks_in(listing)
    are_masks = {*masks, *(marked_masks(listing.images) if listing.image_root != listing.path else [])}
    others = (path for path in listing.images if path not in are_masks)
    return masks, [path for path in others if not BY_PRODUCT.search(path.stem)]


def _by_image(
    masks: list[Path], images: list[Path], collector: Collector
) -> dict[tuple[Path, Path], list[Path]]:
    """The mask files of each image and label file. That is a folder if each mask is one object's."""
    groups, pairing = defaultdict(list), Pairing(images)
    for mask in masks:
        with collector.faults_of(mask):
            image, is_one_object = image_of(mask, pairing)
            if not images:  # the masks can still be scored against, or converted
                folders = mask.parent.relative_to(collector.listing.folder).parts
                name = Path(
                    *filterfalse(LABEL_FOLDER.fullmatch, folders),
                    MASK_ENDING.sub("", mask.stem) + mask.suffix,
                )
                image = collector.listing.image_root / name
            if image:
                groups[image, mask.parent if is_one_object else mask].append(mask)
            else:
                collector.remark(NO_IMAGE, mask)
    paired = {image for image, _ in groups}
    collector.remark_unlabelled(image for image in images if image not in paired)
    return groups


def _as_ids(columns: np.ndarray, masks: LabelMasks) -> tuple[np.ndarray, list[Rle]]:
    return masks.ids, masks.rles


def _as_parts(columns: np.ndarray, masks: LabelMasks) -> tuple[np.ndarray, list[Rle]]:
    """Each connected part of each value, under that value."""
    parts = [separate_parts(columns == value).rles for value in masks.ids]
    return np.repeat(masks.ids, list(map(len, parts))), [rle for rles in parts for rle in rles]


def _read_all(paths: list[Path], objects_of: Callable[..., Any]) -> dict[Path, Objects | Exception]:
    def read_one(path: Path) -> Objects | Exception:
        try:
            columns, masks = read_label_image(path)
            if len(masks.ids) > (MAX_MASK_CLASSES if objects_of is _as_parts else MAX_IMAGE_OBJECTS):
                raise InputError(f"its {len(masks.ids):,} values are past the limit; is it a label image?")
            ids, rles = objects_of(columns, masks)
            return Objects(columns.shape[::-1], ids, rles, columns.itemsize, objects_of is _as_ids)
        except (InputError, OSError) as error:
            return error

    chunks = map_chunks(lambda chunk: list(map(read_one, paths[chunk])), len(paths), size=32)
    return dict(zip(paths, (each for chunk in chunks for each in chunk), strict=True))


def _seem_classes(files: dict[Path, Objects]) -> bool:
    """Whether a few values each cover many separate things, as in semantic masks."""
    if max(len(objects.ids) for objects in files.values()) > CLASS_VALUES:
        return False
    counts = []
    for columns, masks in map(read_label_image, list(files)[:: len(files) // TRIED_FILES + 1]):
        counts += [(separate_parts(columns == value).areas >= SPECK_AREA).sum() for value in masks.ids]
    return bool(counts and np.mean(counts) >= CLASS_PARTS)


def _settled(paths: list[Path], collector: Collector) -> dict[Path, Objects | Exception]:
    """Each file's objects, by the kind of mask that it is."""
    given = collector.listing.reading.format
    if given == "semantic":
        return _read_all(paths, _as_parts)
    files = _read_all(paths, _as_ids)
    sound = {path: each for path, each in files.items() if isinstance(each, Objects) and len(each.ids)}
    # Any other single value is an id, as 16 bits or the other files show.
    are_all_single = all(len(each.ids) == each.itemsize == 1 for each in sound.values())
    binary = [path for path, each in sound.items() if are_all_single or each.ids.tolist() in WHITES]
    for path in binary:
        collector.remark("masks are binary, so each connected part is an object", path)
        del sound[path]
    if sound and not given and _seem_classes(sound):
        collector.problems.append(
            "each value of its masks covers many separate parts. If the values are classes, give "
            "--format semantic; if they are objects, give --format labels"
        )
    return files | _read_all(binary, _as_parts)


def _one_object(path: Path, objects: Objects | Exception) -> Objects:
    if isinstance(objects, Exception):
        raise objects
    if len(objects.ids) > 1:
        raise InputError(f"{path} has several values, but lies in a folder of one mask an object")
    return objects


def _joined(paths: list[Path], files: dict[Path, Objects | Exception]) -> Objects:
    parts = [_one_object(path, files[path]) for path in paths]
    if len({part.size for part in parts}) > 1:
        raise InputError("its masks differ in size")
    rles = [rle for part in parts for rle in part.rles]
    return Objects(parts[0].size, np.arange(len(rles)) + 1, rles)


@one_opencv_thread()
def read(listing: Listing) -> CocoDataset:
    collector = Collector(listing)
    masks, images = _masks_and_images(listing)
    groups = _by_image(masks, images, collector)
    whole = [file for (_, file), members in groups.items() if members == [file]]
    files = _settled(whole, collector)
    files |= _read_all([mask for mask in chain(*groups.values()) if mask not in files], _as_ids)
    found = []
    for (image, file), members in groups.items():
        with collector.faults_of(file):
            objects = files[file] if members == [file] else _joined(members, files)
            if isinstance(objects, Exception):
                raise objects
            collector.add_image(image, objects.size, file, listing.split_of(members[0]))
            found.append(objects)
    dataset = replace(collector.finished(), has_only_masks=not images)
    for record, objects in zip(dataset.images, found, strict=True):
        record.numbers = objects.ids if objects.are_own_ids else None
    return _with_objects(dataset, found, listing.reading.format == "semantic")


def _with_objects(dataset: CocoDataset, found: list[Objects], has_classes: bool) -> CocoDataset:
    """The masks are sound by the way they are made, and checking each would take longer than reading it."""
    ids = np.concatenate([np.zeros(0, np.int64), *(objects.ids for objects in found)])
    values = np.unique(ids[ids > 0]).tolist() if has_classes else []
    offsets = np.zeros(len(ids) + 1, np.int64)
    return replace(
        dataset,
        categories=[Category(value, str(value)) for value in values] or [Category(1, UNNAMED)],
        annotation_ids=list(range(1, len(ids) + 1)),
        image_index=np.repeat(np.arange(len(found)), [len(objects.ids) for objects in found]),
        class_index=np.searchsorted(values, ids),
        crowd=ids < 0,
        has_mask=np.ones(len(ids), bool),
        polygons=Outlines(np.zeros((0, 2)), offsets[:1], np.zeros(0, bool), offsets),
        rles=dict(enumerate(rle for objects in found for rle in objects.rles)),
    )


class FormatWriter(Writer):
    has_vertices = False

    def _write(self, labelled: Labelled, stem: str) -> None:
        import tifffile

        image, boxes = labelled.image, labelled.shapes.boxes()
        # The smaller lies on top, so that an object inside another is not lost.
        labelled = labelled.only(np.argsort(-(boxes[:, 2:] - boxes[:, :2]).prod(axis=1), kind="stable"))
        dtype = np.dtype(np.uint16 if labelled.numbers.max(initial=0) < 2**16 else np.uint32)
        areas, shown = np.zeros((2, len(labelled)), np.int64)
        rows = np.argsort(labelled.numbers)

        def painted(x: int, y: int, width: int = TILE, height: int = TILE) -> np.ndarray:
            labels = np.zeros((height, width), dtype)
            window = (x, y, x + width, y + height)
            areas[:] += paint_labels(labelled.shapes, labelled.numbers, window, labels)
            ids, counts = np.unique(labels[labels > 0], return_counts=True)
            shown[rows[np.searchsorted(labelled.numbers, ids, sorter=rows)]] += counts
            return labels

        write = partial(
            tifffile.imwrite, self._new_file(image.split, "masks", f"{stem}.tif"), compression="zlib"
        )
        if image.width * image.height <= MAX_IMAGE_PIXELS:  # ImageJ's own reader takes no tiles
            write(painted(0, 0, image.width, image.height))
        else:
            tiles = (painted(x, y) for y in range(0, image.height, TILE) for x in range(0, image.width, TILE))
            write(tiles, shape=(image.height, image.width), dtype=dtype, tile=(TILE, TILE), bigtiff=True)
        self.lose(
            "objects lose pixels where a smaller one overlaps them", ((shown < areas) & (shown > 0)).sum()
        )
        self.lose("objects are hidden or hold no pixel, and are left out", (shown == 0).sum())
        self.lose("objects lose their class", len(labelled) * (len(self.class_names) > 1))
        self._place_image(labelled, image.split, "images", stem)
