"""Contours in and out of `Instances`.

Ground truth: `gt_outlines`, `gt_centres` (K, 2) and `gt_coefficients` (K, M), all at the input's scale.
Predictions: `pred_contours` (K, N, 2), `pred_centres`, `pred_coefficients` and, from the map step,
`pred_maps` over `pred_map_frames`. All are in box units, because detectron2 rescales only boxes and masks.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from detectron2.structures import BitMasks, Boxes, Instances, ROIMasks
from torch import Tensor

from eigencontour_d2.errors import InputError
from eigencontour_d2.inference.predictions import Predictions
from eigencontour_d2.modeling.coder import box_sizes
from eigencontour_d2.shapes.maps import outlines_of_maps
from eigencontour_d2.shapes.outlines import Outlines
from eigencontour_d2.shapes.polygons import mask_polygons
from eigencontour_d2.shapes.rle import Rle, polygons_to_rles, rles_to_bitmaps

BOX_CORNERS = [[0, 1], [2, 1], [2, 3], [0, 3]]


def in_image(relative: Tensor, boxes: Tensor, size: Tensor) -> Tensor:
    """(K, N, 2) points in pixels, from shares of their boxes, kept inside `size` (width, height)."""
    # With N last, because broadcasting over an axis of two is slow.
    corners, sides = boxes[:, :2, None], boxes[:, 2:, None] - boxes[:, :2, None]
    points = (corners + relative.transpose(1, 2) * sides).clamp(min=0).minimum(size[:, None])
    return points.transpose(1, 2).contiguous()


def in_pixels(shares: Tensor, boxes: Tensor) -> Tensor:
    """(K, 4) corners in pixels, from shares of their boxes."""
    return boxes[:, :2].repeat(1, 2) + shares * box_sizes(boxes).repeat(1, 2)


def _traced(maps: Tensor, frames: Tensor, boxes: Tensor, height: int, width: int) -> Outlines:
    return outlines_of_maps(
        maps.detach().cpu().numpy(), in_pixels(frames, boxes).detach().cpu().numpy(), height, width
    )


def contours(instances: Instances) -> Tensor:
    """(K, N, 2) polygons in the coordinates of `instances.image_size`.

    Args:
        instances: any model's output. For bitmaps, each polygon is the outline of a mask's largest part.

    >>> from detectron2.engine import DefaultPredictor
    >>> predictor = DefaultPredictor(get_config("demo", ["MODEL.WEIGHTS", "run/model_final.pth"]))
    >>> tuple(contours(predictor(read_image("photo.jpg")[:, :, ::-1])["instances"][:2]).shape)
    (2, 360, 2)
    """
    if instances.has("pred_contours"):
        boxes = instances.pred_boxes.tensor
        return in_image(instances.pred_contours, boxes, boxes.new_tensor(instances.image_size[::-1]))
    if instances.has("pred_masks"):
        shapes = Outlines.from_bitmaps(instances.pred_masks.cpu().numpy())
        return torch.from_numpy(mask_polygons(shapes)).float()
    raise InputError("these instances have neither contours nor masks")


def to_predictions(instances: Instances) -> Predictions:
    """Any detectron2 model's output, as arrays."""
    instances = instances.to("cpu")
    boxes = instances.pred_boxes.tensor.float().numpy()
    scores, classes = instances.scores.float().numpy(), instances.pred_classes.numpy()
    height, width = instances.image_size
    found = partial(Predictions, height, width, boxes, scores, classes)
    if instances.has("pred_contours"):
        polygons = contours(instances).numpy()
        shapes = Outlines.from_polygons(polygons)
        if instances.has("pred_maps"):
            shapes = _traced(
                instances.pred_maps, instances.pred_map_frames, instances.pred_boxes.tensor, height, width
            )
        return found(shapes, polygons, instances.pred_coefficients.numpy())
    if instances.has("pred_masks"):
        return found(Outlines.from_bitmaps(instances.pred_masks.numpy()))
    return found(Outlines.from_polygons(boxes[:, BOX_CORNERS]), has_masks=False)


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

    def _rles(self, boxes: Tensor, height: int, width: int) -> list[Rle]:
        polygons = in_image(self.tensor, boxes, boxes.new_tensor([width, height]))
        return polygons_to_rles(polygons.detach().cpu().numpy(), height, width)

    def to_bitmasks(self, boxes: Boxes | Tensor, height: int, width: int, threshold: float = 0.5) -> BitMasks:
        rles = self._rles(boxes.tensor if isinstance(boxes, Boxes) else boxes, height, width)
        return BitMasks(torch.from_numpy(rles_to_bitmaps(rles, height, width)).to(self.device))


class MapMasks(ContourMasks):
    """The same for maps, over frames in box units."""

    def __init__(self, maps: Tensor, frames: Tensor) -> None:
        super().__init__(maps)
        self.frames = frames

    def to(self, device: torch.device) -> MapMasks:
        return MapMasks(self.tensor.to(device), self.frames.to(device))

    def __getitem__(self, item: Any) -> MapMasks:
        return MapMasks(self.tensor[item], self.frames[item])

    def _rles(self, boxes: Tensor, height: int, width: int) -> list[Rle]:
        return _traced(self.tensor, self.frames, boxes, height, width).rles(height, width)
