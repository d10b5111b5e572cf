"""Config values that follow from the training data, so that users need not type them."""

import logging
import math
import re
from functools import reduce
from typing import Any

import numpy as np
from detectron2.config import CfgNode

from eigencontour_d2.io.dataset import CocoDataset
from eigencontour_d2.model_zoo import get_config, override
from eigencontour_d2.modeling.layout import drop_coarsest_level, has_default_levels
from eigencontour_d2.parallel import core_count
from eigencontour_d2.shapes.code import rule_named
from eigencontour_d2.shapes.fitting import contour_iou

SMALL_OBJECT_PIXELS = 16  # what a small object (the lower quartile) should measure at the network's input
USUAL_SHORT_SIDE = 320  # images are not shrunk below this, however large their objects
SHORT_SIDES = (128, 2048)
MAX_ENLARGEMENT = 1.5
SCALE_JITTER = 1.3
WINDOW_SIDES = (192, 512)
MAX_WINDOW_SHARE = 0.8  # of the short side
# Longest sides, in pixels at the network's input.
STRIDE_16_REACH = 128  # for all but the largest hundredth of the objects
COARSE_GRID_REACH = 48  # for three quarters of them; samples then lie at most a feature cell apart
COARSE_GRID = (24, 8)
COARSE_GRID_IOU = 0.93  # what its rays must keep of the outlines, so that thin or frilled ones get more
MAX_TRIAL_SHAPES = 2000
WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
RAY_GRID_KEYS = ("MODEL.CONTOURS.RAY_STEP.RAYS", "MODEL.CONTOURS.RAY_STEP.SAMPLES")
TEST_KEYS = ("INPUT.MIN_SIZE_TEST", "INPUT.MAX_SIZE_TEST", "TEST.DETECTIONS_PER_IMAGE", *RAY_GRID_KEYS)
logger = logging.getLogger(__name__)


def value_of(cfg: CfgNode, key: str) -> Any:
    return reduce(getattr, key.split("."), cfg)


def fill_unset(cfg: CfgNode, values: dict[str, Any]) -> None:
    """Set the keys that are still as shipped. What a user has changed stands."""
    shipped = [get_config(name) for name in ("default", "fast")]
    for key, value in values.items():
        if any(value_of(cfg, key) == value_of(each, key) for each in shipped):
            override(cfg, [key, value])


def _rounded(size: float) -> int:
    return 32 * max(round(size / 32), 1)


def is_sided(class_name: str) -> bool:
    """Whether a mirror image would belong to another class."""
    return any(word.lower() in ("left", "right") for word in WORD.findall(class_name))


def _suits_coarse_grid(dataset: CocoDataset, lengths: np.ndarray) -> bool:
    if np.quantile(lengths, 0.75) > COARSE_GRID_REACH:
        return False
    rays, trial = COARSE_GRID[0], np.flatnonzero(dataset.usable)[:: 1 + len(lengths) // MAX_TRIAL_SHAPES]
    radii = rule_named("default").profiles(dataset.outlines[trial], 6 * rays).radii
    coarse = [np.interp(np.arange(6 * rays) / 6, np.arange(rays), row[::6], period=rays) for row in radii]
    return bool(contour_iou(np.array(coarse), radii).mean() >= COARSE_GRID_IOU)


def derive_from_data(cfg: CfgNode, dataset: CocoDataset, choose_levels: bool = True) -> None:
    """Fill in the sizes, levels, flips and detection limit, if INPUT.FROM_DATA asks for that."""
    boxes, frames = dataset.outlines.boxes()[dataset.usable], dataset.frame_sizes()[dataset.usable]
    short_sides = frames.min(axis=1)
    cfg.INPUT.NATIVE_SIZE = int(np.median(short_sides))
    if not cfg.INPUT.FROM_DATA:
        return
    sizes = (boxes[:, 2:] - boxes[:, :2]) / short_sides[:, None]
    wanted = SMALL_OBJECT_PIXELS / np.quantile(np.sqrt(sizes.prod(axis=1)), 0.25)
    native = cfg.INPUT.NATIVE_SIZE
    short = np.clip(np.clip(wanted, min(native, USUAL_SHORT_SIDE), MAX_ENLARGEMENT * native), *SHORT_SIDES)
    short = _rounded(cfg.INPUT.SIZE_FACTOR * short)
    test_size = _rounded(cfg.INPUT.TEST_SIZE_FACTOR * short)
    fill_unset(cfg, {"INPUT.MIN_SIZE_TEST": test_size})
    if test_size != cfg.INPUT.MIN_SIZE_TEST:  # training centres on a size that the user has set
        short = cfg.INPUT.MIN_SIZE_TEST or native
    long = _rounded(short * max(np.quantile(frames.max(axis=1) / short_sides, 0.9), 1.5))
    # Room for nearly all objects, with some of their surroundings.
    window = min(
        np.clip(1.5 * short * np.quantile(sizes.max(axis=1), 0.95), *WINDOW_SIDES), MAX_WINDOW_SHARE * short
    )
    busiest = np.bincount(dataset.image_index[dataset.usable]).max()
    values = {
        "INPUT.MAX_SIZE_TEST": long,
        "INPUT.MIN_SIZE_TRAIN": (round(short / SCALE_JITTER), round(short * SCALE_JITTER)),
        "INPUT.MAX_SIZE_TRAIN": round(long * SCALE_JITTER),
        "INPUT.WINDOW": _rounded(window),
        "INPUT.RANDOM_FLIP": "none" if any(map(is_sided, dataset.class_names)) else "horizontal",
        "SOLVER.WARMUP_ITERS": max(min(cfg.SOLVER.WARMUP_ITERS, cfg.SOLVER.MAX_ITER // 10), 1),
        "TEST.DETECTIONS_PER_IMAGE": max(100, math.ceil(1.5 * busiest)),
    }
    if cfg.MODEL.DEVICE == "cpu" and core_count() <= 4:  # workers would only take cores from the network
        values["DATALOADER.NUM_WORKERS"] = 0
    lengths = short * sizes.max(axis=1)
    if _suits_coarse_grid(dataset, lengths):
        values.update(zip(RAY_GRID_KEYS, COARSE_GRID, strict=True))
    may_drop_level = choose_levels and has_default_levels(cfg) and not cfg.MODEL.TIMM.MAX_STRIDE
    if may_drop_level and np.quantile(lengths, 0.99) <= STRIDE_16_REACH:
        drop_coarsest_level(cfg)
    fill_unset(cfg, values)
    cfg.INPUT.FROM_DATA = False
    logger.info(
        "images are scaled to a short side of %d, and trained on in windows of %d", short, cfg.INPUT.WINDOW
    )
