"""The map step: look at a grid of cells over a detection's box, and say how much of each is the object's.

K detections, G cells along a side, C channels. A *frame* is the box that a map covers.
"""

from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from torch import Tensor, nn
from torch.nn import functional as F

from eigencontour_d2.errors import InputError
from eigencontour_d2.modeling.layers import output_conv
from eigencontour_d2.modeling.ray_step import Rays, radii_toward
from eigencontour_d2.modeling.sampling import sample_maps
from eigencontour_d2.shapes.maps import covered_cells, map_margins
from eigencontour_d2.shapes.outlines import Outlines
from eigencontour_d2.shapes.polygons import areas_and_perimeters
from eigencontour_d2.shapes.rays import ray_directions

IDENTITY_SIZE = 16  # the numbers that a head regresses to say what its object looks like
HINTS = 8
RAYS = 48
MAX_SIDE = 256
OUTPUT_GAIN = 4  # lets the logits become sure within a short schedule
PRIOR_LOGIT = -1  # most cells are background
ENTROPY_WEIGHT = 4
TRAINED_CELLS = 48 * 48  # a larger map trains on fewer positives, so that a step takes about as long
CACHED_CELLS = 50_000  # a CPU predicts this many at a time, so that the layers' outputs stay in its cache


def map_frames(boxes: Tensor) -> Tensor:
    margins = map_margins(boxes[:, 2:] - boxes[:, :2])
    return torch.cat([boxes[:, :2] - margins, boxes[:, 2:] + margins], dim=1)


def _conv(in_channels: int, out_channels: int, **options: Any) -> nn.Conv2d:
    conv = nn.Conv2d(in_channels, out_channels, **options)
    nn.init.kaiming_normal_(conv.weight, nonlinearity="relu")
    return conv


class MapStep(nn.Module):
    directions: Tensor
    shares: Tensor

    @configurable
    def __init__(
        self,
        *,
        in_channels: int,
        stride: int,
        image_channels: int = 0,
        side: int = 32,
        channels: int = 32,
        positives_per_image: int = 12,
    ) -> None:
        """`in_channels` and `stride` are the feature map's. With `image_channels`, it samples pixels too."""
        super().__init__()
        if side % 2 or not 8 <= side <= MAX_SIDE:
            raise InputError(f"MODEL.CONTOURS.MAP_SIDE must be 0, or an even number from 8 to {MAX_SIDE}")
        self.stride, self.side = stride, side
        self.positives_per_image = max(round(positives_per_image * min(TRAINED_CELLS / side**2, 1)), 4)
        fine = channels // 2
        self.narrow = nn.Conv2d(in_channels, fine, 1)
        self.hints = nn.Linear(HINTS + image_channels, fine)
        self.widths = [fine, fine, channels, channels]  # of a gain and a bias for each of the two sizes
        self.identity = nn.Linear(IDENTITY_SIZE + 2 * fine, sum(self.widths))
        self.down = _conv(fine, channels, kernel_size=2, stride=2)
        # Together they see across the whole map.
        dilations = [2**power for power in range((side // 8).bit_length())]
        self.context = nn.ModuleList(
            nn.Conv2d(channels, channels, 3, padding=each, dilation=each) for each in [*dilations, 1]
        )
        self.up = nn.Conv2d(channels, fine, 1)
        self.detail = nn.ModuleList(_conv(fine, fine, kernel_size=3, padding=1) for _ in range(2))
        self.inside = output_conv(fine, 1)
        self.quality = nn.Sequential(nn.Linear(2 * channels + 2, 64), nn.ReLU(), nn.Linear(64, 1))
        self.register_buffer("directions", torch.tensor(ray_directions(RAYS)).float(), persistent=False)
        middles = (torch.arange(side) + 0.5) / side
        shares = torch.stack(torch.meshgrid(middles, middles, indexing="xy")).flatten(1)
        self.register_buffer("shares", shares, persistent=False)  # (2, G x G) x and y of each cell's middle

    @classmethod
    def from_config(cls, cfg: CfgNode, feature: ShapeSpec) -> dict[str, Any]:
        contours = cfg.MODEL.CONTOURS
        return {
            "in_channels": feature.channels,
            "stride": feature.stride,
            "side": contours.MAP_SIDE,
            "channels": contours.MAP_CHANNELS,
            "positives_per_image": contours.RAY_STEP.POSITIVES_PER_IMAGE,
        }

    def _hints(self, rays: Rays, points: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
        """(K, G x G, HINTS) that say where each cell lies, and (K, G x G) how near it is to the seed."""
        offsets = (points - rays.centres[..., None]) / rays.frames[..., None]
        reach = radii_toward(rays.radii, offsets + 1e-6).clamp(max=4)  # above 1 inside the coarse contour
        from_seed = points - rays.seeds[..., None]
        near_seed = 2 * (-(from_seed / self.stride).square().sum(dim=1)).exp()
        log_cells = (sizes / self.side).log()
        x, y = 4 * self.shares - 2
        planes = [(2 * reach - 2).tanh(), x, y, *(2 * from_seed / sizes[..., None]).unbind(1), near_seed]
        planes += [log_cells.mean(dim=1, keepdim=True), log_cells[:, :1] - log_cells[:, 1:]]
        return torch.stack([plane.expand_as(reach) for plane in planes], dim=1).transpose(1, 2), near_seed

    def _look(self, features: Tensor, images: Tensor | None, rays: Rays) -> tuple[Tensor, Tensor]:
        """(K, G, G) inside logits, and (K,) logits of the map's IoU, from narrowed features."""
        frames = map_frames(rays.boxes)
        sizes = frames[:, 2:] - frames[:, :2]
        points = frames[:, :2, None] + self.shares * sizes[..., None]
        hints, near_seed = self._hints(rays, points, sizes)
        if images is not None:
            hints = torch.cat([hints, sample_maps(images, points, rays.counts)], dim=2)
        hinted = self.hints(hints)
        sampled = sample_maps(features, points / self.stride, rays.counts).to(hinted.dtype)

        # What the object looks like, to the head and round its seed, tells it from a neighbour.
        weights = near_seed[:, None] + 1e-6
        weights = (weights / weights.sum(dim=2, keepdim=True)).to(hinted.dtype)
        looks = [rays.identities[:, None].to(hinted.dtype), weights @ sampled, weights @ hinted]
        gain, bias, coarse_gain, coarse_bias = self.identity(torch.cat(looks, dim=2)).split(
            self.widths, dim=2
        )
        fine = torch.addcmul(hinted + bias, sampled, 1 + gain)
        fine = fine.unflatten(1, (self.side, self.side)).permute(0, 3, 1, 2)
        coarse = self.down(F.relu(fine)).permute(0, 2, 3, 1)
        coarse = torch.addcmul(coarse_bias[:, None], coarse, 1 + coarse_gain[:, None]).permute(0, 3, 1, 2)

        for conv in self.context:
            coarse = coarse + conv(F.relu(coarse))
        hidden = fine + F.interpolate(self.up(F.relu(coarse)), scale_factor=2.0)
        for conv in self.detail:
            hidden = F.relu(conv(hidden), inplace=True)
        logits = OUTPUT_GAIN * self.inside(hidden)[:, 0].float() + PRIOR_LOGIT
        return logits, self._quality_logits(coarse, logits.detach().sigmoid(), sizes)

    def _quality_logits(self, coarse: Tensor, inside: Tensor, sizes: Tensor) -> Tensor:
        """From the mean features of the object and of all cells, the step's doubt, and the size."""
        cells = F.relu(coarse).permute(0, 2, 3, 1).flatten(1, 2)
        shares = F.avg_pool2d(inside[:, None], 2).flatten(1)
        in_object = shares / (shares.sum(dim=1, keepdim=True) + 1e-3)
        pools = torch.stack([in_object, torch.full_like(in_object, 1 / cells.shape[1])], dim=1)
        doubt = (inside * (1 - inside)).sum(dim=(1, 2)) / (inside.sum(dim=(1, 2)) + 1e-3)
        summary = [
            (pools.to(cells.dtype) @ cells).flatten(1),
            8 * doubt[:, None],
            sizes.log().mean(dim=1, keepdim=True) - 4,
        ]
        return self.quality(torch.cat(summary, dim=1))[:, 0].float()

    def forward(self, features: Tensor, images: Tensor | None, rays: Rays) -> tuple[Tensor, Tensor]:
        """(K, G, G) maps over `map_frames`, and (K,) estimates of each one's IoU with its object."""
        looks = [self._look(*part) for part in self._in_parts(self.narrow(features), images, rays)]
        logits, quality = map(torch.cat, zip(*looks, strict=True))
        return logits.sigmoid(), quality.sigmoid()

    def _in_parts(
        self, features: Tensor, images: Tensor | None, rays: Rays
    ) -> Iterator[tuple[Tensor, Tensor | None, Rays]]:
        size = max(CACHED_CELLS // self.side**2, 1)
        if torch.jit.is_tracing() or not features.is_cpu or sum(rays.counts) <= size:
            yield features, images, rays
            return
        for index, end in enumerate(accumulate(rays.counts)):
            image = None if images is None else images[index, None]
            for start in range(end - rays.counts[index], end, size):
                stop = min(start + size, end)
                yield (
                    features[index, None],
                    image,
                    Rays([stop - start], *(each[start:stop] for each in rays[1:])),
                )

    def losses(
        self, features: Tensor, images: Tensor | None, rays: Rays, outlines: Outlines
    ) -> dict[str, Tensor]:
        """`outlines` holds each detection's true shape."""
        logits, quality = self._look(self.narrow(features), images, rays)
        frames = map_frames(rays.boxes)
        truth = torch.from_numpy(covered_cells(outlines, frames.cpu().numpy(), self.side, self.side)).to(
            logits
        )
        # In cells, and whole, so that what the map cannot reach still lowers the IoU.
        cell_areas = (frames[:, 2:] - frames[:, :2]).prod(dim=1) / self.side**2
        true_areas = torch.from_numpy(areas_and_perimeters(outlines)[:, 0]).to(logits) / cell_areas

        def iou(inside: Tensor) -> Tensor:
            shared = inside.minimum(truth).sum(dim=(1, 2))
            return shared / (inside.sum(dim=(1, 2)) + true_areas - shared).clamp(min=1e-3)

        entropy = F.binary_cross_entropy_with_logits(logits, truth, reduction="none").mean(dim=(1, 2))
        # A thin object fills little of its map, and would otherwise count for little.
        entropy = entropy * (0.3 / truth.mean(dim=(1, 2)).clamp(0.02, 0.3)).sqrt()
        reached = iou((2 * logits.detach().sigmoid() - 0.5).clamp(0, 1)).clamp(max=1)
        count = max(len(logits), 1)
        return {
            "loss_map": (ENTROPY_WEIGHT * entropy + 1 - iou(logits.sigmoid())).sum() / count,
            "loss_quality": F.binary_cross_entropy_with_logits(quality, reached, reduction="sum") / count,
        }
