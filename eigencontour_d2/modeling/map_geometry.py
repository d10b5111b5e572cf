"""Boxes, centres, star contours and overlaps of (K, G, G) maps over (K, 4) frames. All of it exports."""

import torch
from torch import Tensor
from torch.nn import functional as F

from eigencontour_d2.modeling.ray_step import ray_ends

RAY_SAMPLES = 24
OVERLAP_SAMPLES = 256
PLASTIC_RATIO = 1.324718  # is to a plane what the golden ratio is to a line


def _middles(maps: Tensor) -> Tensor:
    """(G,) the cells' middles, as shares of a side."""
    return (torch.arange(maps.shape[1], device=maps.device) + 0.5) / maps.shape[1]


def _rises(profiles: Tensor) -> Tensor:
    """Where profiles along the last axis first pass one half, as a share of their length."""
    padded = F.pad(profiles, (1, 0))
    first = (padded > 0.5).float().argmax(dim=2, keepdim=True).clamp(min=1)
    outer, inner = padded.gather(2, first - 1), padded.gather(2, first)
    cells = first - 0.5 - ((inner - 0.5) / (inner - outer).clamp(min=1e-6)).clamp(0, 1)
    return cells[..., 0] / profiles.shape[2]


def map_bounds(maps: Tensor, frames: Tensor) -> Tensor:
    """(K, 4) boxes round the cells that are over one half."""
    profiles = torch.stack([maps.amax(dim=1), maps.amax(dim=2)], dim=1)
    sizes = frames[:, 2:] - frames[:, :2]
    corners = [frames[:, :2] + _rises(profiles) * sizes, frames[:, 2:] - _rises(profiles.flip(2)) * sizes]
    return torch.cat(corners, dim=1)


def map_centres(maps: Tensor, frames: Tensor) -> Tensor:
    """(K, 2) centres of mass."""
    weights = (maps > 0.5) + 1e-6
    profiles = torch.stack([weights.sum(dim=1), weights.sum(dim=2)], dim=1)
    shares = (profiles * _middles(maps)).sum(dim=2) / profiles.sum(dim=2)
    return frames[:, :2] + shares * (frames[:, 2:] - frames[:, :2])


def map_radii(maps: Tensor, frames: Tensor, centres: Tensor, units: Tensor, directions: Tensor) -> Tensor:
    """(K, R) radii of the star contours that hold the maps best, in `units` (K, 2) of pixels."""
    sizes = frames[:, 2:] - frames[:, :2]
    starts = 2 * (centres - frames[:, :2]) / sizes - 1
    speeds = directions * (2 * units / sizes)[:, None]  # (K, R, 2), in the coordinates of `grid_sample`
    steps = ((1 - starts[:, None] * speeds.sign()) / speeds.abs().clamp(min=1e-9)).amin(dim=2) / RAY_SAMPLES
    distances = torch.arange(RAY_SAMPLES, device=maps.device) + 0.5
    grid = starts[:, None, None] + (steps[..., None] * speeds)[:, :, None] * distances[:, None]
    sampled = F.grid_sample(maps[:, None], grid, align_corners=False)[:, 0]
    return ray_ends(12 * (sampled - 0.5)) * steps


class MapOverlaps:
    """Compares pairs of maps, by their indices, on a sample of the first one's cells."""

    def __init__(self, maps: Tensor, frames: Tensor) -> None:
        self.side = side = maps.shape[1]
        self.inside = (maps > 0.5).flatten(1).float()
        self.corners = frames[:, :2, None]
        self.sizes = frames[:, 2:, None] - self.corners
        # The fractions of these rank the cells so that the first few spread evenly over any shape.
        steps = torch.arange(side, device=maps.device) / PLASTIC_RATIO
        ranks = (steps + steps[:, None] / PLASTIC_RATIO).flatten()
        count = min(OVERLAP_SAMPLES, int(side) ** 2)
        priorities, cells = (self.inside * (1 + ranks - ranks.floor())).topk(count, dim=1)
        self.weights = (priorities > 0).float()
        places = (torch.stack([cells % side, cells // side], dim=1) + 0.5) / side
        self.pixels = self.corners + places * self.sizes

    def shares(self, first: Tensor, second: Tensor) -> Tensor:
        """How much of the first the second holds."""
        side = self.side
        x, y = ((self.pixels[first] - self.corners[second]) / self.sizes[second] * side).floor().unbind(1)
        is_on_map = (x.minimum(y) >= 0) & (x.maximum(y) < side)
        held = self.inside.flatten()[second[:, None] * side * side + ((y * side + x) * is_on_map).long()]
        weights = self.weights[first]
        return (held * is_on_map * weights).sum(dim=1) / weights.sum(dim=1).clamp(min=1)

    def ious(self, first: Tensor, second: Tensor) -> Tensor:
        areas = self.inside.sum(dim=1) * self.sizes[:, 0, 0] * self.sizes[:, 1, 0]
        shared = self.shares(first, second) * areas[first]
        return shared / (areas[first] + areas[second] - shared).clamp(min=1e-9)
