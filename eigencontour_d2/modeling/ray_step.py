"""The ray step: look along rays from a detection's centre, and end each where the object does.

K detections, R rays, S samples a ray, C channels. Radii are in the units of the caller's frames.
"""

import math
from typing import Any, NamedTuple

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from torch import Tensor, nn
from torch.nn import functional as F

from eigencontour_d2.errors import InputError
from eigencontour_d2.modeling.layers import output_conv
from eigencontour_d2.modeling.sampling import sample_maps
from eigencontour_d2.shapes.outlines import Outlines
from eigencontour_d2.shapes.rays import inside_samples, ray_directions

BOX_MARGIN = 1.35  # rays run on to the edge of the box grown by this factor
DILATIONS = (1, 2, 1)  # of the convolutions, along the angle
REACH = sum(DILATIONS)
PRIOR_SLOPE = 0.7  # logits for each sample's distance inside the coarse contour
OUTPUT_GAIN = 4  # lets the layers overrule that prior within a short schedule
ENTROPY_WEIGHT = 4
MAX_SAMPLES = 64


class Rays(NamedTuple):
    """Where to look, for the detections of all images in turn."""

    counts: list[int]  # detections in each image
    boxes: Tensor  # (K, 4) in pixels
    centres: Tensor  # (K, 2) in pixels, inside the boxes
    frames: Tensor  # (K, 2) pixels for each unit of radius
    radii: Tensor  # (K, R) of the coarse contour
    # For the map step: (K, 2) the places that the head saw them from, and what it says they look like.
    seeds: Any = None
    identities: Any = None


def radii_toward(radii: Tensor, directions: Tensor) -> Tensor:
    """(K, n) multiples of (K or 1, 2, n) `directions` that reach the contours of (K, R) `radii`."""
    x, y = directions.unbind(1)
    length = (x * x + y * y).sqrt()
    # Not atan2, whose ONNX form gives NaN on an axis.
    turns = torch.acos((x / length).nan_to_num().clamp(-1, 1)) / (2 * math.pi)
    places = (torch.where(y < 0, 1 - turns, turns) * radii.shape[1]).expand(radii.shape[0], -1)
    before, looped = places.floor(), torch.cat([radii, radii[:, :2]], dim=1)
    first, second = looped.gather(1, before.long()), looped.gather(1, before.long() + 1)
    return (first + (places - before) * (second - first)) / length


def ray_ends(logits: Tensor) -> Tensor:
    """(K, R) lengths, in samples, that take in the most expected object area for the background."""
    distances = torch.arange(logits.shape[2], device=logits.device) + 0.5
    kept = F.pad(((logits.sigmoid() - 0.5) * distances).cumsum(2), (1, 0)).argmax(2, keepdim=True)
    # The edge lies between the last sample kept and the next, where the logit crosses 0.
    padded = F.pad(logits, (1, 1))
    inner, outer = padded.gather(2, kept).clamp(min=0), (-padded.gather(2, kept + 1)).clamp(min=0)
    return (kept - 0.5 + inner / (inner + outer + 1e-6)).squeeze(2).clamp(min=0)


class RayStep(nn.Module):
    directions: Tensor
    wrapped: Tensor
    distances: Tensor
    core_weights: Tensor

    @configurable
    def __init__(
        self,
        *,
        in_channels: int,
        stride: int,
        image_channels: int = 0,
        rays: int = 48,
        samples: int = 16,
        channels: int = 32,
        positives_per_image: int = 12,
    ) -> None:
        """`in_channels` and `stride` are the feature map's. With `image_channels`, it samples pixels too."""
        super().__init__()
        if not 3 <= samples <= MAX_SAMPLES or rays < 8:
            raise InputError(f"the ray step needs 8 or more RAYS, and from 3 to {MAX_SAMPLES} SAMPLES")
        self.stride, self.positives_per_image = stride, positives_per_image
        self.narrow = nn.Conv2d(in_channels, channels, 1)
        self.hints = nn.Linear(4 + image_channels, channels)
        self.context = nn.Linear(channels, 2 * channels)
        self.convs = nn.ModuleList(
            nn.Conv2d(channels, channels, 3, padding=(0, 1), dilation=(dilation, 1)) for dilation in DILATIONS
        )
        for conv in self.convs:
            nn.init.kaiming_normal_(conv.get_parameter("weight"), nonlinearity="relu")
        self.inside = output_conv(channels, 1)
        self.quality = nn.Sequential(nn.Linear(2 * channels + 2, 64), nn.ReLU(), nn.Linear(64, 1))
        self.register_buffer("directions", torch.tensor(ray_directions(rays)).float(), persistent=False)
        # Repeating a few rays at both ends makes the unpadded convolutions circular.
        self.register_buffer("wrapped", torch.arange(-REACH, rays + REACH) % rays, persistent=False)
        self.register_buffer("distances", torch.arange(samples) + 0.5, persistent=False)
        core = (self.wrapped.bincount()[:, None] * (torch.arange(samples) < samples // 3)).flatten()[None]
        self.register_buffer("core_weights", core / core.sum(), persistent=False)

    @classmethod
    def from_config(cls, cfg: CfgNode, feature: ShapeSpec) -> dict[str, Any]:
        sizes = {key.lower(): value for key, value in cfg.MODEL.CONTOURS.RAY_STEP.items() if key != "ENABLED"}
        return {"in_channels": feature.channels, "stride": feature.stride, **sizes}

    def _box_exits(self, rays: Rays, margin: float) -> Tensor:
        """(K, R) radii at which the rays leave the box, grown about its middle by `margin`."""
        middles = (rays.boxes[:, 2:] + rays.boxes[:, :2]) / 2
        halves = (rays.boxes[:, 2:] - rays.boxes[:, :2]) / 2
        room = margin * halves[..., None] + (middles - rays.centres)[..., None] * self.directions.T.sign()
        speeds = (self.directions.T.abs() * rays.frames[..., None]).clamp(min=1e-9)
        return torch.minimum(*(room.clamp(min=1e-3) / speeds).unbind(1))

    def _look(self, features: Tensor, images: Tensor | None, rays: Rays) -> tuple[Tensor, Tensor, Tensor]:
        """(K, R, S) inside logits, (K, R) lengths of one sample, and (K,) logits of the contour's IoU."""
        steps = self._box_exits(rays, BOX_MARGIN) / len(self.distances)
        # In pixels. x and y are not the last axis, because broadcasting over an axis of two is slow.
        strides = steps[:, None] * self.directions.T * rays.frames[..., None]
        points = rays.centres[..., None] + (strides[..., None] * self.distances).flatten(2)
        # How many samples deep each point lies in the coarse contour, and in the box.
        in_contour = (rays.radii / steps)[..., None] - self.distances
        in_box = (self._box_exits(rays, 1.0) / steps)[..., None] - self.distances
        log_spacing = (strides.square().sum(dim=1).sqrt() + 0.1).log()
        along_ray = self.distances / len(self.distances)

        planes = [(in_contour / 3).tanh(), (in_box / 2).tanh(), log_spacing[..., None], along_ray]
        hints = torch.stack([plane.expand_as(in_box) for plane in planes], dim=1).flatten(2)
        if images is not None:
            hints = torch.cat([hints, sample_maps(images, points, rays.counts).transpose(1, 2)], dim=1)
        hidden = self._convolved(sample_maps(self.narrow(features), points / self.stride, rays.counts), hints)
        logits = OUTPUT_GAIN * self.inside(hidden)[:, 0].float() + PRIOR_SLOPE * in_contour.clamp(-4, 4)
        log_size = log_spacing[:, self.wrapped].mean(dim=1, keepdim=True)
        return logits, steps, self._quality_logits(hidden, logits.detach().sigmoid(), log_size)

    def _convolved(self, sampled: Tensor, hints: Tensor) -> Tensor:
        """(K, C, R, S) hidden maps, from (K, R x S, C) features and (K, hints, R x S) hints."""
        # What the object looks like near its centre tells it from a neighbour of the same class.
        gain, bias = self.context(self.core_weights @ sampled).chunk(2, dim=2)
        hints = F.linear(hints.transpose(1, 2), self.hints.weight)
        offsets = hints + (bias + self.hints.bias.to(bias))  # the two biases are added while they are small
        hidden = torch.addcmul(offsets, sampled.to(hints.dtype), 1 + gain)
        by_ray = hidden.unflatten(1, (len(self.directions), len(self.distances)))
        hidden = by_ray.index_select(1, self.wrapped).permute(0, 3, 1, 2)
        for conv in self.convs:
            hidden = F.relu(conv(hidden), inplace=True)
        return hidden

    def _quality_logits(self, hidden: Tensor, inside: Tensor, size: Tensor) -> Tensor:
        """From the mean features of the object and of all samples, the step's doubt, and the size."""
        cells = hidden.permute(0, 2, 3, 1).flatten(1, 2)
        areas = (inside * self.distances).flatten(1)
        in_object = areas / (areas.sum(dim=1, keepdim=True) + 1e-3)
        pools = torch.stack([in_object, torch.full_like(in_object, 1 / cells.shape[1])], dim=1)
        means = (pools.to(cells.dtype) @ cells).flatten(1)
        doubt = (in_object * (1 - inside.flatten(1))).sum(dim=1, keepdim=True)
        summary = torch.cat([means, 8 * doubt, size], dim=1)
        return self.quality(summary)[:, 0].float()

    def forward(self, features: Tensor, images: Tensor | None, rays: Rays) -> tuple[Tensor, Tensor]:
        """(K, R) corrected radii, and (K,) estimates of each contour's IoU with its object."""
        logits, steps, quality = self._look(features, images, rays)
        return ray_ends(logits) * steps, quality.sigmoid()

    def losses(
        self, features: Tensor, images: Tensor | None, rays: Rays, outlines: Outlines
    ) -> dict[str, Tensor]:
        """`outlines` holds each detection's true shape."""
        logits, steps, quality = self._look(features, images, rays)
        samples = len(self.distances)
        # Twice as far as the step looks, so that what it cannot reach still lowers the IoU.
        centres, frames, lengths = (values.cpu().numpy() for values in (rays.centres, rays.frames, steps))
        is_inside = inside_samples(outlines, centres, frames, lengths, min(2 * samples, MAX_SAMPLES))
        truth = torch.from_numpy(is_inside).to(logits)
        areas = steps[..., None] ** 2 * (torch.arange(truth.shape[2], device=truth.device) + 0.5)
        true_area = (truth * areas).sum(dim=(1, 2))
        truth, areas = truth[..., :samples], areas[..., :samples]

        def iou(inside: Tensor) -> Tensor:
            shared = (inside * truth * areas).sum(dim=(1, 2))
            return shared / ((inside * areas).sum(dim=(1, 2)) + true_area - shared).clamp(min=1e-9)

        entropy = F.binary_cross_entropy_with_logits(logits, truth, reduction="none")
        entropy = (entropy * areas).sum(dim=(1, 2)) / areas.sum(dim=(1, 2))
        reached = iou((self.distances < ray_ends(logits.detach())[..., None]).to(logits))
        count = max(len(logits), 1)
        return {
            "loss_ray": (ENTROPY_WEIGHT * entropy + 1 - iou(logits.sigmoid())).sum() / count,
            "loss_quality": F.binary_cross_entropy_with_logits(quality, reached, reduction="sum") / count,
        }
