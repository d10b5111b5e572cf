"""Checks and settings that come before any long work."""

from pathlib import Path

from detectron2.config import CfgNode
from detectron2.utils import comm

from eigencontour_d2.data.catalog import get_dataset, register_paths
from eigencontour_d2.data.training_shapes import TrainingShapes
from eigencontour_d2.engine.checkpoints import FINAL, Checkpoint, last_checkpoint
from eigencontour_d2.engine.derived import TEST_KEYS, derive_from_data, fill_unset, value_of
from eigencontour_d2.engine.models import set_class_count, stored_config, thawed
from eigencontour_d2.errors import InputError
from eigencontour_d2.files import PathLike
from eigencontour_d2.io.dataset import Category
from eigencontour_d2.io.fields import shown
from eigencontour_d2.model_zoo import override
from eigencontour_d2.modeling.layout import follow_weights

# They decide which weights the optimizer's state is for, so a resumed run keeps its own.
OPTIMIZER_KEYS = ("SOLVER.ADAMW.MUON_FACTOR", "MODEL.BACKBONE.FREEZE_AT", "MODEL.TIMM.FREEZE_NORMS")


def refuse_used_folder(folder: PathLike, resume: bool) -> None:
    last = last_checkpoint(folder)
    if (Path(folder) / FINAL).exists() and not (resume and last):
        raise InputError(f"{folder} holds a finished run; choose another output folder, or delete this one")
    if last and not resume:
        raise InputError(
            f"{folder} holds an unfinished run; go on with --resume, or choose another output folder"
        )


def training_categories(cfg: CfgNode) -> list[Category]:
    return TrainingShapes(cfg.DATASETS.TRAIN).categories()


def follow_checkpoint(cfg: CfgNode, checkpoint: Checkpoint) -> None:
    """Fill in what was worked out when the checkpoint was trained."""
    follow_weights(cfg, checkpoint.content["model"])
    if cfg.INPUT.FROM_DATA and checkpoint.config:
        trained = stored_config(checkpoint)
        fill_unset(cfg, {key: value_of(trained, key) for key in TEST_KEYS})


def training_config(cfg: CfgNode, start: Checkpoint | None, resumed: Checkpoint | None) -> CfgNode:
    """A copy with the class count and sizes worked out. All the data has been read and checked.

    `start` holds the first weights. It is `resumed` too, if the run goes on.
    """
    cfg, solver = thawed(cfg), cfg.SOLVER
    if (
        min(solver.MAX_ITER, solver.IMS_PER_BATCH) < 1
        or solver.IMS_PER_BATCH % comm.get_world_size()
        or solver.MINUTES < 0
    ):
        raise InputError(
            "SOLVER.MAX_ITER, MINUTES and IMS_PER_BATCH must be positive, and a batch split evenly"
        )
    register_paths([*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST], cfg.DATASETS.IMAGE_ROOT)
    names = [name for _, name in training_categories(cfg)]
    for dataset_name in cfg.DATASETS.TEST:
        get_dataset(dataset_name).category_ids_of(names)
    if resumed and resumed.categories and names != (old_names := [name for _, name in resumed.categories]):
        raise InputError(
            f"{resumed.path} was trained on {shown(old_names)}, not {shown(names)}. To fine-tune it on new "
            "classes, give it as the starting weights, with a new output folder"
        )
    set_class_count(cfg, len(names))
    if start:
        follow_weights(cfg, start.content["model"])
    if resumed and resumed.config:
        trained = stored_config(resumed)
        override(cfg, [item for key in OPTIMIZER_KEYS for item in (key, value_of(trained, key))])
    derive_from_data(cfg, max(map(get_dataset, cfg.DATASETS.TRAIN), key=len), choose_levels=not start)
    cfg.freeze()
    return cfg


def evaluation_config(cfg: CfgNode, checkpoint: Checkpoint) -> CfgNode:
    """A copy with the sizes that the checkpoint was trained for. The test data has been checked."""
    cfg = thawed(cfg)
    if not cfg.DATASETS.TEST:
        raise InputError("there is nothing to evaluate on; set DATASETS.TEST")
    register_paths(cfg.DATASETS.TEST, cfg.DATASETS.IMAGE_ROOT)
    for dataset in map(get_dataset, cfg.DATASETS.TEST):
        if checkpoint.categories:
            dataset.category_ids_of([name for _, name in checkpoint.categories])
        else:  # stock weights know only their count of classes, which loading them checks
            set_class_count(cfg, len(dataset.categories))
    follow_checkpoint(cfg, checkpoint)
    return cfg
