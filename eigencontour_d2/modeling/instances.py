"""Contours in and out of `Instances`.

Ground truth: `gt_outlines`, `gt_centres` (K, 2) and `gt_coefficients` (K, M), all at the input's scale.
Predictions: `pred_contours` (K, N, 2), `pred_centres` and `pred_coefficients`, all in box units, because
detectron2 rescales boxes and masks but no other field.
"""

from __future__ import annotations

from typing import Any

import torch
from detectron2.structures import BitMasks, Boxes, Instances, ROIMasks
from torch import Tensor

from eigencontour_d2.errors import InputError
from eigencontour_d2.inference.predictions import Predictions
from eigencontour_d2.shapes.outlines import Outlines
from eigencontour_d2.shapes.polygons import mask_polygons
from eigencontour_d2.shapes.rle import bitmap_to_rle, polygons_to_rles, rles_to_bitmaps


def in_image(relative: Tensor, boxes: Tensor, size: Tensor) -> Tensor:
    """(K, N, 2) points in pixels, from shares of their boxes, kept inside `size` (width, height)."""
    # With N last, because broadcasting over an axis of two is slow.
    corners, sides = boxes[:, :2, None], boxes[:, 2:, None] - boxes[:, :2, None]
    points = (corners + relative.transpose(1, 2) * sides).clamp(min=0).minimum(size[:, None])
    return points.transpose(1, 2).contiguous()


def contours(instances: Instances) -> Tensor:
    """(K, N, 2) polygons in the coordinates of `instances.image_size`.

    For a model that predicts bitmaps, each is the outer outline of its mask's largest part.
    """
    if instances.has("pred_contours"):
        boxes = instances.pred_boxes.tensor
        return in_image(instances.pred_contours, boxes, boxes.new_tensor(instances.image_size[::-1]))
    if instances.has("pred_masks"):
        return torch.from_numpy(
            mask_polygons(Outlines.from_bitmaps(instances.pred_masks.cpu().numpy()))
        ).float()
    raise InputError("these instances have neither contours nor masks")


def to_predictions(instances: Instances) -> Predictions:
    """Any detectron2 model's output, as arrays."""
    instances = instances.to("cpu")
    height, width = instances.image_size
    result = Predictions(
        height,
        width,
        boxes=instances.pred_boxes.tensor.float().numpy(),
        scores=instances.scores.float().numpy(),
        classes=instances.pred_classes.numpy(),
    )
    if instances.has("pred_contours"):
        result.polygons = contours(instances).numpy()
        result.coefficients = instances.pred_coefficients.numpy()
    elif instances.has("pred_masks"):
        result.masks = [bitmap_to_rle(bitmap) for bitmap in instances.pred_masks.numpy()]
    return result


def true_outlines(instances: Instances) -> Outlines:
    """From this plugin's mapper, or from the masks of detectron2's."""
    if instances.has("gt_outlines"):
        return instances.gt_outlines
    if len(instances) == 0:
        return Outlines.from_segmentations([])
    if not instances.has("gt_masks"):
        raise InputError("contours are learned from masks; set MODEL.MASK_ON True")
    if isinstance(instances.gt_masks, BitMasks):
        return Outlines.from_bitmaps(instances.gt_masks.tensor.cpu().numpy())
    return Outlines.from_segmentations(instances.gt_masks.polygons)


class ContourMasks(ROIMasks):
    """Contours in box units, which detectron2's post-processing rasterises at the output's size."""

    def to(self, device: torch.device) -> ContourMasks:
        return ContourMasks(self.tensor.to(device))

    def __getitem__(self, item: Any) -> ContourMasks:
        return ContourMasks(self.tensor[item])

    def to_bitmasks(self, boxes: Boxes | Tensor, height: int, width: int, threshold: float = 0.5) -> BitMasks:
        corners = boxes.tensor if isinstance(boxes, Boxes) else boxes
        polygons = in_image(self.tensor, corners, corners.new_tensor([width, height])).detach().cpu().numpy()
        bitmaps = rles_to_bitmaps(polygons_to_rles(polygons, height, width), height, width)
        return BitMasks(torch.from_numpy(bitmaps).to(self.device))
