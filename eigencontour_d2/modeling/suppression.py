"""Dropping duplicate detections, by their boxes or by their shapes. All of it exports."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import nms

HULL_AXES = 16  # over half a turn; each makes a turned box with the one at a right angle to it
ROUNDS = 4  # of `nms_by_shape`; a chain of rivals that is longer may keep a duplicate or lose an object
PairIous = Callable[[Tensor, Tensor], Tensor]


def nms_by_class(boxes: Tensor, scores: Tensor, classes: Tensor, threshold: float) -> Tensor:
    """The indices kept, best first. torchvision's `batched_nms` does not export for no boxes."""
    spacing = F.pad(boxes.abs().flatten(), (0, 1)).max() * 2 + 1
    return nms(boxes + classes[:, None] * spacing, scores, threshold)


def _overlap(boxes: Tensor, threshold: float) -> Tensor:
    """(K, K) whether two boxes' IoU is over the threshold. `box_iou` is slow, with its last axis of two."""
    x0, y0, x1, y1 = boxes.T.contiguous()
    shared = (x1[:, None].minimum(x1) - x0[:, None].maximum(x0)).relu()
    shared = shared * (y1[:, None].minimum(y1) - y0[:, None].maximum(y0))
    bars = (x1 - x0) * (y1 - y0) * (threshold / (1 + threshold))
    return shared > bars[:, None] + bars


def nms_by_shape(
    boxes: Tensor, scores: Tensor, classes: Tensor, box_threshold: float, are_alike: PairIous
) -> Tensor:
    """The same, but a detection gives way only to one whose box overlaps it and whose shape is alike too."""
    order = scores.argsort(descending=True)
    pairs = _overlap(boxes[order], box_threshold).nonzero()
    better, worse = pairs.unbind(1)
    better, worse = pairs[(better < worse) & (classes[order[better]] == classes[order[worse]])].unbind(1)
    alike = are_alike(order[better], order[worse]).float()
    kept = torch.ones_like(scores)
    for _ in range(ROUNDS):  # one that has itself been dropped drops no other
        kept = (torch.zeros_like(kept).scatter_add(0, worse, kept[better] * alike) == 0).float()
    return order[kept > 0]


def hull_ious(points: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """For pairs of (K, 2, N) contours, the least IoU of their bounds in any of several orientations."""
    angles = torch.arange(HULL_AXES, device=points.device) * (math.pi / HULL_AXES)
    along = points[:, :1] * angles.cos()[:, None] + points[:, 1:] * angles.sin()[:, None]
    low, high = along.amin(dim=2), along.amax(dim=2)

    def areas(lengths: Tensor) -> Tensor:
        return lengths[:, : HULL_AXES // 2] * lengths[:, HULL_AXES // 2 :]

    shared = areas((high[first].minimum(high[second]) - low[first].maximum(low[second])).clamp(min=0))
    own = areas(high - low)
    return (shared / (own[first] + own[second] - shared).clamp(min=1e-9)).amin(dim=1)
