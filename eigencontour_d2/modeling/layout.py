"""The settings that decide which layers a one-stage detector has, where data or weights choose them."""

from collections.abc import Iterable

from detectron2.config import CfgNode

ALL_LEVELS = (["res2", "res3", "res4", "res5"], ["p3", "p4", "p5"])


def has_default_levels(cfg: CfgNode) -> bool:
    model = cfg.MODEL
    parts = (model.META_ARCHITECTURE, model.YOLO.HEAD, model.BACKBONE.NAME, model.BACKBONE.BOTTOM_UP)
    return (
        parts == ("EigenContourDetector", "PointHead", "YoloNeck", "TimmBackbone")
        and (list(model.YOLO_NECK.IN_FEATURES), list(model.YOLO.IN_FEATURES)) == ALL_LEVELS
    )


def drop_coarsest_level(cfg: CfgNode) -> None:
    neck, yolo = cfg.MODEL.YOLO_NECK, cfg.MODEL.YOLO
    neck.IN_FEATURES, neck.CHANNELS = neck.IN_FEATURES[:-1], neck.CHANNELS[:-1]
    yolo.IN_FEATURES, cfg.MODEL.TIMM.MAX_STRIDE = yolo.IN_FEATURES[:-1], 16


def follow_weights(cfg: CfgNode, weight_names: Iterable[str]) -> None:
    """Give the model the weights' own towers and levels, so that a shipped config opens any run of it."""
    names = list(weight_names)

    def has(prefix: str) -> bool:
        return any(name.startswith(prefix) for name in names)

    if has("head.shape_towers."):
        cfg.MODEL.YOLO.ONE_TOWER = not has("head.class_towers.")
    if has_default_levels(cfg) and has("backbone.blocks.p4.") and not has("backbone.blocks.p5."):
        drop_coarsest_level(cfg)
