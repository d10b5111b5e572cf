"""A frozen vision transformer for meaning, beside a small trained network for detail."""

import hashlib
import math
from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch import Tensor, nn
from torch.nn import functional as F

from eigencontour_d2.errors import InputError
from eigencontour_d2.modeling.backbones.timm_backbone import (
    STRIDES,
    PixelConversion,
    TimmBackbone,
    feature_network,
)
from eigencontour_d2.modeling.layers import conv_block

CELL = STRIDES["res4"]  # the pixels that one patch stands for
STORED = torch.float16


class FrozenTransformer(nn.Module):
    """Some of its blocks' outputs, normed and joined, at stride 16. It can remember them for training."""

    def __init__(self, name: str, pretrained: bool, blocks: Sequence[int], pixels: dict[str, Any]) -> None:
        """`blocks` count from 1, and `pixels` describes the input, as for `PixelConversion`."""
        from timm.models import VisionTransformer

        super().__init__()
        if not blocks or min(blocks) < 1:
            raise InputError("MODEL.FOUNDATION.BLOCKS must list some of the transformer's blocks, from 1")
        network = feature_network(name, pretrained, out_indices=[max(blocks) - 1])
        self.network: Any = getattr(network, "model", None)
        if type(self.network) is not VisionTransformer or self.network.pos_embed is None:
            raise InputError(f"MODEL.FOUNDATION.NAME must be a plain vision transformer, and {name} is none")
        self.conversion = PixelConversion(network.pretrained_cfg, **pixels)
        self.blocks, self.channels = set(blocks), len(set(blocks)) * self.network.embed_dim
        self.room = 0  # for so many images' features
        self.store: dict[bytes, Tensor] = {}
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> "FrozenTransformer":
        self.remembers = mode
        return super().train(False)

    def bytes_for(self, side: int) -> int:
        """Of a square image's stored features."""
        return math.ceil(side / CELL) ** 2 * self.channels * STORED.itemsize

    def _tokens(self, patches: Tensor) -> Tensor:
        """timm's own resampling of the positions cannot be exported for images of any size."""
        network = self.network
        placed = 0 if network.no_embed_class else network.num_prefix_tokens
        grid = network.pos_embed[:, placed:].unflatten(1, network.patch_embed.grid_size).permute(0, 3, 1, 2)
        tokens = (patches + F.interpolate(grid, patches.shape[2:], mode="bicubic")).flatten(2).transpose(1, 2)
        own = [each for each in (network.cls_token, network.reg_token) if each is not None]
        prefix = torch.cat([network.pos_embed[:, :0], *own], dim=1)
        prefix = prefix + network.pos_embed[:, :placed] if placed else prefix
        return torch.cat([prefix.expand(len(tokens), -1, -1), tokens], dim=1)

    @torch.no_grad()
    def _encoded(self, images: Tensor) -> Tensor:
        network, patch = self.network, self.network.patch_embed.patch_size[0]
        size = [side // CELL * patch for side in images.shape[2:]]
        patches = network.patch_embed.proj(F.interpolate(self.conversion(images), size, mode="bilinear"))
        tokens, outputs = network.norm_pre(self._tokens(patches)), []
        for number, block in enumerate(network.blocks, 1):
            tokens = block(tokens)
            if number in self.blocks:
                outputs.append(F.layer_norm(tokens[:, network.num_prefix_tokens :], [network.embed_dim]))
        return torch.cat(outputs, dim=2).reshape(-1, *patches.shape[2:], self.channels).permute(0, 3, 1, 2)

    def forward(self, images: Tensor) -> Tensor:
        if not (self.room and self.remembers):
            return self._encoded(images)
        # An image is known by its pixels, so that any meta-architecture can lie between loader and store.
        keys = [hashlib.sha256(image.permute(1, 2, 0).cpu().numpy().tobytes()).digest() for image in images]
        for key, image in zip(keys, images, strict=True):
            if key not in self.store:
                self.store[key] = self._encoded(image[None]).to(STORED)
        features = torch.cat([self.store[key] for key in keys]).float()
        while len(self.store) > self.room:
            del self.store[next(iter(self.store))]
        return features


@BACKBONE_REGISTRY.register()
class FoundationBackbone(Backbone):
    """Gives `res2` and `res3` from the trained network, and `res4` and `res5` from the frozen one."""

    @configurable
    def __init__(
        self, *, detail: TimmBackbone, frozen: FrozenTransformer, channels: int, max_stride: int = 0
    ) -> None:
        super().__init__()
        self.detail, self.frozen = detail, frozen
        # A few of a transformer's channels are far larger than the rest, and would slow the learning.
        standardising = nn.BatchNorm2d(frozen.channels).requires_grad_(False)
        self.to_res4 = nn.Sequential(
            standardising, conv_block(frozen.channels, channels, 1), conv_block(channels, channels)
        )
        self.to_res5 = (
            nn.Sequential(nn.AvgPool2d(2, ceil_mode=True), conv_block(channels, channels))
            if max_stride != CELL
            else None
        )
        self._out_features = list(STRIDES)[: 4 if self.to_res5 else 3]
        self._out_feature_strides = {level: STRIDES[level] for level in self._out_features}
        fine = {level: shape.channels for level, shape in detail.output_shape().items()}
        self._out_feature_channels = dict.fromkeys(self._out_features, channels) | fine

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: ShapeSpec) -> dict[str, Any]:
        own, settings = cfg.MODEL.FOUNDATION, TimmBackbone.from_config(cfg, input_shape)
        pixels = {name: settings[name] for name in ("pixel_mean", "pixel_std", "bgr")}
        return {
            "detail": TimmBackbone(**settings | {"max_stride": STRIDES["res3"]}),
            "frozen": FrozenTransformer(own.NAME, settings["pretrained"], own.BLOCKS, pixels),
            "channels": own.CHANNELS,
            "max_stride": cfg.MODEL.TIMM.MAX_STRIDE,
        }

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        levels = self.detail(images) | {"res4": self.to_res4(self.frozen(images))}
        return levels | {"res5": self.to_res5(levels["res4"])} if self.to_res5 else levels
