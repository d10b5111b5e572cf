"""The arguments of `train`, as config values."""

from functools import partial
from pathlib import Path

from eigencontour_d2.engine.models import builds
from eigencontour_d2.engine.runs import START_AFRESH, checkpoint_to_resume, refuse_used_folder
from eigencontour_d2.engine.settings import Config
from eigencontour_d2.errors import InputError
from eigencontour_d2.files import PathLike
from eigencontour_d2.io.formats.coco import read_coco
from eigencontour_d2.io.image_files import default_image_root, located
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
    read = partial(read_coco, crowds_as_objects=cfg.DATASETS.CROWDS_AS_OBJECTS)
    if builds(cfg, ContourGroupingClassifier):
        raise InputError("that is a classifier's config; use `eigencontour grouping learn` or train_net.py")
    if fraction is not None and (val or not data or not 0 <= fraction <= 1):
        raise InputError("a fraction to hold out, from 0 to 1, takes a training file and no validation file")
    if resume:
        own = checkpoint_to_resume(folder).settings
        read = partial(read, crowds_as_objects=own.get("DATASETS.CROWDS_AS_OBJECTS", False))
        was_split = own["DATASETS.TRAIN"] == [str(split_paths(Path(own["OUTPUT_DIR"]))[0])]
        differs = (val or (data and not is_split_of(read(data), fraction, folder))) if was_split else fraction
        if differs:
            raise InputError(f"this is not the data and the split that {folder} started on. {START_AFRESH}")
        data, val = split_paths(folder) if was_split else (data, val)
    elif data:
        refuse_used_folder(folder)
        if cfg.DATASETS.TRAIN:  # the config file's data sets give way, with their folder of images
            keys = {"DATASETS.TEST": (), "DATASETS.IMAGE_ROOT": ""}
            cfg.put({key: value for key, value in keys.items() if key not in cfg.origins.typed})
        if not (val or fraction == 0 or (cfg.DATASETS.TEST and fraction is None)):
            images = images or cfg.DATASETS.IMAGE_ROOT or default_image_root(data)
            write_split(
                located(read(data), images), fraction or USUAL_FRACTION, folder, bool(cfg.INPUT.CHANNELS)
            )
            data, val = split_paths(folder)
    data, val, images = (str(Path(path).absolute()) if path else None for path in (data, val, images))
    sets = {"DATASETS.TRAIN": data and (data,), "DATASETS.TEST": () if fraction == 0 else val and (val,)}
    set_arguments(cfg, {**sets, "DATASETS.IMAGE_ROOT": images})
