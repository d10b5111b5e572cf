"""YOLOv3's head, as the paper uses it: each anchor also regresses a centre and M coefficients."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.structures import Instances
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.functional import binary_cross_entropy_with_logits as entropy
from torchvision.ops import box_iou

from eigencontour_d2.data.training_shapes import TrainingShapes, on_first_rank
from eigencontour_d2.modeling import dense_head as dense
from eigencontour_d2.modeling.dense_head import Candidates, DenseHead, Positives
from eigencontour_d2.modeling.layers import conv_block, output_conv

MATCH_IOU = 0.5  # an anchor that fits an object's size this well learns it, as the best anchor does
IGNORE_IOU = 0.5  # a box that overlaps an object this much is not background


def fit_anchors(sizes: np.ndarray, count: int) -> np.ndarray:
    """(count, 2) widths and heights by k-means on their logarithms, from small to large."""
    from sklearn.cluster import KMeans  # slow to import, and needed once

    logs = np.log(sizes.clip(min=1))
    distinct = min(count, len(np.unique(logs, axis=0)))
    clusters = KMeans(distinct, n_init=3, random_state=0).fit(logs)
    anchors = np.resize(np.exp(clusters.cluster_centers_), (count, 2))
    return anchors[np.argsort(anchors.prod(axis=1))]


class AnchorHead(DenseHead):
    anchors: Tensor  # (levels, anchors a level, 2); all 0 until fitted

    @configurable
    def __init__(
        self,
        *,
        input_shapes: Sequence[ShapeSpec],
        num_classes: int,
        contour_size: int,
        anchors_per_level: int = 3,
    ) -> None:
        super().__init__()
        self.strides = [shape.stride for shape in input_shapes]
        self.widths = [4, 1 + num_classes, contour_size]
        self.levels = nn.ModuleList()
        for shape in input_shapes:
            last = output_conv(2 * shape.channels, anchors_per_level * sum(self.widths))
            last.get_parameter("bias").data.view(anchors_per_level, -1)[:, 4] = dense.PRIOR_LOGIT
            self.levels.append(nn.Sequential(conv_block(shape.channels, 2 * shape.channels), last))
        self.register_buffer("anchors", torch.zeros(len(input_shapes), anchors_per_level, 2))

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        return {"anchors_per_level": cfg.MODEL.YOLO.ANCHORS_PER_LEVEL}

    def prepare(self, shapes: TrainingShapes) -> None:
        def fit() -> np.ndarray:
            boxes = shapes.sample()[0].boxes()
            return fit_anchors(boxes[:, 2:] - boxes[:, :2], self.anchors.numel() // 2)

        if not self.anchors.any():
            self.anchors.copy_(torch.from_numpy(on_first_rank(fit)).view_as(self.anchors))

    def _anchor_rows(self, features: Sequence[Tensor]) -> Tensor:
        """(A, 5) x, y, stride, width and height, in the order of the outputs."""
        rows = []
        for maps, stride, sizes in zip(features, self.strides, self.anchors, strict=True):
            points = dense.cell_points(maps, stride)[:, None].expand(-1, len(sizes), -1)
            rows.append(torch.cat([points, sizes.expand(points.shape[0], -1, -1)], dim=2).flatten(0, 1))
        return torch.cat(rows)

    def forward(self, features: Sequence[Tensor]) -> Candidates:
        outputs = [dense.as_rows(maps, sum(self.widths)) for maps in dense.by_level(self.levels, features)]
        offsets, logits, contours = torch.cat(outputs, dim=1).split(self.widths, dim=2)
        anchors = self._anchor_rows(features)
        middles = anchors[:, :2] + (offsets[..., :2].sigmoid() - 0.5) * anchors[:, 2:3]
        halves = anchors[:, 3:] * offsets[..., 2:].clamp(max=6).exp() / 2
        return Candidates(anchors, torch.cat([middles - halves, middles + halves], dim=2), logits, contours)

    def scores(self, logits: Tensor) -> Tensor:
        return logits[..., :1].sigmoid() * logits[..., 1:].sigmoid()

    @staticmethod
    def _assign(anchors: Tensor, boxes: Tensor) -> Positives:
        """The anchors that fit an object's size, in the cells that hold the middle of its box."""
        middles = (boxes[:, None, :2] + boxes[:, None, 2:]) / 2
        sizes = boxes[:, None, 2:] - boxes[:, None, :2]
        in_cell = (middles // anchors[:, 2:3] == anchors[:, :2] // anchors[:, 2:3]).all(dim=2)
        shared = sizes.minimum(anchors[:, 3:]).prod(dim=2)
        fits = shared / (sizes.prod(dim=2) + anchors[:, 3:].prod(dim=1) - shared) * in_cell
        wanted = fits * (fits >= fits.amax(dim=1, keepdim=True).clamp(max=MATCH_IOU))
        claims, objects = F.pad(wanted, (0, 0, 0, 1)).max(dim=0)  # the extra row serves an empty image
        chosen = claims.nonzero()[:, 0]
        return Positives(chosen, objects[chosen], torch.ones_like(claims[chosen]))

    def losses(
        self, candidates: Candidates, targets: Sequence[Instances], ignored: Tensor
    ) -> tuple[dict[str, Tensor], list[Positives]]:
        anchors, boxes, logits, _ = candidates
        is_object, counted = torch.zeros_like(logits[..., 0]), ~ignored
        positives, classes = [], []
        for image, instances in enumerate(targets):
            found = self._assign(anchors, instances.gt_boxes.tensor)
            overlaps = box_iou(instances.gt_boxes.tensor, boxes[image].detach())
            counted[image] &= ~(overlaps > IGNORE_IOU).any(dim=0)
            counted[image, found.candidates] = True
            is_object[image, found.candidates] = 1
            positives.append(found)
            classes.append(instances.gt_classes[found.objects])
        class_logits = dense.pick(logits, positives)[:, 1:]
        wanted = torch.zeros_like(class_logits).scatter_(1, torch.cat(classes)[:, None], 1)
        losses = {
            "loss_objectness": entropy(logits[..., 0], is_object, counted, reduction="sum"),
            "loss_cls": entropy(class_logits, wanted, reduction="sum"),
            "loss_box": dense.box_loss(boxes, positives, targets),
        }
        return {name: loss / max(len(wanted), len(targets)) for name, loss in losses.items()}, positives
