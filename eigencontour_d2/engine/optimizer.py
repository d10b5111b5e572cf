"""AdamW, with Muon's update (Jordan et al. 2024) for hidden layers from random weights, and its schedule.

timm's Muon always orthogonalises in bfloat16, which is over ten times slower on a CPU that lacks it.
"""

import math
from collections import defaultdict
from functools import reduce
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.solver import LRMultiplier, WarmupParamScheduler, build_lr_scheduler
from fvcore.common.param_scheduler import ParamScheduler
from torch import Tensor, nn

from eigencontour_d2.engine.hardware import cpu_has_bfloat16
from eigencontour_d2.engine.models import parts_of
from eigencontour_d2.modeling.backbones.timm_backbone import TimmBackbone

BETAS = (0.9, 0.99)
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # Muon's polynomial, which is steep at 0
ITERATIONS = 5
MIN_MATRIX_SIDE = 32  # narrower layers read the input or write an output, and are left to AdamW
MAX_MATRIX_SIDE = 256  # for wider ones, orthogonalising costs a CPU more than the rest of the step


def _iterated_on_gram(matrix: Tensor) -> Tensor:
    """The iterations' result, for which a wide matrix is multiplied only twice. It needs full float32."""
    linear, cubic, quintic = NEWTON_SCHULZ
    gram = matrix @ matrix.T
    factors: list[Tensor] = []
    for _ in range(ITERATIONS):
        if factors:
            gram = factors[-1] @ gram @ factors[-1]
        factors.append(gram.addmm(gram, gram, beta=cubic, alpha=quintic))
        factors[-1].diagonal().add_(linear)
    return reduce(torch.matmul, reversed(factors)) @ matrix


def orthogonalised(matrix: Tensor) -> Tensor:
    """The same singular vectors, with the singular values brought near 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    if matrix.is_cpu and cpu_has_bfloat16():
        matrix = matrix.bfloat16()
    matrix = matrix / (matrix.norm() + 1e-7)
    if matrix.is_cpu and matrix.dtype == torch.float32 and matrix.shape[1] >= 2 * matrix.shape[0]:
        return _iterated_on_gram(matrix)
    linear, cubic, quintic = NEWTON_SCHULZ
    for _ in range(ITERATIONS):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix


class MuonAdamW(torch.optim.AdamW):
    """In a group with a `muon` factor, a step's root mean square is about that factor times the rate."""

    def __init__(self, groups: list[dict[str, Any]]) -> None:
        super().__init__(groups, betas=BETAS, fused=True)
        self._step_supports_amp_scaling = False  # so that `GradScaler` unscales and checks the gradients

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"] if group.get("muon") else []:
                if weight.grad is not None:
                    self._muon_step(weight, weight.grad, group)
                    weight.grad = None  # AdamW then passes it over
        return super().step(closure)

    def _muon_step(self, weight: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        state = self.state[weight]
        if not state:  # AdamW loads no state that lacks a step
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
        state["momentum"].lerp_(gradient, 1 - BETAS[0])
        direction = orthogonalised(gradient.lerp(state["momentum"], BETAS[0]).flatten(1))
        length = group["lr"] * group["muon"] * math.sqrt(max(direction.shape))
        weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(direction.reshape_as(weight), alpha=length)


def _suits_muon(weight: Tensor) -> bool:
    return weight.ndim > 1 and MIN_MATRIX_SIDE <= min(weight.flatten(1).shape) <= MAX_MATRIX_SIDE


def build_adamw(cfg: CfgNode, model: nn.Module) -> MuonAdamW:
    adamw = cfg.SOLVER.ADAMW
    networks = parts_of(model, TimmBackbone) if cfg.MODEL.TIMM.PRETRAINED else []
    pretrained = {weight for network in networks for weight in network.parameters()}
    groups = defaultdict(list)
    for weight in model.parameters():
        factor = adamw.LR_FACTOR * (adamw.PRETRAINED_FACTOR if weight in pretrained else 1)
        muon = adamw.MUON_FACTOR * (weight not in pretrained and _suits_muon(weight))
        if weight.requires_grad:
            groups[cfg.SOLVER.BASE_LR * factor, weight.ndim > 1, muon].append(weight)
    settings = []
    for (rate, decays, muon), members in sorted(groups.items(), reverse=True):
        decay = adamw.WEIGHT_DECAY * decays
        settings.append({"params": members, "lr": rate, "weight_decay": decay, "muon": muon})
    return MuonAdamW(settings)


class LateDecay(ParamScheduler):
    """1 at first, and then a straight fall to 0 over the last `share` of the schedule."""

    def __init__(self, share: float) -> None:
        self.share = share

    def __call__(self, where: float) -> float:
        return min((1 - where) / self.share, 1)


def build_scheduler(cfg: CfgNode, optimizer: torch.optim.Optimizer) -> torch.optim.lr_scheduler.LRScheduler:
    solver = cfg.SOLVER
    if solver.DECAY_SHARE <= 0 or solver.LR_SCHEDULER_NAME != "WarmupCosineLR":
        return build_lr_scheduler(cfg, optimizer)
    warmup = (solver.WARMUP_FACTOR, min(solver.WARMUP_ITERS / solver.MAX_ITER, 1), solver.WARMUP_METHOD)
    return LRMultiplier(
        optimizer, WarmupParamScheduler(LateDecay(solver.DECAY_SHARE), *warmup), solver.MAX_ITER
    )
