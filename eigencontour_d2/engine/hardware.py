"""Getting the most from the processor."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from detectron2.config import CfgNode
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

# Not their other subclasses, which may do more. The last is timm's, and holds an activation.
FOLDABLE = ("Conv2d", "Float32Conv", "BatchNorm2d", "BatchNormAct2d")


@cache
def cpu_has_bfloat16() -> bool:
    """Where it is only emulated, it is slower than float32."""
    from llvmlite.binding import get_host_cpu_features

    return platform.machine() in ("x86_64", "AMD64") and bool(get_host_cpu_features().get("avx512bf16"))


def mixed_precision(cfg: CfgNode) -> torch.autocast:
    """For training: float16 on a GPU, and bfloat16 on a CPU that has it."""
    if torch.device(cfg.MODEL.DEVICE).type == "cuda":
        return torch.autocast("cuda", enabled=cfg.SOLVER.AMP.ENABLED)
    is_wanted = cfg.SOLVER.BFLOAT16 or cfg.SOLVER.AMP.ENABLED
    return torch.autocast("cpu", enabled=is_wanted and cpu_has_bfloat16())


@contextmanager
def torch_settings(cfg: CfgNode) -> Iterator[None]:
    """CUDNN_BENCHMARK and FLOAT32_PRECISION, for as long as a job lasts."""
    cudnn, precision = torch.backends.cudnn, cfg.FLOAT32_PRECISION if cfg.MODEL.DEVICE != "cpu" else ""
    allows_tf32 = precision != "highest" if precision else cudnn.allow_tf32
    earlier = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision(precision or earlier)
    try:
        with cudnn.flags(
            cudnn.enabled, cfg.CUDNN_BENCHMARK, deterministic=cudnn.deterministic, allow_tf32=allows_tf32
        ):
            yield
    finally:
        torch.set_float32_matmul_precision(earlier)


@torch.no_grad()
def fold_batch_norms(backbone: nn.Module, device: str) -> None:
    """For inference: merge each batch norm into the convolution whose output it takes.

    Model families arrange their layers freely, so the pairs are found by running the network once.
    """
    # Each output is kept beside its id, so that no other tensor can take that id.
    producers: dict[int, tuple[torch.Tensor, nn.Conv2d]] = {}
    pairs: dict[nn.Module, nn.Conv2d] = {}

    def note(module: nn.Module, inputs: tuple[torch.Tensor, ...], output: torch.Tensor) -> None:
        if isinstance(module, nn.Conv2d):
            producers[id(output)] = (output, module)
        elif id(inputs[0]) in producers:
            pairs[module] = producers[id(inputs[0])][1]

    watched = (module for module in backbone.modules() if type(module).__name__ in FOLDABLE)
    handles = [module.register_forward_hook(note) for module in watched]
    backbone(torch.zeros(1, 3, 64, 64, device=device))
    for handle in handles:
        handle.remove()
    for parent in backbone.modules():
        children = list(parent.children())
        for index, (name, norm) in enumerate(parent.named_children()):
            # Only a norm right after its convolution: before a pre-activation one, a shortcut branches off.
            if isinstance(norm, nn.BatchNorm2d) and index and pairs.get(norm) is children[index - 1]:
                fused = fuse_conv_bn_eval(pairs[norm], norm)
                pairs[norm].weight, pairs[norm].bias = fused.weight, fused.bias
                setattr(parent, name, getattr(norm, "act", nn.Identity()))
