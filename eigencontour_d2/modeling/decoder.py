"""From a head's regression outputs to contours and their losses. Both heads share this.

K detections, of all images in turn. See `coder` for box units.
"""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn

from eigencontour_d2.data.mapper import TARGET_FIELDS, add_contour_targets
from eigencontour_d2.errors import InputError
from eigencontour_d2.manifest import USUAL_MIN_SCORE
from eigencontour_d2.modeling import map_geometry
from eigencontour_d2.modeling.coder import PAPER_DIM, ContourCoder, box_sizes
from eigencontour_d2.modeling.instances import ContourMasks, MapMasks, in_pixels, true_outlines
from eigencontour_d2.modeling.map_step import IDENTITY_SIZE, MapStep, map_frames
from eigencontour_d2.modeling.ray_step import Rays, RayStep, radii_toward
from eigencontour_d2.modeling.suppression import (
    OfPairs,
    covered_shares,
    hull_ious,
    hull_shares,
    nms_by_class,
    nms_by_shape,
)
from eigencontour_d2.shapes.code import contour_iou, star_points
from eigencontour_d2.shapes.outlines import Outlines

DUPLICATE_IOU = 0.6  # of two contours' bounds
DUPLICATE_MAP_IOU = 0.5
HULL_POINTS = 30  # of a contour, that are enough for its turned bounds
RIVAL_BOX_IOU = 0.25  # maps whose boxes overlap less are not compared
# A guess with less than this share of a rival's score is mostly a poor view of the rival's own object.
WEAK_SHARE, WEAK_HULL_IOU = 0.5, 0.45


class Guesses(NamedTuple):
    """What a head has regressed, and what the step may look at."""

    counts: list[int]  # detections in each image
    boxes: Tensor  # (K, 4)
    classes: Tensor  # (K,)
    outputs: Tensor  # (K, 2 + m) for the centre and the leading coefficients, then any for the map step
    features: Tensor | None
    images: Tensor | None = None
    seeds: Any = None  # (K, 2) the places that they were regressed from, if the head has such

    def only(self, chosen: Tensor, counts: list[int]) -> "Guesses":
        rows = (self.boxes[chosen], self.classes[chosen], self.outputs[chosen])
        seeds = None if self.seeds is None else self.seeds[chosen]
        return Guesses(counts, *rows, self.features, self.images, seeds)


class Contours(NamedTuple):
    """Decoded detections. All but the boxes are in box units."""

    boxes: Tensor  # (K, 4)
    points: Tensor  # (K, N, 2)
    centres: Tensor  # (K, 2)
    coefficients: Tensor  # (K, M)
    quality: Tensor | None  # (K,) the step's estimate of each shape's IoU
    maps: Tensor | None = None  # (K, G, G)
    map_frames: Tensor | None = None  # (K, 4)


def bounds(points: Tensor) -> Tensor:
    """(K, 4) boxes round (K, 2, N) points."""
    return torch.cat([points.amin(dim=2), points.amax(dim=2)], dim=1)


def full_precision(tensor: Tensor) -> torch.autocast:
    """Half precision would move coordinates by whole pixels."""
    return torch.autocast(tensor.device.type, enabled=False)


def _joined(images: Sequence[Instances], field: str) -> Tensor:
    return torch.cat([instances.get(field) for instances in images])


def _distinct_contours(found: Contours, scores: Tensor, classes: Tensor) -> tuple[Tensor, OfPairs]:
    """The indices that pass NMS, best first, and what tells how much of one shape another holds."""
    boxes = found.boxes
    extents = in_pixels(bounds(found.points.transpose(1, 2)), boxes)
    points = found.points[:, :: max(int(found.points.shape[1]) // HULL_POINTS, 1)].transpose(1, 2)
    share_inside = partial(hull_shares, boxes[:, :2, None] + points * box_sizes(boxes)[..., None])
    return nms_by_class(extents, scores, classes, DUPLICATE_IOU), share_inside


def _distinct_shapes(found: Contours, scores: Tensor, classes: Tensor) -> tuple[Tensor, OfPairs]:
    """The same, by the maps if there are any. Different boxes on one object often end in the same shape."""
    if found.maps is None or found.map_frames is None:
        return _distinct_contours(found, scores, classes)
    overlaps = map_geometry.MapOverlaps(found.maps, in_pixels(found.map_frames, found.boxes))

    def are_alike(first: Tensor, second: Tensor) -> Tensor:
        return overlaps.ious(first, second) > DUPLICATE_MAP_IOU

    return nms_by_shape(found.boxes, scores, classes, RIVAL_BOX_IOU, are_alike), overlaps.shares


class ContourDecoder(nn.Module):
    @configurable
    def __init__(
        self,
        *,
        coder: ContourCoder,
        ray_step: RayStep | MapStep | None = None,
        min_score: float = USUAL_MIN_SCORE,
        bitmaps: bool = True,
        cover_penalty: float = 0,
    ) -> None:
        super().__init__()
        self.coder, self.ray_step, self.min_score, self.bitmaps = coder, ray_step, min_score, bitmaps
        if not 0 <= cover_penalty <= 1:
            raise InputError(f"MODEL.CONTOURS.COVER_PENALTY must be from 0 to 1, not {cover_penalty}")
        self.cover_penalty = cover_penalty
        # The ray step supplies the detail, so a head need regress only the rough shape.
        is_rough = ray_step is not None and coder.rival is None
        self.contour_size = 2 + (min(coder.room, PAPER_DIM) if is_rough else coder.room)
        self.makes_maps = isinstance(ray_step, MapStep)
        self.output_size = self.contour_size + IDENTITY_SIZE * self.makes_maps
        self._unfitting: list[str] = []
        self._is_checked = False
        self.register_load_state_dict_post_hook(ContourDecoder._note_unfitting_weights)

    def _note_unfitting_weights(self, report: Any) -> None:
        """detectron2 only warns of them, and would go on to predict noise. A decoder is loaded last."""
        missing = [name for name in report.missing_keys if not name.endswith("num_batches_tracked")]
        if not any(name.endswith("coder.description") for name in missing):  # else it is a partial load
            self._unfitting = missing + [name for name in report.unexpected_keys if name.startswith("head.")]
        self._is_checked = False

    def check_for_inference(self) -> None:
        if not self._is_checked:
            _ = self.coder.code
            if self._unfitting:
                raise InputError(f"the weights differ at {self._unfitting[0]}; use their run's config.yaml")
            self.coder.shapes.check_scored_classes(self.coder.classes.names)
            self._is_checked = True

    @classmethod
    def from_config(cls, cfg: CfgNode, feature: ShapeSpec | None, image_channels: int = 0) -> dict[str, Any]:
        """`feature` describes the map that the ray step looks at; None for no ray step."""
        ray_step = None
        if feature is not None:
            ray_step = (MapStep if cfg.MODEL.CONTOURS.MAP_SIDE else RayStep)(
                cfg, feature, image_channels=image_channels
            )
        return {
            "coder": ContourCoder(cfg),
            "ray_step": ray_step,
            "bitmaps": cfg.MODEL.CONTOURS.BITMAPS,
            "cover_penalty": cfg.MODEL.CONTOURS.COVER_PENALTY,
        }

    def add_targets(self, targets: Sequence[Instances]) -> None:
        """Encode the ground truth, unless the mapper has."""
        self.coder.prepare()
        self._unfitting = []  # training fills them in
        for instances in targets:
            if not instances.has("gt_coefficients"):
                which = self.coder.basis_of_class[instances.gt_classes].cpu().numpy()
                add_contour_targets(instances, true_outlines(instances), self.coder.code, which)

    def _regressed(self, outputs: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
        return self.coder.from_outputs(outputs[:, : self.contour_size].float(), classes)

    def distinct_guesses(
        self, guesses: Guesses, scores: Tensor, threshold: float, hull_threshold: float
    ) -> Tensor:
        """Which of one image's guesses are worth the step, best first. `threshold` is on their boxes' IoU."""
        if not isinstance(self.ray_step, MapStep):
            return nms_by_class(guesses.boxes, scores, guesses.classes, threshold)
        rays = self._rays(self.ray_step, guesses)
        points = star_points(rays.centres, rays.radii, self.ray_step.directions, rays.frames)

        def are_alike(first: Tensor, second: Tensor) -> Tensor:
            is_weak = scores[second] < WEAK_SHARE * scores[first]
            bars = torch.where(is_weak, min(hull_threshold, WEAK_HULL_IOU), hull_threshold)
            return hull_ious(points, first, second) > bars

        return nms_by_shape(guesses.boxes, scores, guesses.classes, threshold, are_alike)

    def _rays(self, step: RayStep | MapStep, guesses: Guesses) -> Rays:
        corners = guesses.boxes[:, :2]
        boxes = torch.cat([corners, corners + box_sizes(guesses.boxes)], dim=1).detach()
        with full_precision(boxes):
            centres, coefficients = self._regressed(guesses.outputs.detach(), guesses.classes)
            radii = radii_toward(self.coder.radii(coefficients, guesses.classes), step.directions.T[None])
        centres = boxes[:, :2] + centres.clamp(0.05, 0.95) * box_sizes(boxes)
        seeds = centres if guesses.seeds is None else guesses.seeds
        identities = guesses.outputs[:, self.contour_size :]
        return Rays(guesses.counts, boxes, centres, self.coder.frames(boxes), radii, seeds, identities)

    def losses(self, guesses: Guesses, matched: Sequence[Instances], weights: Tensor) -> dict[str, Tensor]:
        """`matched` holds each guess's ground truth, from `add_targets`. `weights` (K,) sum to at most 1."""
        coder = self.coder
        boxes, centres, coefficients = (_joined(matched, name) for name in TARGET_FIELDS)
        with full_precision(boxes):
            found_centres, found = self._regressed(guesses.outputs, guesses.classes)
            true_radii = coder.radii(coefficients / coder.scales(boxes), guesses.classes)
            contour_errors = 1 - contour_iou(coder.radii(found, guesses.classes), true_radii)
        centre_errors = (found_centres - (centres - boxes[:, :2]) / box_sizes(boxes)).abs().sum(dim=1)
        losses = {"loss_contour": (contour_errors * weights).sum()}
        losses["loss_centre"] = (centre_errors * weights).sum()
        if self.ray_step is None or guesses.features is None:
            return losses
        picks = [torch.randperm(count)[: self.ray_step.positives_per_image] for count in guesses.counts]
        rows = torch.arange(len(boxes)).split(guesses.counts)
        chosen = torch.cat([row[pick] for row, pick in zip(rows, picks, strict=True)])
        rays = self._rays(self.ray_step, guesses.only(chosen, list(map(len, picks))))
        outlines = Outlines.concatenate([instances.gt_outlines for instances in matched])[chosen]
        return losses | self.ray_step.losses(guesses.features, guesses.images, rays, outlines)

    def forward(self, guesses: Guesses, limits: Tensor | None = None) -> Contours:
        """With `limits`, each detection's image width and height, the step also corrects the boxes."""
        step, coder = self.ray_step, self.coder
        boxes, classes = guesses.boxes, guesses.classes
        if step is None:
            with full_precision(boxes):
                return self._contours(boxes, *self._regressed(guesses.outputs, classes), classes, in_box=True)
        rays = self._rays(step, guesses)
        seen, quality = step(guesses.features, guesses.images, rays)
        with full_precision(boxes):
            if self.makes_maps:
                frames = map_frames(rays.boxes)
                centres, extents = (
                    map_geometry.map_centres(seen, frames),
                    map_geometry.map_bounds(seen, frames),
                )
                radii = map_geometry.map_radii(seen, frames, centres, rays.frames, step.directions)
                quality = quality * (seen.amax(dim=(1, 2)) > 0.5)
            else:
                centres, radii = rays.centres, seen
                extents = bounds(star_points(centres, radii, step.directions, rays.frames))
            if limits is not None:
                boxes = extents.clamp(min=0).minimum(limits.repeat(1, 2))
            corners, sizes = boxes[:, :2], box_sizes(boxes)
            directions = coder.directions.T.contiguous() * (coder.frames(boxes) / rays.frames)[..., None]
            coefficients = coder.project(radii_toward(radii, directions), classes)
            # The step may see an object go on past a box that it has not corrected.
            in_box = limits is not None
            found = self._contours(boxes, (centres - corners) / sizes, coefficients, classes, in_box)
        if self.makes_maps:
            found = found._replace(maps=seen, map_frames=(frames - corners.repeat(1, 2)) / sizes.repeat(1, 2))
        return found._replace(quality=quality)

    def _contours(
        self, boxes: Tensor, centres: Tensor, coefficients: Tensor, classes: Tensor, in_box: bool
    ) -> Contours:
        coder = self.coder
        radii = coder.radii(coefficients, classes)
        points = star_points(centres, radii, coder.directions, coder.frames(boxes) / box_sizes(boxes))
        if in_box and coder.rule.box_frame:
            points = points.clamp(0, 1)
        return Contours(boxes, points.transpose(1, 2), centres, coefficients[:, : coder.code.dim], None)

    def select(self, found: Contours, scores: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
        """Which of one image's detections to keep, best first, and the final scores of all."""
        if found.quality is not None:
            scores = (scores * found.quality).sqrt()
        kept, share_inside = _distinct_shapes(found, scores, classes)
        if self.cover_penalty:  # a part or a merger of objects passes NMS
            covered = covered_shares(found.boxes, classes, kept, share_inside)
            lowered = scores[kept] * (1 - self.cover_penalty * covered.square())
            scores = scores.scatter(0, kept, lowered)
            kept = kept[lowered.argsort(descending=True)]
        return kept[scores[kept] > self.min_score], scores

    def with_contours(
        self, guesses: Guesses, detections: Sequence[Instances], limits: Tensor | None = None
    ) -> list[Instances]:
        """Each image's detections with their contours, rescored and best first."""
        self.check_for_inference()
        everything = self(guesses, limits)
        results = []
        for instances, end in zip(detections, accumulate(guesses.counts), strict=True):
            rows = slice(end - len(instances), end)
            found = Contours._make(None if values is None else values[rows] for values in everything)
            instances.pred_boxes, instances.pred_contours = Boxes(found.boxes), found.points.contiguous()
            instances.pred_centres, instances.pred_coefficients = found.centres, found.coefficients
            masks = ContourMasks(found.points)
            if found.maps is not None and found.map_frames is not None:
                instances.pred_maps, instances.pred_map_frames = found.maps, found.map_frames
                masks = MapMasks(found.maps, found.map_frames)
            if self.bitmaps:
                instances.pred_masks = masks
            if instances.has("scores") and len(instances):  # boxes that a caller gives have no scores
                kept, instances.scores = self.select(found, instances.scores.float(), instances.pred_classes)
                instances = instances[kept]
            results.append(instances)
        return results
