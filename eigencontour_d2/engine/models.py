"""Building a model from a config and a checkpoint."""

from typing import TypeVar

import torch
from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY, PanopticFPN, build_model
from torch import nn

from eigencontour_d2.engine.checkpoints import Checkpoint, ContourCheckpointer
from eigencontour_d2.engine.hardware import fold_batch_norms
from eigencontour_d2.engine.settings import Config
from eigencontour_d2.errors import InputError
from eigencontour_d2.manifest import Settings
from eigencontour_d2.modeling.class_list import ClassList
from eigencontour_d2.modeling.coder import ContourCoder
from eigencontour_d2.modeling.decoder import ContourDecoder
from eigencontour_d2.modeling.layers import quickest_layout
from eigencontour_d2.shapes.code import ShapeCode

Part = TypeVar("Part", bound=nn.Module)


def parts_of(model: nn.Module, kind: type[Part]) -> list[Part]:
    return [module for module in model.modules() if isinstance(module, kind)]


def builds(cfg: CfgNode, kind: type[nn.Module]) -> bool:
    """Whether the config's model is of this class, or of a subclass."""
    if (name := cfg.MODEL.META_ARCHITECTURE) not in META_ARCH_REGISTRY:
        raise InputError(f"no model is registered as {name!r}; import the code that defines it first")
    registered = META_ARCH_REGISTRY.get(name)
    return isinstance(registered, type) and issubclass(registered, kind)


def new_model(cfg: CfgNode, settings: Settings) -> nn.Module:
    """Any detectron2 model, with room for its class names, and making no bitmaps that nothing reads."""
    cfg = Config.thawed(cfg)
    # The plugin's evaluator matches classes by name, so the model need not check their order.
    cfg.put({"MODEL.CONTOURS.BITMAPS": builds(cfg, PanopticFPN), "DATASETS.TEST": (), **settings})
    try:
        torch.empty(0, device=cfg.MODEL.DEVICE)
    except (RuntimeError, AssertionError):
        raise InputError(f"there is no device {cfg.MODEL.DEVICE!r} here; set MODEL.DEVICE cpu") from None
    # glibc keeps freed blocks up to the largest that it has seen, and feature maps then cause no page faults.
    torch.empty(2**25 - 2**16, dtype=torch.uint8)
    model = build_model(cfg)
    if not parts_of(model, ClassList):
        model.classes = ClassList(cfg.MODEL.ROI_HEADS.NUM_CLASSES).to(cfg.MODEL.DEVICE)
    return model.to(memory_format=quickest_layout(model))


def trained_model(cfg: Config, checkpoint: Checkpoint) -> nn.Module:
    """Ready to predict, with every weight from the checkpoint. It needs no data and no download."""
    untrained = {"MODEL.WEIGHTS": "", "MODEL.TIMM.PRETRAINED": False, "MODEL.BACKBONE.FREEZE_AT": 0}
    model = new_model(cfg, untrained)
    ContourCheckpointer(model, cfg).load_weights(checkpoint, whole=True)
    for decoder in parts_of(model, ContourDecoder):
        decoder.check_for_inference()
    model.eval().requires_grad_(False)
    if hasattr(model, "backbone"):
        fold_batch_norms(model.get_submodule("backbone"), cfg.MODEL.DEVICE)
    return model


def shape_code_of(model: nn.Module) -> ShapeCode | None:
    return next((coder.code for coder in parts_of(model, ContourCoder)), None)
