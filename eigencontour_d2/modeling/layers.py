"""Building blocks."""

import torch
from detectron2.layers import DeformConv, ModulatedDeformConv
from torch import nn


class Float32Conv(nn.Conv2d):
    """On a CPU, a strided depthwise convolution's backward pass is several times slower in bfloat16."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not torch.is_autocast_enabled("cpu"):
            return super().forward(input)
        with torch.autocast("cpu", enabled=False):
            return super().forward(input.float()).to(input.dtype)


class PixelMlp(nn.Module):
    """ConvNeXt's two 1 x 1 convolutions, as matrix products. In float32 a CPU takes a sixth less time so."""

    def __init__(self, fc1: nn.Conv2d, act: nn.Module, fc2: nn.Conv2d) -> None:
        super().__init__()
        self.fc1, self.act, self.fc2 = fc1, act, fc2  # timm's names, which checkpoints hold

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        pixels = maps.permute(0, 2, 3, 1)
        hidden = self.act(nn.functional.linear(pixels, self.fc1.weight.flatten(1), self.fc1.bias))
        return nn.functional.linear(hidden, self.fc2.weight.flatten(1), self.fc2.bias).permute(0, 3, 1, 2)


def quickest_layout(network: nn.Module) -> torch.memory_format:
    """Channels last, except with deformable convolutions, whose CUDA kernels need contiguous tensors."""
    deforms = any(isinstance(layer, DeformConv | ModulatedDeformConv) for layer in network.modules())
    return torch.contiguous_format if deforms else torch.channels_last


def padded_to(images: torch.Tensor, height: int, width: int) -> torch.Tensor:
    return nn.functional.pad(images, (0, width - images.shape[3], 0, height - images.shape[2]))


def conv_block(in_channels: int, out_channels: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    """Darknet's unit: convolution, batch norm, leaky ReLU."""
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel, stride, kernel // 2, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.LeakyReLU(0.1, inplace=True),
    )


def output_conv(in_channels: int, out_channels: int) -> nn.Conv2d:
    """A 1 x 1 convolution that starts by predicting next to nothing."""
    conv = nn.Conv2d(in_channels, out_channels, 1)
    nn.init.normal_(conv.weight, std=0.01)
    nn.init.zeros_(conv.get_parameter("bias"))
    return conv
