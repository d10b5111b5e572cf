"""From a head's regression outputs to contours and their losses. Both heads share this.

K detections, of all images in turn. See `coder` for box units.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import nms

from eigencontour_d2.data.targets import add_contour_targets
from eigencontour_d2.modeling.coder import PAPER_DIM, ContourCoder, box_sizes
from eigencontour_d2.modeling.instances import ContourMasks, true_outlines
from eigencontour_d2.modeling.ray_step import Rays, RayStep, radii_toward
from eigencontour_d2.shapes.outlines import Outlines

USUAL_MIN_SCORE = 0.05
DUPLICATE_IOU = 0.6  # of two contours' bounds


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


class Contours(NamedTuple):
    """Decoded detections. All but the boxes are in box units."""

    boxes: Tensor  # (K, 4)
    points: Tensor  # (K, N, 2)
    centres: Tensor  # (K, 2)
    coefficients: Tensor  # (K, M)
    quality: Tensor | None  # (K,) the ray step's estimate of each contour's IoU


def star_points(centres: Tensor, radii: Tensor, directions: Tensor, frames: Tensor) -> Tensor:
    """(K, 2, N) vertices. N is last, because work along an axis of two is slow."""
    return centres[..., None] + radii[:, None] * directions.T.contiguous() * frames[..., None]


def bounds(points: Tensor) -> Tensor:
    """(K, 4) boxes round (K, 2, N) points."""
    return torch.cat([points.amin(dim=2), points.amax(dim=2)], dim=1)


def nms_by_class(boxes: Tensor, scores: Tensor, classes: Tensor, threshold: float) -> Tensor:
    """The indices kept, best first. torchvision's `batched_nms` does not export for no boxes."""
    spacing = F.pad(boxes.abs().flatten(), (0, 1)).max() * 2 + 1
    return nms(boxes + classes[:, None] * spacing, scores, threshold)


def contour_iou_loss(radii: Tensor, true_radii: Tensor) -> Tensor:
    """(K,) 1 - IoU of star contours that share their centres."""
    union = torch.maximum(radii, true_radii).square().sum(dim=1)
    return 1 - torch.minimum(radii, true_radii).square().sum(dim=1) / union.clamp(min=1e-9)


def full_precision(tensor: Tensor) -> torch.autocast:
    """Half precision would move coordinates by whole pixels."""
    return torch.autocast(tensor.device.type, enabled=False)


class ContourDecoder(nn.Module):
    @configurable
    def __init__(
        self,
        *,
        coder: ContourCoder,
        ray_step: RayStep | None = None,
        min_score: float = USUAL_MIN_SCORE,
        bitmaps: bool = True,
    ) -> None:
        super().__init__()
        self.coder, self.ray_step, self.min_score, self.bitmaps = coder, ray_step, min_score, bitmaps
        # The ray step supplies the detail, so a head need regress only the rough shape.
        is_rough = ray_step is not None and coder.rival is None
        self.output_size = 2 + (min(coder.room, PAPER_DIM) if is_rough else coder.room)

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

    def _rays(self, step: RayStep, guesses: Guesses) -> Rays:
        boxes = torch.cat(
            [guesses.boxes[:, :2], guesses.boxes[:, :2] + box_sizes(guesses.boxes)], dim=1
        ).detach()
        with full_precision(boxes):
            centres, coefficients = self.coder.from_outputs(guesses.outputs.detach().float(), guesses.classes)
            radii = radii_toward(self.coder.radii(coefficients, guesses.classes), step.directions.T[None])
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
        if self.ray_step is None or guesses.features is None:
            return losses
        picks = [torch.randperm(count)[: self.ray_step.positives_per_image] for count in guesses.counts]
        rows = torch.arange(len(boxes)).split(guesses.counts)
        chosen = guesses.only(
            torch.cat([row[pick] for row, pick in zip(rows, picks, strict=True)]), list(map(len, picks))
        )
        outlines = Outlines.concatenate(
            [each.gt_outlines[pick] for each, pick in zip(matched, picks, strict=True)]
        )
        return losses | self.ray_step.losses(
            guesses.features, guesses.images, self._rays(self.ray_step, chosen), outlines
        )

    def forward(self, guesses: Guesses, limits: Tensor | None = None) -> Contours:
        """With `limits`, each detection's image width and height, the ray step also corrects the boxes."""
        coder, boxes, classes = self.coder, guesses.boxes, guesses.classes
        dim, quality = coder.code.dim, None
        if self.ray_step is not None:
            rays = self._rays(self.ray_step, guesses)
            radii, quality = self.ray_step(guesses.features, guesses.images, rays)
        with full_precision(boxes):
            if self.ray_step is None:
                centres, coefficients = coder.from_outputs(guesses.outputs.float(), classes)
            else:
                if limits is not None:
                    ends = star_points(rays.centres, radii, self.ray_step.directions, rays.frames)
                    boxes = bounds(ends).clamp(min=0).minimum(limits.repeat(1, 2))
                centres = (rays.centres - boxes[:, :2]) / box_sizes(boxes)
                directions = coder.directions.T.contiguous() * (coder.frames(boxes) / rays.frames)[..., None]
                coefficients = coder.project(radii_toward(radii, directions), classes)
            radii = coder.radii(coefficients, classes)
        points = star_points(centres, radii, coder.directions, coder.frames(boxes) / box_sizes(boxes))
        # The ray step may see an object go on past a box that it has not corrected.
        if coder.rule.box_frame and (self.ray_step is None or limits is not None):
            points = points.clamp(0, 1)
        return Contours(boxes, points.transpose(1, 2), centres, coefficients[:, :dim], quality)

    def select(self, found: Contours, scores: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
        """Which of one image's detections to keep, best first, and the final scores of all."""
        if found.quality is not None:
            scores = (scores * found.quality).sqrt()
        # Different boxes on one object often end in the same contour.
        shares = bounds(found.points.transpose(1, 2))
        extents = found.boxes[:, :2].repeat(1, 2) + shares * box_sizes(found.boxes).repeat(1, 2)
        kept = nms_by_class(extents, scores, classes, DUPLICATE_IOU)
        return kept[scores[kept] > self.min_score], scores

    def with_contours(
        self, guesses: Guesses, detections: Sequence[Instances], limits: Tensor | None = None
    ) -> list[Instances]:
        """Each image's detections with their contours, rescored and best first."""
        self.coder.check_for_inference()
        everything, results, start = self(guesses, limits), [], 0
        for instances in detections:
            rows, start = slice(start, start + len(instances)), start + len(instances)
            found = Contours._make(None if values is None else values[rows] for values in everything)
            instances.pred_boxes, instances.pred_contours = Boxes(found.boxes), found.points.contiguous()
            instances.pred_centres, instances.pred_coefficients = found.centres, found.coefficients
            if self.bitmaps:
                instances.pred_masks = ContourMasks(found.points)
            if instances.has("scores") and len(instances):  # boxes that a caller gives have no scores
                kept, instances.scores = self.select(found, instances.scores.float(), instances.pred_classes)
                instances = instances[kept]
            results.append(instances)
        return results
