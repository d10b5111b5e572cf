"""YOLOv3's neck, and detectron2's FPN, above any registered bottom-up network."""

import math
from collections.abc import Sequence
from itertools import cycle
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, FPN, Backbone
from detectron2.modeling.backbone.fpn import LastLevelMaxPool, LastLevelP6P7
from torch import nn
from torch.nn import functional as F

from eigencontour_d2.errors import InputError
from eigencontour_d2.modeling.layers import conv_block


def _bottom_up(cfg: CfgNode, input_shape: ShapeSpec) -> Backbone:
    return BACKBONE_REGISTRY.get(cfg.MODEL.BACKBONE.BOTTOM_UP)(cfg, input_shape)


@BACKBONE_REGISTRY.register()
class YoloNeck(Backbone):
    """From coarse to fine: narrow the level above, double its size, join it to this one, and convolve."""

    @configurable
    def __init__(
        self, *, bottom_up: Backbone, in_features: Sequence[str], channels: Sequence[int], convs: int = 5
    ) -> None:
        """`in_features` and `channels` run from fine to coarse. The outputs are named `p<log2 stride>`."""
        super().__init__()
        if len(in_features) != len(channels):
            raise InputError("MODEL.YOLO_NECK needs one entry of CHANNELS for each of IN_FEATURES")
        self.bottom_up = bottom_up
        shapes = bottom_up.output_shape()
        self.sources = {f"p{round(math.log2(shapes[name].stride))}": name for name in in_features}
        self._out_features = list(self.sources)
        self._out_feature_strides = {level: shapes[name].stride for level, name in self.sources.items()}
        self._out_feature_channels = dict(zip(self.sources, channels, strict=True))
        self.narrowers, self.blocks = nn.ModuleDict(), nn.ModuleDict()
        above = 0
        for level, width in reversed(self._out_feature_channels.items()):
            joined = shapes[self.sources[level]].channels
            if above:
                self.narrowers[level] = conv_block(above, width, 1)
                joined += width
            # The 3 x 3 convolutions widen, unless one is last.
            widths = [joined, *(width * (1 + index % 2) for index in range(convs - 1)), width]
            self.blocks[level] = nn.Sequential(*map(conv_block, widths, widths[1:], cycle([1, 3])))
            above = width

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: ShapeSpec) -> dict[str, Any]:
        neck = cfg.MODEL.YOLO_NECK
        layers = {"in_features": neck.IN_FEATURES, "channels": neck.CHANNELS, "convs": neck.CONVS}
        return {"bottom_up": _bottom_up(cfg, input_shape), **layers}

    @property
    def size_divisibility(self) -> int:
        return max(self._out_feature_strides.values())

    @property
    def padding_constraints(self) -> dict[str, int]:
        return getattr(self.bottom_up, "padding_constraints", {})

    def forward(self, images: torch.Tensor) -> dict[str, torch.Tensor]:
        maps, outputs, above = self.bottom_up(images), {}, None
        for level, block in self.blocks.items():
            features = maps[self.sources[level]]
            if above is not None:
                doubled = F.interpolate(self.narrowers[level](above), scale_factor=2.0)
                features = torch.cat([doubled, features], dim=1)
            above = outputs[level] = block(features)
        return {level: outputs[level] for level in self._out_features}


def _fpn(cfg: CfgNode, bottom_up: Backbone, top_block: nn.Module) -> FPN:
    fpn = cfg.MODEL.FPN
    return FPN(bottom_up, fpn.IN_FEATURES, fpn.OUT_CHANNELS, fpn.NORM, top_block, fpn.FUSE_TYPE)


@BACKBONE_REGISTRY.register()
def build_any_fpn_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> FPN:
    """In place of `build_resnet_fpn_backbone`."""
    return _fpn(cfg, _bottom_up(cfg, input_shape), LastLevelMaxPool())


@BACKBONE_REGISTRY.register()
def build_any_retinanet_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> FPN:
    """In place of `build_retinanet_resnet_fpn_backbone`."""
    bottom_up = _bottom_up(cfg, input_shape)
    top_block = LastLevelP6P7(bottom_up.output_shape()["res5"].channels, cfg.MODEL.FPN.OUT_CHANNELS)
    return _fpn(cfg, bottom_up, top_block)
