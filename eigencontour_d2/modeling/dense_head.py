"""What the one-stage heads share: B images, A candidates an image, C classes, G objects."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from detectron2.structures import Instances
from torch import Tensor, nn
from torchvision.ops import generalized_box_iou_loss

from eigencontour_d2.data.training_shapes import TrainingShapes

BOX_WEIGHT = 2.5
PRIOR_LOGIT = math.log(0.01 / 0.99)  # few candidates are objects, and training starts from that belief


class Candidates(NamedTuple):
    points: Tensor  # (A, 3) x, y and stride of each candidate's cell
    boxes: Tensor  # (B, A, 4)
    logits: Tensor  # (B, A, C), or with objectness first (B, A, 1 + C)
    contours: Tensor  # (B, A, 2 + m)


class Positives(NamedTuple):
    """The candidates of one image that answer for objects."""

    candidates: Tensor
    objects: Tensor
    weights: Tensor


def cell_points(features: Tensor, stride: int) -> Tensor:
    """(height x width, 3) rows of x, y and stride, for the middles of a map's cells."""
    rows, columns = (torch.arange(side, device=features.device) + 0.5 for side in features.shape[2:])
    y, x = torch.meshgrid(rows, columns, indexing="ij")
    return torch.stack([x, y, torch.ones_like(x)], dim=2).reshape(-1, 3) * stride


def by_level(layers: nn.ModuleList, features: Sequence[Tensor]) -> list[Tensor]:
    return [layer(maps) for layer, maps in zip(layers, features, strict=True)]


def as_rows(maps: Tensor, width: int) -> Tensor:
    """(B, n x width, H, W) maps as (B, H x W x n, width) rows in full precision."""
    return maps.permute(0, 2, 3, 1).reshape(maps.shape[0], -1, width).float()


def inside_boxes(points: Tensor, boxes: Tensor) -> Tensor:
    """(G, A) whether each point lies in each box."""
    x, y = points[:, 0], points[:, 1]
    return (x >= boxes[:, 0:1]) & (x <= boxes[:, 2:3]) & (y >= boxes[:, 1:2]) & (y <= boxes[:, 3:4])


def pick(values: Tensor, positives: Sequence[Positives]) -> Tensor:
    """The positives' rows of a (B, A, ...) tensor, image after image."""
    rows = [found.candidates + image * values.shape[1] for image, found in enumerate(positives)]
    return values.flatten(0, 1).index_select(0, torch.cat(rows))


def box_loss(boxes: Tensor, positives: Sequence[Positives], targets: Sequence[Instances]) -> Tensor:
    """The weighted sum of the positives' GIoU losses."""
    true = [each.gt_boxes.tensor[found.objects] for each, found in zip(targets, positives, strict=True)]
    weights = torch.cat([found.weights for found in positives])
    return BOX_WEIGHT * (generalized_box_iou_loss(pick(boxes, positives), torch.cat(true)) * weights).sum()


class DenseHead(nn.Module):
    """`forward` takes the feature maps from fine to coarse, and gives `Candidates`."""

    def prepare(self, shapes: TrainingShapes) -> None:
        """Learn from the training data whatever must be known before the first step."""

    def scores(self, logits: Tensor) -> Tensor:
        """(..., C) class scores."""
        raise NotImplementedError

    def losses(
        self, candidates: Candidates, targets: Sequence[Instances], ignored: Tensor
    ) -> tuple[dict[str, Tensor], list[Positives]]:
        """`ignored` (B, A) marks the candidates that must not be learned as background."""
        raise NotImplementedError
