"""An anchor-free head: each object is learned by the few cells that already predict it best."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.structures import Instances
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import box_iou

from eigencontour_d2.errors import InputError
from eigencontour_d2.modeling import dense_head as dense
from eigencontour_d2.modeling.dense_head import Candidates, DenseHead, Positives
from eigencontour_d2.modeling.layers import conv_block, output_conv
from eigencontour_d2.shapes.maps import covered_cells
from eigencontour_d2.shapes.outlines import Outlines

CELLS_PER_OBJECT = 8
CLASS_WEIGHT = 5
# A cell's fitness is score ** SCORE_POWER x IoU ** IOU_POWER, as in TOOD (Feng et al. 2021).
SCORE_POWER, IOU_POWER = 0.5, 4


@torch.no_grad()
def assign(
    points: Tensor,
    boxes: Tensor,
    scores: Tensor,
    true_boxes: Tensor,
    classes: Tensor,
    touched: Tensor,
) -> Positives:
    """One image's positives. A weight is also the score to learn: at best, the object's best IoU.

    `touched` (G, A) marks the cells that each object may take. One with none may take any in its box.
    """
    if len(true_boxes) == 0:
        return Positives(classes, classes, scores.new_zeros(0))
    # An object smaller than a cell still gets the cells next to it.
    middles, reach = (true_boxes[:, :2] + true_boxes[:, 2:]) / 2, points[:, 2].min() * 0.75
    corners = [true_boxes[:, :2].minimum(middles - reach), true_boxes[:, 2:].maximum(middles + reach)]
    is_near = dense.inside_boxes(points, torch.cat(corners, dim=1))
    is_near = touched | (is_near & ~touched.any(dim=1, keepdim=True))
    ious = box_iou(true_boxes, boxes).nan_to_num().clamp(1e-3, 1)
    fitness = scores[:, classes].T.clamp(min=1e-6) ** SCORE_POWER * ious**IOU_POWER * is_near
    best = fitness.topk(min(CELLS_PER_OBJECT, len(points)), dim=1)
    wanted = torch.zeros_like(fitness).scatter_(1, best.indices, (best.values > 0).to(fitness))
    claims, objects = (wanted * ious).max(dim=0)
    cells = claims.nonzero()[:, 0]
    objects, fitness = objects[cells], fitness[objects[cells], cells]

    def objects_best(values: Tensor) -> Tensor:
        return values.new_zeros(len(classes)).scatter_reduce_(0, objects, values, "amax")[objects]

    # The floor keeps an object in the loss while no box fits it yet.
    best_ious = objects_best(claims[cells]).clamp(min=0.2)
    return Positives(cells, objects, fitness / objects_best(fitness) * best_ious)


def _cells_on_objects(outlines: Outlines, points: Tensor, finest: int) -> Tensor:
    """(G, A) whether each cell's middle lies on each object, which tells it from a neighbour."""
    columns, rows = (points[points[:, 2] == finest][-1, :2] / finest + 0.5).long().tolist()
    # Squares of half the finest side, around the middles of the cells of every level.
    frame = finest * np.array([-0.25, -0.25, columns + 0.25, rows + 0.25])
    covered = torch.from_numpy(covered_cells(outlines, frame, 2 * rows + 1, 2 * columns + 1))
    x, y = (2 * points[:, :2] / finest).round().long().T
    shares = covered.to(points.device)[:, y.clamp(max=2 * rows), x.clamp(max=2 * columns)]
    return shares > 0.5 * shares.amax(dim=1, keepdim=True)  # a thin object fills no square


def _towers(channels: int, levels: int) -> nn.ModuleList:
    """The levels share a convolution, and each keeps a batch norm of its own."""
    towers = nn.ModuleList(nn.Sequential(conv_block(channels, channels)) for _ in range(levels))
    for tower in towers:
        tower.get_submodule("0.0").weight = towers.get_parameter("0.0.0.weight")
    return towers


def _rows(last: nn.Conv2d, levels: Sequence[Tensor]) -> Tensor:
    return torch.cat([dense.as_rows(last(maps), last.out_channels) for maps in levels], dim=1)


class PointHead(DenseHead):
    @configurable
    def __init__(
        self,
        *,
        input_shapes: Sequence[ShapeSpec],
        num_classes: int,
        contour_size: int,
        one_tower: bool = False,
    ) -> None:
        """With `one_tower`, the classes are read from the same hidden layer as the shapes."""
        super().__init__()
        channels = input_shapes[0].channels
        if any(shape.channels != channels for shape in input_shapes):
            raise InputError("PointHead shares its weights over levels, so they need the same channel count")
        self.strides = [shape.stride for shape in input_shapes]
        self.class_towers = None if one_tower else _towers(channels, len(input_shapes))
        self.shape_towers = _towers(channels, len(input_shapes))
        self.classify = output_conv(channels, num_classes)
        self.regress = output_conv(channels, 4 + contour_size)
        nn.init.constant_(self.classify.get_parameter("bias"), dense.PRIOR_LOGIT)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        return {"one_tower": cfg.MODEL.YOLO.ONE_TOWER}

    def forward(self, features: Sequence[Tensor]) -> Candidates:
        points = torch.cat(list(map(dense.cell_points, features, self.strides)))
        for_shapes = dense.by_level(self.shape_towers, features)
        for_classes = dense.by_level(self.class_towers, features) if self.class_towers else for_shapes
        logits, outputs = _rows(self.classify, for_classes), _rows(self.regress, for_shapes)
        # A side may lie up to half a cell behind the point, so that a cell beside a tiny object can find it.
        sides = (2.5 * outputs[..., :4].clamp(max=6).exp() - 0.5) * points[:, 2:]
        boxes = torch.cat([points[:, :2] - sides[..., :2], points[:, :2] + sides[..., 2:]], dim=2)
        return Candidates(points, boxes, logits, outputs[..., 4:])

    def scores(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def losses(
        self, candidates: Candidates, targets: Sequence[Instances], ignored: Tensor
    ) -> tuple[dict[str, Tensor], list[Positives]]:
        points, boxes, logits, _ = candidates
        scores = logits.detach().sigmoid()
        wanted, counted, positives = torch.zeros_like(scores), ~ignored, []
        for image, instances in enumerate(targets):
            classes = instances.gt_classes
            touched = _cells_on_objects(instances.gt_outlines, points, self.strides[0])
            found = assign(points, boxes[image], scores[image], instances.gt_boxes.tensor, classes, touched)
            wanted[image, found.candidates, classes[found.objects]] = found.weights
            counted[image, found.candidates] = True
            positives.append(found)
        # Quality focal loss (Li et al. 2020).
        entropy = F.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
        class_loss = (entropy * (logits.sigmoid() - wanted).square() * counted[..., None]).sum()
        total = wanted.sum().clamp(min=len(targets))
        losses = {
            "loss_cls": CLASS_WEIGHT * class_loss,
            "loss_box": dense.box_loss(boxes, positives, targets),
        }
        return {name: loss / total for name, loss in losses.items()}, positives
