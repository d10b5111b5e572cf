"""The arguments of `train`, as config values."""

from dataclasses import replace
from pathlib import Path

from detectron2.config import CfgNode

from eigencontour_d2.data.catalog import reading_of
from eigencontour_d2.engine.models import builds
from eigencontour_d2.engine.runs import START_AFRESH, checkpoint_to_resume, refuse_used_folder
from eigencontour_d2.engine.settings import Config
from eigencontour_d2.errors import InputError
from eigencontour_d2.files import PathLike
from eigencontour_d2.io.formats.table import SCORED_SPLITS, load_dataset, split_ending, with_split
from eigencontour_d2.io.image_files import image_root_of, located
from eigencontour_d2.io.splitting import USUAL_FRACTION, is_split_of, split_paths, write_split
from eigencontour_d2.manifest import Settings, flattened
from eigencontour_d2.modeling.grouping import ContourGroupingClassifier

Given = PathLike | None


def set_arguments(cfg: Config, arguments: Settings) -> None:
    """They overrule a config file, but not a key that was typed too. None stands for no argument."""
    own = flattened(cfg)
    for key, value in arguments.items():
        if value is not None and key in cfg.origins.typed and own[key] != value:
            raise InputError(f"{key} is given twice: as {own[key]!r}, and by an argument as {value!r}")
    cfg.override({key: repr(value) for key, value in arguments.items() if value is not None})


def set_data(
    cfg: Config, data: Given, val: Given, images: Given, fraction: float | None, resume: bool
) -> None:
    """A new run gets its split written here. A resumed one keeps its own."""
    folder = Path(cfg.OUTPUT_DIR)
    own_val = f"{data}#val" if data and split_ending(data, "val") else None
    data, val = data and with_split(data, "train"), val and with_split(val, *SCORED_SPLITS)
    if builds(cfg, ContourGroupingClassifier):
        raise InputError("that is a classifier's config; use `eigencontour grouping learn` or train_net.py")
    if fraction is not None and (val or not data or not 0 <= fraction <= 1):
        raise InputError("a fraction to hold out, from 0 to 1, takes a training file and no validation file")
    if resume:
        own = checkpoint_to_resume(folder).settings
        keys = {key: own.get(f"DATASETS.{key}", value) for key, value in cfg.DATASETS.items()}
        reading = replace(reading_of(CfgNode(keys)), images=images)
        was_split = own["DATASETS.TRAIN"] == [str(split_paths(Path(own["OUTPUT_DIR"]))[0])]
        is_other_data = was_split and data and not is_split_of(load_dataset(data, reading), fraction, folder)
        if is_other_data or (val if was_split else fraction):
            raise InputError(f"this is not the data and the split that {folder} started on. {START_AFRESH}")
        data, val = split_paths(folder) if was_split else (data, val)
    elif data:
        refuse_used_folder(folder)
        if cfg.DATASETS.TRAIN:  # the config file's data sets give way, with their folder of images
            keys = {"DATASETS.TEST": (), "DATASETS.IMAGE_ROOT": ""}
            cfg.put({key: value for key, value in keys.items() if key not in cfg.origins.typed})
        val = val or (own_val if fraction is None and not cfg.DATASETS.TEST else None)
        if not (val or fraction == 0 or (cfg.DATASETS.TEST and fraction is None)):
            reading = reading_of(cfg.DATASETS)
            dataset = located(load_dataset(data, replace(reading, images=images or reading.images)))
            images = image_root_of(dataset)
            write_split(dataset, fraction or USUAL_FRACTION, folder, bool(cfg.INPUT.CHANNELS))
            data, val = split_paths(folder)
    data, val, images = (str(Path(path).absolute()) if path else None for path in (data, val, images))
    sets = {"DATASETS.TRAIN": data and (data,), "DATASETS.TEST": () if fraction == 0 else val and (val,)}
    set_arguments(cfg, {**sets, "DATASETS.IMAGE_ROOT": images})
