"""From a head's regression outputs to contours and their losses. Both heads share this.

K detections, of all images in turn. See `coder` for box units.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.structures import Instances
from torch import Tensor, nn

from eigencontour_d2.data.targets import add_contour_targets
from eigencontour_d2.modeling.coder import PAPER_DIM, ContourCoder, box_sizes
from eigencontour_d2.modeling.instances import ContourMasks, true_outlines
from eigencontour_d2.modeling.ray_step import Rays, RayStep, resampling_matrix
from eigencontour_d2.shapes.outlines import Outlines

QUALITY_POWER = 1.0  # of the ray step's IoU estimate, in a detection's score


class Guesses(NamedTuple):
    """What a head has regressed, and what the ray step may look at."""

    counts: list[int]  # detections in each image
    boxes: Tensor  # (K, 4)
    classes: Tensor  # (K,)
    outputs: Tensor  # (K, 2 + m) for the centre and the leading coefficients
    features: Tensor | None
    images: Tensor | None = None

    def only(self, chosen: Tensor, counts: list[int]) -> "Guesses":
        return self._replace(
            counts=counts,
            boxes=self.boxes[chosen],
            classes=self.classes[chosen],
            outputs=self.outputs[chosen],
        )


def contour_iou_loss(radii: Tensor, true_radii: Tensor) -> Tensor:
    """(K,) 1 - IoU of star contours that share their centres."""
    union = torch.maximum(radii, true_radii).square().sum(dim=1)
    return 1 - torch.minimum(radii, true_radii).square().sum(dim=1) / union.clamp(min=1e-9)


def full_precision(tensor: Tensor) -> torch.autocast:
    """Half precision would move coordinates by whole pixels."""
    return torch.autocast(tensor.device.type, enabled=False)


class ContourDecoder(nn.Module):
    to_step_rays: Tensor
    to_code_rays: Tensor

    @configurable
    def __init__(
        self,
        *,
        coder: ContourCoder,
        ray_step: RayStep | None = None,
        min_score: float = 0.05,
        bitmaps: bool = True,
    ) -> None:
        super().__init__()
        self.coder, self.ray_step, self.min_score, self.bitmaps = coder, ray_step, min_score, bitmaps
        # The ray step supplies the detail, so a head need regress only the rough shape.
        is_rough = ray_step is not None and coder.rival is None
        self.output_size = 2 + (min(coder.room, PAPER_DIM) if is_rough else coder.room)
        if ray_step is not None:
            counts = len(coder.directions), len(ray_step.directions)
            self.register_buffer("to_step_rays", resampling_matrix(*counts), persistent=False)
            self.register_buffer("to_code_rays", resampling_matrix(*counts[::-1]), persistent=False)

    @classmethod
    def from_config(cls, cfg: CfgNode, feature: ShapeSpec | None, image_channels: int = 0) -> dict[str, Any]:
        """`feature` describes the map that the ray step looks at; None for no ray step."""
        ray_step = None
        if feature is not None:
            ray_step = RayStep(
                cfg, in_channels=feature.channels, stride=feature.stride, image_channels=image_channels
            )
        return {"coder": ContourCoder(cfg), "ray_step": ray_step, "bitmaps": cfg.MODEL.CONTOURS.BITMAPS}

    def add_targets(self, targets: Sequence[Instances]) -> None:
        """Encode the ground truth, unless the mapper has."""
        self.coder.prepare()
        for instances in targets:
            if not instances.has("gt_coefficients"):
                which = self.coder.basis_of_class[instances.gt_classes].cpu().numpy()
                add_contour_targets(instances, true_outlines(instances), self.coder.code, which)

    def _rays(self, guesses: Guesses) -> Rays:
        boxes = torch.cat(
            [guesses.boxes[:, :2], guesses.boxes[:, :2] + box_sizes(guesses.boxes)], dim=1
        ).detach()
        with full_precision(boxes):
            centres, coefficients = self.coder.from_outputs(guesses.outputs.detach().float(), guesses.classes)
            radii = self.coder.radii(coefficients, guesses.classes) @ self.to_step_rays
        centres = boxes[:, :2] + centres.clamp(0.05, 0.95) * box_sizes(boxes)
        return Rays(guesses.counts, boxes, centres, self.coder.frames(boxes), radii)

    def losses(self, guesses: Guesses, matched: Sequence[Instances], weights: Tensor) -> dict[str, Tensor]:
        """`matched` holds each guess's ground truth, from `add_targets`. `weights` (K,) sum to at most 1."""
        coder = self.coder
        boxes, centres, coefficients = (
            torch.cat([instances.get(name) for instances in matched])
            for name in ("gt_outline_boxes", "gt_centres", "gt_coefficients")
        )
        with full_precision(boxes):
            found_centres, found = coder.from_outputs(guesses.outputs.float(), guesses.classes)
            true_radii = coder.radii(coefficients / coder.scales(boxes), guesses.classes)
            contour_errors = contour_iou_loss(coder.radii(found, guesses.classes), true_radii)
        centre_errors = (found_centres - (centres - boxes[:, :2]) / box_sizes(boxes)).abs().sum(dim=1)
        losses = {
            "loss_contour": (contour_errors * weights).sum(),
            "loss_centre": (centre_errors * weights).sum(),
        }
        if self.ray_step is None:
            return losses
        picks = [torch.randperm(count)[: self.ray_step.positives_per_image] for count in guesses.counts]
        rows = torch.arange(len(boxes)).split(guesses.counts)
        chosen = guesses.only(
            torch.cat([row[pick] for row, pick in zip(rows, picks, strict=True)]), list(map(len, picks))
        )
        outlines = Outlines.concatenate(
            [each.gt_outlines[pick] for each, pick in zip(matched, picks, strict=True)]
        )
        return losses | self.ray_step.losses(guesses.features, guesses.images, self._rays(chosen), outlines)

    def forward(self, guesses: Guesses) -> tuple[Tensor, Tensor, Tensor]:
        """Contours (K, N, 2) and coefficients (K, M) in box units, and (K,) factors for the scores."""
        coder, boxes, dim = self.coder, guesses.boxes, self.coder.code.dim
        if self.ray_step is not None:
            rays = self._rays(guesses)
            radii, quality = self.ray_step(guesses.features, guesses.images, rays)
        with full_precision(boxes):
            if self.ray_step is None:
                centres, coefficients = coder.from_outputs(guesses.outputs.float(), guesses.classes)
                quality = torch.ones_like(boxes[:, 0])
            else:
                centres = (rays.centres - boxes[:, :2]) / box_sizes(boxes)
                coefficients = coder.project(radii @ self.to_code_rays, guesses.classes)
            radii = coder.radii(coefficients, guesses.classes)
        units = coder.frames(boxes) / box_sizes(boxes)
        contours = centres[:, None] + radii[..., None] * coder.directions * units[:, None]
        if self.ray_step is None and coder.rule.box_frame:  # the ray step may see the object go past its box
            contours = contours.clamp(0, 1)
        return contours, coefficients[:, :dim], quality**QUALITY_POWER

    def with_contours(self, guesses: Guesses, detections: Sequence[Instances]) -> list[Instances]:
        """Each image's detections with their contours, rescored and best first."""
        self.coder.check_for_inference()
        results = []
        fields = (values.split(guesses.counts) for values in self(guesses))
        for instances, contours, coefficients, quality in zip(detections, *fields, strict=True):
            instances.pred_contours, instances.pred_coefficients = contours, coefficients
            if self.bitmaps:
                instances.pred_masks = ContourMasks(contours)
            if instances.has("scores"):  # boxes that a caller gives have none
                instances.scores = instances.scores * quality
                scores, order = instances.scores.sort(descending=True)
                instances = instances[order[scores > self.min_score]]
            results.append(instances)
        return results
