"""Darknet-53 (Redmon and Farhadi 2018), and a tiny one for CPUs."""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch import nn

from eigencontour_d2.errors import InputError
from eigencontour_d2.modeling.layers import conv_block

# The stem's channels (0 for no stem), then the channels and residual blocks at strides 2 to 32.
VARIANTS = {
    "darknet53": (32, [(64, 1), (128, 2), (256, 8), (512, 8), (1024, 4)]),
    "tiny": (0, [(16, 0), (32, 1), (64, 1), (128, 1), (256, 1)]),
}


class Residual(nn.Sequential):
    def __init__(self, channels: int) -> None:
        super().__init__(conv_block(channels, channels // 2, 1), conv_block(channels // 2, channels))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return features + super().forward(features)


@BACKBONE_REGISTRY.register()
class Darknet(Backbone):
    """Starts from random weights. For ImageNet's, use `TimmBackbone` with `darknet53.c2ns_in1k`."""

    @configurable
    def __init__(self, *, variant: str = "darknet53", in_channels: int = 3) -> None:
        super().__init__()
        if variant not in VARIANTS:
            raise InputError(f"there is no Darknet {variant!r}; choose from {', '.join(VARIANTS)}")
        stem_channels, stages = VARIANTS[variant]
        self.stem = conv_block(in_channels, stem_channels) if stem_channels else nn.Identity()
        in_channels = stem_channels or in_channels
        self.stages = nn.ModuleDict()
        self._out_feature_channels, self._out_feature_strides = {}, {}
        for level, (channels, blocks) in enumerate(stages, start=1):
            name, residuals = f"res{level}", (Residual(channels) for _ in range(blocks))
            self.stages[name] = nn.Sequential(conv_block(in_channels, channels, stride=2), *residuals)
            self._out_feature_channels[name] = in_channels = channels
            self._out_feature_strides[name] = 2**level
        self._out_features = list(self.stages)[1:]

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: ShapeSpec) -> dict[str, Any]:
        return {"variant": cfg.MODEL.DARKNET.VARIANT, "in_channels": input_shape.channels}

    def forward(self, images: torch.Tensor) -> dict[str, torch.Tensor]:
        features, outputs = self.stem(images), {}
        for name, stage in self.stages.items():
            features = outputs[name] = stage(features)
        return {name: outputs[name] for name in self._out_features}
