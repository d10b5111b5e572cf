"""Any timm model as a detectron2 backbone."""

import logging
import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch.nn import functional as F

from eigencontour_d2.errors import InputError
from eigencontour_d2.modeling.layers import Float32Conv, PixelMlp, padded_to

STRIDES = {"res2": 4, "res3": 8, "res4": 16, "res5": 32}
# Transformers take images of any size only when asked, and each family is asked in its own way.
ANY_SIZE: Any = ({"dynamic_img_size": True, "strict_img_size": False}, {"dynamic_img_size": True})


def _is_news(record: logging.LogRecord) -> bool:
    """timm warns of the classifier's weights, which a backbone leaves out on purpose."""
    return "Unexpected keys" not in record.getMessage()


def feature_network(name: str, pretrained: bool, **settings: Any) -> Any:
    import timm  # slow to import, and not every model needs it

    architecture, _, tag = name.partition(".")
    if not name.startswith(("hf-hub:", "local-dir:")):
        if not timm.is_model(name):
            raise InputError(f"timm has no model {name!r}; `timm.list_models(pretrained=True)` lists them")
        if tag and name not in (names := timm.list_models(f"{architecture}.*", include_tags=True)):
            raise InputError(
                f"timm has no weights called {name!r}; it has {', '.join(names) or architecture}"
            )
    fixed_size = getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False)
    logger = logging.getLogger("timm.models._builder")
    options: Any
    for options in [*ANY_SIZE, {}] if fixed_size else [{}]:
        logger.addFilter(_is_news)
        try:
            return timm.create_model(name, features_only=True, pretrained=pretrained, **options, **settings)
        except TypeError:
            continue
        except Exception as error:  # the hub client's errors share no narrower base
            if "features_only" in (reason := str(error).partition("\n")[0]):
                break
            advice = " Without a network, set MODEL.TIMM.PRETRAINED False, or give MODEL.WEIGHTS."
            raise InputError(f"cannot load timm's {name}: {reason}{advice * pretrained}") from None
        finally:
            logger.removeFilter(_is_news)
    raise InputError(f"timm's {name} does not offer feature maps")


def _network_up_to(name: str, pretrained: bool, max_stride: int) -> Any:
    reductions = feature_network(name, False).feature_info.reduction() if max_stride else []
    wanted = [index for index, reduction in enumerate(reductions) if reduction <= max_stride]
    if len(wanted) in (0, len(reductions)):
        return feature_network(name, pretrained)
    network = feature_network(name, pretrained, out_indices=wanted)
    if hasattr(network, "blocks") and (last_stage := network.feature_info.info[wanted[-1]].get("stage")):
        del network.blocks[last_stage:]  # the MobileNet and EfficientNet families would still run them
    return network


def _use_pixel_mlps(network: torch.nn.Module) -> None:
    from timm.layers import Mlp
    from timm.models.convnext import ConvNeXtBlock

    for block in network.modules():
        if isinstance(block, ConvNeXtBlock) and block.use_conv_mlp and type(block.mlp) is Mlp:
            mlp: Any = block.mlp
            block.add_module("mlp", PixelMlp(mlp.fc1, mlp.act, mlp.fc2))


def _cells(images: torch.Tensor, level: str) -> tuple[int, ...]:
    return tuple(side // STRIDES[level] for side in images.shape[2:])


class PixelConversion(torch.nn.Module):
    """From a config's normalised input to the one that a timm model's weights were trained on."""

    scale: torch.Tensor
    shift: torch.Tensor

    def __init__(
        self, own: dict[str, Any], pixel_mean: Sequence[float], pixel_std: Sequence[float], bgr: bool
    ) -> None:
        super().__init__()
        mean, std = torch.tensor([list(pixel_mean), list(pixel_std)]).float()
        mean, std = (mean.flip(0), std.flip(0)) if bgr else (mean, std)
        own_mean, own_std = 255.0 * torch.tensor([own["mean"], own["std"]])
        self.register_buffer("scale", (std / own_std).view(-1, 1, 1), persistent=False)
        self.register_buffer("shift", ((mean - own_mean) / own_std).view(-1, 1, 1), persistent=False)
        self.bgr = bgr
        self.is_needed = bgr or not (torch.allclose(mean, own_mean) and torch.allclose(std, own_std))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        if not self.is_needed:
            return images
        return (images.flip(1) if self.bgr else images) * self.scale + self.shift


@BACKBONE_REGISTRY.register()
class TimmBackbone(Backbone):
    """Gives `res2` to `res5`. A stride that the model lacks, as a plain ViT does, is resampled.

    A model that takes images of only one size sees each image in tiles of that size.
    """

    @configurable
    def __init__(
        self,
        *,
        name: str,
        pretrained: bool = True,
        freeze_at: int = 0,
        freeze_depthwise: bool = False,
        freeze_norms: bool = False,
        max_stride: int = 0,
        pixel_mean: Sequence[float],
        pixel_std: Sequence[float],
        bgr: bool = False,
    ) -> None:
        """`pixel_mean`, `pixel_std` and `bgr` describe the input; it is converted to suit the weights.

        `freeze_at` freezes the layers up to stride 2 ** `freeze_at`. `max_stride` leaves coarser ones out.
        """
        super().__init__()
        self.network = _network_up_to(name, pretrained, max_stride)
        self.freeze_norms = freeze_norms
        self.conversion = PixelConversion(self.network.pretrained_cfg, pixel_mean, pixel_std, bgr)

        self.reductions = self.network.feature_info.reduction()
        strides = {level: stride for level, stride in STRIDES.items() if stride <= (max_stride or stride)}
        self.sources = {level: self._nearest_map(stride) for level, stride in strides.items()}
        channels = self.network.feature_info.channels()
        self._out_features, self._out_feature_strides = list(strides), strides
        self._out_feature_channels = {level: channels[index] for level, index in self.sources.items()}
        _use_pixel_mlps(self.network)
        self._find_how_to_run(name)
        self._freeze(2**freeze_at)
        for layer in self.network.modules():
            if isinstance(layer, torch.nn.Conv2d) and layer.groups == layer.in_channels > 1:
                if freeze_depthwise:
                    layer.requires_grad_(False)
                if type(layer) is torch.nn.Conv2d and max(layer.stride) > 1:
                    layer.__class__ = Float32Conv
        self.train()

    def _nearest_map(self, stride: int) -> int:
        """The index of the deepest of the maps whose stride is nearest."""
        gaps = [abs(math.log2(reduction / stride)) for reduction in self.reductions]
        return max(index for index, gap in enumerate(gaps) if gap == min(gaps))

    @torch.no_grad()
    def _find_how_to_run(self, name: str) -> None:
        """timm does not say which sizes a model takes, nor how its maps are padded, so try it."""
        self.tile, self.resampled = 0, set()
        probe = torch.zeros(1, 3, 64, 7 * max(self._out_feature_strides.values()))
        self.network.eval()
        with suppress(Exception):  # the families fail in their own ways
            shapes = {level: maps.shape[2:] for level, maps in self._levels(probe).items()}
            self.resampled = {level for level in shapes if shapes[level] != _cells(probe, level)}
            return
        self.tile = 32 * round(self.network.pretrained_cfg["input_size"][-1] / 32)
        self.resampled = set(self.sources)
        try:
            self._tiled_levels(probe)
        except Exception as error:
            raise InputError(f"timm's {name} does not run as a backbone: {error}") from None

    def train(self, mode: bool = True) -> "TimmBackbone":
        super().train(mode)
        for layer in self.network.modules() if self.freeze_norms else []:
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.eval()
        return self

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: ShapeSpec) -> dict[str, Any]:
        has_weights = cfg.MODEL.TIMM.PRETRAINED or cfg.MODEL.WEIGHTS
        return {
            "name": cfg.MODEL.TIMM.NAME,
            "pretrained": cfg.MODEL.TIMM.PRETRAINED and not cfg.MODEL.WEIGHTS,
            "freeze_at": cfg.MODEL.BACKBONE.FREEZE_AT if has_weights else 0,
            "freeze_depthwise": bool(has_weights) and cfg.MODEL.TIMM.FREEZE_DEPTHWISE,
            "freeze_norms": cfg.MODEL.TIMM.PRETRAINED and cfg.MODEL.TIMM.FREEZE_NORMS,
            "max_stride": cfg.MODEL.TIMM.MAX_STRIDE,
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
            "bgr": cfg.INPUT.FORMAT == "BGR",
        }

    def _freeze(self, stride: int) -> None:
        """timm's families name their stages differently, so ask autograd what the early maps depend on."""
        early = [index for index, reduction in enumerate(self.reductions) if reduction <= stride]
        if not early:
            return
        parameters = list(self.network.parameters())
        with torch.enable_grad():
            features = self._maps(torch.zeros(1, 3, 64, 64))[early[-1]]
            gradients = torch.autograd.grad(features.sum(), parameters, allow_unused=True)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.requires_grad_(gradient is None)

    def _maps(self, images: torch.Tensor) -> list[torch.Tensor]:
        """The model's own maps, with the channels first."""
        patch = self.reductions[0]
        cell = 2 ** round(math.log2(patch))
        if self.tile:
            images = F.interpolate(images, self.network.pretrained_cfg["input_size"][1:], mode="bilinear")
        elif patch != cell:  # so that patches of 14 pixels, say, stand for cells of 16
            size = [side // cell * patch for side in images.shape[2:]]
            images = F.interpolate(images, size, mode="bilinear")
        is_nhwc = getattr(self.network, "output_fmt", "NCHW") == "NHWC"
        return [maps.permute(0, 3, 1, 2) if is_nhwc else maps for maps in self.network(images)]

    def _levels(self, images: torch.Tensor) -> dict[str, torch.Tensor]:
        maps = self._maps(images)
        levels = {level: maps[index] for level, index in self.sources.items()}
        for level in self.resampled:
            levels[level] = F.interpolate(levels[level], _cells(images, level), mode="bilinear")
        return levels

    def _tiled_levels(self, images: torch.Tensor) -> dict[str, torch.Tensor]:
        rows, columns = ((side + self.tile - 1) // self.tile for side in images.shape[2:])
        padded = padded_to(images, rows * self.tile, columns * self.tile)
        tiles = padded.reshape(-1, 3, rows, self.tile, columns, self.tile).permute(0, 2, 4, 1, 3, 5)
        levels = {}
        for level, maps in self._levels(tiles.flatten(0, 2)).items():
            grid = maps.reshape(-1, rows, columns, *maps.shape[1:]).permute(0, 3, 1, 4, 2, 5)
            height, width = _cells(images, level)
            levels[level] = grid.flatten(4).flatten(2, 3)[:, :, :height, :width]
        return levels

    def forward(self, images: torch.Tensor) -> dict[str, torch.Tensor]:
        images = self.conversion(images)
        return self._tiled_levels(images) if self.tile else self._levels(images)
