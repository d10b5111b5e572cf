"""An eigencontour head for any R-CNN with a feature pyramid."""

from collections.abc import Mapping
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_MASK_HEAD_REGISTRY
from detectron2.modeling.poolers import ROIPooler
from detectron2.structures import Instances
from torch import Tensor, nn

from eigencontour_d2.errors import InputError
from eigencontour_d2.modeling.decoder import ContourDecoder, Guesses

POOLED_SIDE = 7
POOLED_CHANNELS = 32
HIDDEN_CHANNELS = 256


@ROI_MASK_HEAD_REGISTRY.register()
class EigenContourMaskHead(nn.Module):
    """Regresses a centre and coefficients from each box's features. It takes the maps, not pooled crops."""

    reads_outlines = True  # tells the mapper that it needs no masks

    @configurable
    def __init__(self, *, input_shape: Mapping[str, ShapeSpec], decoder: ContourDecoder) -> None:
        """`input_shape` runs from fine to coarse; the ray step looks at the finest map."""
        super().__init__()
        self.in_features, self.decoder = list(input_shape), decoder
        shapes = list(input_shape.values())
        # Narrowing before pooling saves most of the pooler's time.
        self.narrow = nn.Conv2d(shapes[0].channels, POOLED_CHANNELS, 1)
        self.pooler = ROIPooler(POOLED_SIDE, [1 / shape.stride for shape in shapes], 1, "ROIAlignV2")
        self.hidden = nn.Sequential(
            nn.Flatten(),
            nn.Linear(POOLED_CHANNELS * POOLED_SIDE**2, HIDDEN_CHANNELS),
            nn.LayerNorm(HIDDEN_CHANNELS),
            nn.ReLU(),
        )
        self.regress = nn.Linear(HIDDEN_CHANNELS, decoder.output_size)
        nn.init.normal_(self.regress.weight, std=0.001)
        nn.init.zeros_(self.regress.bias)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: Mapping[str, ShapeSpec]) -> dict[str, Any]:
        if not isinstance(input_shape, Mapping):
            raise InputError("this head reads an FPN's maps itself; set MODEL.ROI_MASK_HEAD.POOLER_TYPE ''")
        finest = next(iter(input_shape.values())) if cfg.MODEL.CONTOURS.RAY_STEP.ENABLED else None
        decoder = ContourDecoder(cfg, finest, min_score=cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST)
        return {"input_shape": input_shape, "decoder": decoder}

    def forward(self, features: dict[str, Tensor], instances: list[Instances]) -> Any:
        """Losses for foreground proposals in training, and otherwise the detections with contours."""
        if self.training:
            self.decoder.add_targets(instances)
        boxes = [each.proposal_boxes if self.training else each.pred_boxes for each in instances]
        classes = torch.cat([each.gt_classes if self.training else each.pred_classes for each in instances])
        maps = [self.narrow(features[name]).float() for name in self.in_features]
        outputs = self.regress(self.hidden(self.pooler(maps, boxes)))
        all_boxes = torch.cat([each.tensor for each in boxes])
        finest = features[self.in_features[0]]
        guesses = Guesses(list(map(len, instances)), all_boxes, classes, outputs, finest)
        if not self.training:
            return self.decoder.with_contours(guesses, instances)
        weights = torch.full_like(all_boxes[:, 0], 1 / max(len(classes), 1))
        losses = self.decoder.losses(guesses, instances, weights)
        # With no proposal the pooler skips the maps, and distributed training needs every gradient.
        losses["loss_contour"] = losses["loss_contour"] + 0 * maps[-1].mean()
        return losses
