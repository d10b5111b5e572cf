"""Training records, in which a slide is many patches, so that a step's time does not depend on its size."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.config import CfgNode

from eigencontour_d2.data.catalog import dataset_dicts, get_dataset, is_own
from eigencontour_d2.inference.tiling import spans
from eigencontour_d2.io.dataset import CocoDataset
from eigencontour_d2.io.image_files import load_picture
from eigencontour_d2.io.intensity import PixelRule
from eigencontour_d2.manifest import flattened, pixel_rule

PATCH_WINDOWS = 2.5  # training windows to a patch's side
OVERLAP = 0.2  # of a patch's side
LARGE = 4  # patches' area; a smaller image stays whole
EMPTY_SHARE = 0.25  # patches with no object, for each that has some
Record = dict[str, Any]


def training_records(cfg: CfgNode, folder: Path) -> list[Record] | None:
    """None where detectron2 should load the registered records, which may hold more than outlines."""
    datasets = list(map(get_dataset, cfg.DATASETS.TRAIN))
    side = round(PATCH_WINDOWS * cfg.INPUT.WINDOW / cfg.INPUT.SCALE) if cfg.INPUT.SCALE else 0
    are_large = [
        [side and image.width * image.height > LARGE * side**2 for image in each.images] for each in datasets
    ]
    needs_more = cfg.MODEL.KEYPOINT_ON or cfg.MODEL.LOAD_PROPOSALS
    if needs_more or not (all(map(is_own, cfg.DATASETS.TRAIN)) or any(map(any, are_large))):
        return None
    records: list[Record] = []
    rule = pixel_rule(flattened(cfg))
    for dataset, is_large in zip(datasets, are_large, strict=True):
        small = dataset.with_images(np.flatnonzero(np.logical_not(is_large))) if any(is_large) else dataset
        records += dataset_dicts(small)
        for index in np.flatnonzero(is_large).tolist():
            store = folder / f"{len(records)}.npy"
            records += _patches(dataset.with_images(np.array([index])), side, rule, store)
    if cfg.DATALOADER.FILTER_EMPTY_ANNOTATIONS:
        records = [each for each in records if not all(entry["iscrowd"] for entry in each["annotations"])]
    return records


def _patches(slide: CocoDataset, side: int, rule: PixelRule, store: Path) -> Iterator[Record]:
    """The slide is converted once, into a file from which any process can read a window."""
    (image,) = slide.images
    np.save(store, load_picture(image, rule).whole())
    empty, count = [], 0
    rows, columns = (spans(length, side, round(OVERLAP * side)) for length in (image.height, image.width))
    for row, column in product(rows, columns):
        window = (column.start, row.start, column.end, row.end)
        (record,) = dataset_dicts(slide.cropped(0, window))
        record |= {"store": str(store), "window": window}
        if record["annotations"]:
            count += 1
            yield record
        else:
            empty.append(record)
    chosen = np.random.default_rng(0).permutation(len(empty))[: int(EMPTY_SHARE * count) + 1]
    yield from (empty[index] for index in chosen)
