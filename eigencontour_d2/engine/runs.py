"""Settling what a run is, before any long work: a new one by its plan, a resumed one by its checkpoint."""

import json
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.engine import DefaultTrainer
from detectron2.utils import comm

from eigencontour_d2.data.catalog import get_dataset, note_reader, reading_of, register_paths, with_splits
from eigencontour_d2.data.training_shapes import TrainingShapes
from eigencontour_d2.engine.checkpoints import FINAL, Checkpoint, last_checkpoint, read_checkpoint
from eigencontour_d2.engine.plan import Statistics, plan
from eigencontour_d2.engine.settings import MASK_HEAD, NETWORK_KEYS, Config
from eigencontour_d2.errors import InputError
from eigencontour_d2.files import PathLike
from eigencontour_d2.io.dataset import CocoDataset, ImageRecord
from eigencontour_d2.io.formats.coco import read_coco
from eigencontour_d2.io.formats.table import SCORED_SPLITS
from eigencontour_d2.io.image_files import load_raster, pages_note
from eigencontour_d2.io.intensity import PixelRule, checked_channels
from eigencontour_d2.io.kinship import sharing_note
from eigencontour_d2.io.own_files import PAGE_OPENING, REPORT, refuse_foreign
from eigencontour_d2.io.rasters import Raster
from eigencontour_d2.manifest import Manifest, Settings, flattened
from eigencontour_d2.parallel import core_count, thread_map

# What a checkpoint's weights and its optimizer's state are for. All other keys may change on resuming.
FIXED_KEYS = ("MODEL.", "INPUT.", "SOLVER.ADAMW.")
BEFORE_MUON = {"SOLVER.ADAMW.MUON_FACTOR": 0.0, "MODEL.TIMM.FREEZE_NORMS": False}  # early runs lack the keys
FEW_CORES = 4  # with so few, data-loading workers would only take cores from the network
SAMPLED_IMAGES = 32  # for the intensity rule
START_AFRESH = "To train with it, choose a new output folder, and give this run as the starting weights"
logger = logging.getLogger(__name__)


class Run(NamedTuple):
    cfg: Config  # final, and frozen
    manifest: Manifest
    start: Checkpoint | None  # the first weights
    request: dict[str, Any]  # what was `typed` and `filed`, and the `data`: what resuming compares with


def refuse_used_folder(folder: PathLike) -> None:
    if (Path(folder) / FINAL).exists():
        raise InputError(f"{folder} holds a finished run; choose another output folder, or delete this one")
    if last_checkpoint(folder):
        raise InputError(f"{folder} holds an unfinished run; go on with --resume, or choose another folder")
    refuse_foreign(Path(folder, REPORT), PAGE_OPENING)


def checkpoint_to_resume(folder: PathLike) -> Checkpoint:
    if not (last := last_checkpoint(folder)):
        raise InputError(f"{folder} holds no checkpoint to resume from; start the run without --resume")
    refuse_foreign(Path(folder, REPORT), PAGE_OPENING)
    checkpoint = read_checkpoint(last)
    if "scaler" not in checkpoint.content.get("trainer", {}):
        raise InputError(f"{last} is from another trainer. {START_AFRESH}")
    return checkpoint


def new_run(cfg: CfgNode) -> Run:
    refuse_used_folder(cfg.OUTPUT_DIR)
    cfg = Config.thawed(cfg)
    request = _request(cfg) | {"data": _checked_data(cfg)}
    start = read_checkpoint(cfg.MODEL.WEIGHTS) if cfg.MODEL.WEIGHTS else None
    largest = max(map(get_dataset, cfg.DATASETS.TRAIN), key=len)
    statistics = Statistics.of(largest, _pixel_rule(cfg, largest))
    if cfg.INPUT.FROM_DATA and cfg.MODEL.DEVICE == "cpu" and core_count() <= FEW_CORES:
        cfg.fill({"DATALOADER.NUM_WORKERS": 0})
    cfg = plan(cfg, statistics, start.manifest(cfg) if start and start.categories else None)
    if cfg.INPUT.SCALE:
        logger.info("objects keep their size in pixels, so every image is scaled by %g", cfg.INPUT.SCALE)
    else:
        logger.info("the model predicts at a short side of %d pixels", cfg.INPUT.MIN_SIZE_TEST)
    return _run(cfg, statistics.native_size, start, request)


def _pixel_rule(cfg: Config, dataset: CocoDataset) -> PixelRule:
    """Learned from a sample of the images. Every image of the run must then have the channels for it."""
    channels = () if cfg.is_open("INPUT.CHANNELS") else checked_channels(cfg.INPUT.CHANNELS)

    def sampled(image: ImageRecord) -> Raster:
        raster = load_raster(image, bool(channels))
        sample = Raster.of(raster.sample.copy())
        return replace(raster, read=sample.read, height=sample.height, width=sample.width)

    labelled = np.unique(dataset.image_index[dataset.usable])
    chosen = labelled[np.unique(np.linspace(0, len(labelled) - 1, SAMPLED_IMAGES).astype(int))]
    rule = PixelRule.learned(list(thread_map(sampled, (dataset.images[index] for index in chosen))), channels)
    for each in map(get_dataset, [*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST]):
        doubtful = [image for image in each.images if image.fingerprint and not image.is_plain(channels)]
        list(thread_map(lambda image: rule.conversion(sampled(image)), doubtful))
        for note in pages_note(each):
            logger.warning("%s: %s", each.source, note)
    return rule


def resumed_run(cfg: CfgNode) -> Run:
    """The run in OUTPUT_DIR, with its own config and data. `cfg` may change only what is not fixed."""
    checkpoint, cfg = checkpoint_to_resume(cfg.OUTPUT_DIR), Config.thawed(cfg)
    own, now = checkpoint.settings, _request(cfg)
    before = json.loads(checkpoint.content.get("request", "null")) or _version_1_request(own, now)
    changes = _changes(now, before, own)
    if fixed := [key for key in changes if key.startswith(FIXED_KEYS) and key != "MODEL.DEVICE"]:
        key = min(fixed, key=lambda key: key not in NETWORK_KEYS)
        raise InputError(f"the run has {key} {own[key]!r}, and not {changes[key]!r}. {START_AFRESH}")
    manifest = checkpoint.manifest()
    device = {} if torch.cuda.is_available() else {"MODEL.DEVICE": "cpu"}
    cfg.put(BEFORE_MUON | own | manifest.settings | device | changes | {"OUTPUT_DIR": cfg.OUTPUT_DIR})
    cfg.origins.standing.update(flattened(cfg))
    data = _checked_data(cfg)
    if (
        data != (before["data"] or data)
        or get_dataset(cfg.DATASETS.TRAIN[0]).class_names != manifest.class_names
    ):
        sets = " and ".join([*own["DATASETS.TRAIN"], *own["DATASETS.TEST"]])
        raise InputError(f"this is not the data that the run was started on, {sets}. {START_AFRESH}")
    request = {origin: before[origin] | now[origin] for origin in now} | {"data": data}
    run = _run(cfg, manifest.native_size, checkpoint, request)
    return run._replace(manifest=replace(run.manifest, threshold=manifest.threshold))


def _request(cfg: Config) -> dict[str, Settings]:
    """As it will come back from JSON, which has no tuples."""
    typed = {key: value for key, value in flattened(cfg).items() if key in cfg.origins.typed}
    return json.loads(json.dumps({"typed": typed, "filed": cfg.origins.filed}))


def _changes(now: dict[str, Settings], before: dict[str, Settings], own: Settings) -> Settings:
    """The values that are neither the run's own, nor what the same origin gave when it was started."""
    changes = {}
    for key, value in (now["filed"] | now["typed"]).items():
        earlier = before["typed" if key in now["typed"] else "filed"]
        if key in own and value not in (own[key], earlier.get(key, own[key])):
            changes[key] = value
    return changes


def _version_1_request(own: Settings, now: dict[str, Settings]) -> dict[str, Any]:
    """Such a checkpoint records none. A file then counts as the run's if it names the same network."""
    filed = {key: value for key, value in now["filed"].items() if key not in (*NETWORK_KEYS, MASK_HEAD)}
    paths = [Path(name) for name in (*own["DATASETS.TRAIN"], *own["DATASETS.TEST"])]
    data = [read_coco(path).digest() for path in paths] if all(map(Path.is_file, paths)) else None
    return {"typed": {}, "filed": filed, "data": data}


def _checked_data(cfg: Config) -> list[str]:
    """Read and check all the data, and give each data set's digest."""
    cfg.put({"DATASETS.TRAIN": with_splits(cfg.DATASETS.TRAIN, "train")})
    cfg.put({"DATASETS.TEST": with_splits(cfg.DATASETS.TEST, *SCORED_SPLITS)})
    names = [*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST]
    register_paths(names, reading_of(cfg.DATASETS))
    class_names = [name for _, name in TrainingShapes(cfg.DATASETS.TRAIN).categories()]
    for name in cfg.DATASETS.TEST:
        get_dataset(name).category_ids_of(class_names)
        for train in cfg.DATASETS.TRAIN:
            for note in sharing_note(get_dataset(train), get_dataset(name)):
                logger.warning("%s: %s", name, note)
    return [get_dataset(name).digest() for name in names]


def _run(cfg: Config, native_size: int, start: Checkpoint | None, request: dict[str, Any]) -> Run:
    solver = cfg.SOLVER
    is_split_evenly = solver.IMS_PER_BATCH % comm.get_world_size() == 0
    if min(solver.MAX_ITER, solver.IMS_PER_BATCH) < 1 or solver.MINUTES < 0 or not is_split_evenly:
        raise InputError("SOLVER.MAX_ITER, MINUTES and IMS_PER_BATCH must be positive, and batches divisible")
    cfg.freeze()
    cfg = DefaultTrainer.auto_scale_workers(cfg, comm.get_world_size())
    note_reader(cfg)
    categories = get_dataset(cfg.DATASETS.TRAIN[0]).categories
    return Run(cfg, Manifest.of(flattened(cfg), categories, native_size), start, request)
