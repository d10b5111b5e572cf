"""Any timm model as a detectron2 backbone."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch.nn import functional as F

from eigencontour_d2.errors import InputError
from eigencontour_d2.modeling.layers import Float32Conv

STRIDES = {"res2": 4, "res3": 8, "res4": 16, "res5": 32}
# Transformers take images of any size only when asked, and each family is asked in its own way.
ANY_SIZE_OPTIONS: tuple[dict[str, Any], ...] = (
    {"dynamic_img_size": True, "strict_img_size": False},
    {"dynamic_img_size": True},
    {},
)


def _feature_network(name: str, pretrained: bool, **settings: Any) -> Any:
    import timm  # slow to import, and not every model needs it

    if not name.startswith(("hf-hub:", "local-dir:")) and not timm.is_model(name):
        raise InputError(f"timm has no model {name!r}; `timm.list_models(pretrained=True)` lists the names")
    fixed_size = getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False)
    for options in ANY_SIZE_OPTIONS if fixed_size else ({},):
        try:
            return timm.create_model(name, features_only=True, pretrained=pretrained, **options, **settings)
        except TypeError:
            continue
        except Exception as error:  # the hub client's errors share no narrower base
            advice = (
                " Without a network, set MODEL.TIMM.PRETRAINED False, or give MODEL.WEIGHTS." * pretrained
            )
            raise InputError(f"cannot load timm's {name}: {str(error).splitlines()[0]}{advice}") from None
    raise InputError(f"timm's {name} does not offer feature maps")


def _shortened_network(name: str, pretrained: bool, max_stride: int) -> Any:
    reductions = _feature_network(name, False).feature_info.reduction()
    wanted = [index for index, reduction in enumerate(reductions) if reduction <= max_stride]
    if len(wanted) in (0, len(reductions)):
        return _feature_network(name, pretrained)
    network = _feature_network(name, pretrained, out_indices=wanted)
    if last_stage := network.feature_info.info[wanted[-1]].get("stage"):
        del network.blocks[last_stage:]  # the MobileNet and EfficientNet families would still run them
    return network


@BACKBONE_REGISTRY.register()
class TimmBackbone(Backbone):
    """Gives `res2` to `res5`. A stride that the model lacks, as a plain ViT does, is resampled."""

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
        self.network = (
            _shortened_network(name, pretrained, max_stride)
            if max_stride
            else _feature_network(name, pretrained)
        )
        self.bgr, self.freeze_norms = bgr, freeze_norms
        strides = {name: stride for name, stride in STRIDES.items() if stride <= (max_stride or stride)}
        self.channels_last = getattr(self.network, "output_fmt", "NCHW") == "NHWC"
        mean, std = (torch.tensor(list(values)[:: -1 if bgr else 1]) for values in (pixel_mean, pixel_std))
        own_mean, own_std = (255 * torch.tensor(self.network.pretrained_cfg[key]) for key in ("mean", "std"))
        self.register_buffer("scale", (std / own_std).view(-1, 1, 1), persistent=False)
        self.register_buffer("shift", ((mean - own_mean) / own_std).view(-1, 1, 1), persistent=False)
        self.converts = bgr or not (torch.allclose(mean, own_mean) and torch.allclose(std, own_std))

        self.reductions = self.network.feature_info.reduction()
        self.sources = {  # the deepest of the maps whose stride is nearest
            name: max(
                enumerate(self.reductions), key=lambda item: (-abs(math.log2(item[1] / stride)), item[0])
            )[0]
            for name, stride in strides.items()
        }
        channels = self.network.feature_info.channels()
        self._out_features = list(strides)
        self._out_feature_strides = strides
        self._out_feature_channels = {name: channels[index] for name, index in self.sources.items()}
        self._freeze(2**freeze_at)
        for layer in self.network.modules():
            if isinstance(layer, torch.nn.Conv2d) and layer.groups == layer.in_channels > 1:
                if freeze_depthwise:
                    layer.requires_grad_(False)
                if type(layer) is torch.nn.Conv2d and max(layer.stride) > 1:
                    layer.__class__ = Float32Conv
        self.train()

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
            features = self.network.eval()(torch.zeros(1, 3, 64, 64))[early[-1]]
            gradients = torch.autograd.grad(features.sum(), parameters, allow_unused=True)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.requires_grad_(gradient is None)

    def forward(self, images: torch.Tensor) -> dict[str, torch.Tensor]:
        if self.converts:
            images = (images.flip(1) if self.bgr else images) * self.scale + self.shift
        maps, outputs = self.network(images), {}
        for name, index in self.sources.items():
            features = maps[index].permute(0, 3, 1, 2) if self.channels_last else maps[index]
            if self.reductions[index] != STRIDES[name]:
                size = [side // STRIDES[name] for side in images.shape[-2:]]
                features = F.interpolate(features, size, mode="bilinear")
            outputs[name] = features
        return outputs
