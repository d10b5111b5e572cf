"""Dropping duplicate detections, by their boxes or by their shapes. All of it exports."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import nms

HULL_AXES = 16  # over half a turn; each makes a turned box with the one at a right angle to it
ROUNDS = 4  # of `nms_by_shape`; a chain of rivals that is longer may keep a duplicate or lose an object
COVERED_BOX_SHARE = 0.25  # a detection with less of its box in another's is not covered by it
OfPairs = Callable[[Tensor, Tensor], Tensor]  # a value for each pair of the detections at these indices


def nms_by_class(boxes: Tensor, scores: Tensor, classes: Tensor, threshold: float) -> Tensor:
    """The indices kept, best first. torchvision's `batched_nms` does not export for no boxes."""
    spacing = F.pad(boxes.abs().flatten(), (0, 1)).max() * 2 + 1
    return nms(boxes + classes[:, None] * spacing, scores, threshold)


def _box_areas(boxes: Tensor) -> tuple[Tensor, Tensor]:
    """(K,) each one's, and (K, K) what two share, or at most 0. `box_iou` is slow, with its axis of two."""
    x0, y0, x1, y1 = boxes.T.contiguous()
    widths = (x1[:, None].minimum(x1) - x0[:, None].maximum(x0)).relu()
    return (x1 - x0) * (y1 - y0), widths * (y1[:, None].minimum(y1) - y0[:, None].maximum(y0))


def _rivals(are_near: Tensor, classes: Tensor) -> tuple[Tensor, ...]:
    """The better and the worse of each near pair of one class, among detections that are best first."""
    pairs = are_near.nonzero()
    better, worse = pairs.unbind(1)
    return pairs[(better < worse) & (classes[better] == classes[worse])].unbind(1)


def nms_by_shape(
    boxes: Tensor, scores: Tensor, classes: Tensor, box_threshold: float, are_alike: OfPairs
) -> Tensor:
    """The same, but a detection gives way only to one whose box overlaps it and whose shape is alike too."""
    order = scores.argsort(descending=True)
    areas, shared = _box_areas(boxes[order])
    bars = areas * (box_threshold / (1 + box_threshold))
    better, worse = _rivals(shared > bars[:, None] + bars, classes[order])
    alike = are_alike(order[better], order[worse]).float()
    kept = torch.ones_like(scores)
    for _ in range(ROUNDS):  # one that has itself been dropped drops no other
        kept = (torch.zeros_like(kept).scatter_add(0, worse, kept[better] * alike) == 0).float()
    return order[kept > 0]


def covered_shares(boxes: Tensor, classes: Tensor, ranked: Tensor, share_inside: OfPairs) -> Tensor:
    """For the detections at the `ranked` indices, how much of each the better ones of its class cover."""
    areas, shared = _box_areas(boxes[ranked])
    better, worse = _rivals(shared > COVERED_BOX_SHARE * areas, classes[ranked])
    shares = share_inside(ranked[worse], ranked[better])
    return torch.zeros_like(areas).scatter_add(0, worse, shares).clamp(max=1)


def _hull_areas(points: Tensor, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Of the bounds of (K, 2, N) contours in several orientations: each one's, and what each pair shares."""
    angles = torch.arange(HULL_AXES, device=points.device) * (math.pi / HULL_AXES)
    along = points[:, :1] * angles.cos()[:, None] + points[:, 1:] * angles.sin()[:, None]
    low, high = along.amin(dim=2), along.amax(dim=2)

    def areas(lengths: Tensor) -> Tensor:
        return lengths[:, : HULL_AXES // 2] * lengths[:, HULL_AXES // 2 :]

    overlaps = high[first].minimum(high[second]) - low[first].maximum(low[second])
    return areas(high - low), areas(overlaps.clamp(min=0))


def hull_ious(points: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """For pairs of (K, 2, N) contours, the least IoU of their bounds in any of several orientations."""
    own, shared = _hull_areas(points, first, second)
    return (shared / (own[first] + own[second] - shared).clamp(min=1e-9)).amin(dim=1)


def hull_shares(points: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """Likewise, the least share of the first one's bounds that lies in the second one's."""
    own, shared = _hull_areas(points, first, second)
    return (shared / own[first].clamp(min=1e-9)).amin(dim=1)
