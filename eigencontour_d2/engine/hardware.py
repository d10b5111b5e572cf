"""Getting the most from the processor."""

import ctypes
import platform
from functools import cache

import torch
from detectron2.config import CfgNode

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


@cache
def cpu_has_bfloat16() -> bool:
    """Where it is only emulated, it is slower than float32."""
    from llvmlite.binding import get_host_cpu_features

    return platform.machine() in ("x86_64", "AMD64") and bool(get_host_cpu_features().get("avx512bf16"))


def mixed_precision(cfg: CfgNode) -> torch.autocast:
    """For training: float16 on a GPU, and bfloat16 on a CPU that has it."""
    if torch.device(cfg.MODEL.DEVICE).type == "cuda":
        return torch.autocast("cuda", enabled=cfg.SOLVER.AMP.ENABLED)
    return torch.autocast("cpu", enabled=cfg.SOLVER.BFLOAT16 and cpu_has_bfloat16())


def keep_freed_memory() -> None:
    """glibc hands each freed feature map back to the system, and every step then faults it in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 2**25)
        libc.mallopt(M_TRIM_THRESHOLD, 2**30)
