"""Building a model from a config and a checkpoint."""

from pathlib import Path
from typing import TypeVar

import torch
from detectron2.config import CfgNode
from detectron2.modeling import build_model
from torch import nn

from eigencontour_d2.engine.checkpoints import Checkpoint, ContourCheckpointer
from eigencontour_d2.errors import InputError
from eigencontour_d2.io.dataset import Category
from eigencontour_d2.model_zoo import base_config, get_config
from eigencontour_d2.modeling.class_list import ClassList
from eigencontour_d2.modeling.coder import ContourCoder

Part = TypeVar("Part", bound=nn.Module)


def parts_of(model: nn.Module, kind: type[Part]) -> list[Part]:
    return [module for module in model.modules() if isinstance(module, kind)]


def model_categories(model: nn.Module) -> list[Category]:
    return next((classes.categories for classes in parts_of(model, ClassList)), [])


def thawed(cfg: CfgNode) -> CfgNode:
    cfg = cfg.clone()
    cfg.defrost()
    return cfg


def set_class_count(cfg: CfgNode, count: int) -> None:
    cfg.MODEL.ROI_HEADS.NUM_CLASSES = cfg.MODEL.RETINANET.NUM_CLASSES = count


def stored_config(checkpoint: Checkpoint) -> CfgNode:
    """The config that a checkpoint was trained with, for this machine."""
    beside = Path(checkpoint.path).with_name("config.yaml")
    if checkpoint.config is not None:
        cfg = base_config()
        try:
            cfg.merge_from_other_cfg(_known_keys(CfgNode.load_cfg(checkpoint.config), cfg))
        except (AssertionError, ValueError) as error:
            raise InputError(f"{checkpoint.path}: its config is damaged: {error}") from None
    elif beside.is_file():
        cfg = get_config(beside)
        cfg.INPUT.FROM_DATA = False  # another trainer has used the sizes as they stand
    else:
        raise InputError(
            f"{checkpoint.path} does not say what model it is for; put its config.yaml beside it"
        )
    cfg.MODEL.DEVICE = base_config().MODEL.DEVICE
    return cfg


def _known_keys(stored: CfgNode, known: CfgNode) -> CfgNode:
    """detectron2's builds differ in their keys, and a checkpoint must open under each."""
    pairs = ((key, value) for key, value in stored.items() if key in known)
    return CfgNode(
        {key: _known_keys(value, known[key]) if isinstance(value, dict) else value for key, value in pairs}
    )


def new_model(cfg: CfgNode) -> nn.Module:
    """Any detectron2 model, with room for its class names, and making no bitmaps that nothing reads."""
    cfg = thawed(cfg)
    cfg.MODEL.CONTOURS.BITMAPS = cfg.MODEL.META_ARCHITECTURE == "PanopticFPN"
    cfg.DATASETS.TEST = ()  # the plugin's evaluator matches classes by name, so any order will do
    if cfg.MODEL.DEVICE.startswith("cuda") and not torch.cuda.is_available():
        raise InputError("MODEL.DEVICE is cuda, but there is no GPU; set MODEL.DEVICE cpu")
    model = build_model(cfg)
    if not parts_of(model, ClassList):
        model.classes = ClassList(cfg.MODEL.ROI_HEADS.NUM_CLASSES).to(cfg.MODEL.DEVICE)
    return model.to(memory_format=torch.channels_last)


def trained_model(cfg: CfgNode, checkpoint: Checkpoint) -> nn.Module:
    """In evaluation mode, with every weight from the checkpoint. It needs no data and no download."""
    cfg = thawed(cfg)
    cfg.MODEL.TIMM.PRETRAINED, cfg.MODEL.BACKBONE.FREEZE_AT, cfg.MODEL.WEIGHTS = False, 0, ""
    if checkpoint.categories:
        set_class_count(cfg, len(checkpoint.categories))
    elif cfg.MODEL.ROI_HEADS.NUM_CLASSES <= 0:
        raise InputError(f"{checkpoint.path} holds no class list, so it is not from a run of this config")
    model = new_model(cfg)
    ContourCheckpointer(model, cfg).load_weights(checkpoint, whole=True)
    for coder in parts_of(model, ContourCoder):
        coder.check_for_inference()
    return model.eval()
