"""Bilinear samples of feature maps, which count as 0 beyond their edges."""

from itertools import product

import torch
from torch import Tensor
from torch.nn import functional as F

X, Y = 0, 1
MANY_CHANNELS = 8  # from here on, gathering rows is quicker than ONNX Runtime's GridSample


def _cell_counts(maps: Tensor) -> Tensor:
    """Width and height as a tensor, so that an exported graph does not fix them."""
    return torch.stack([torch.as_tensor(maps.shape[axis]) for axis in (3, 2)]).to(maps)


def grid_samples(one_map: Tensor, places: Tensor) -> Tensor:
    """(K, n, C) values of a (1, C, H, W) map at (K, 2, n) x and y, in cells from its corner."""
    grid = (places * (2 / _cell_counts(one_map))[:, None] - 1).transpose(1, 2)
    return F.grid_sample(one_map, grid[None], align_corners=False).squeeze(0).permute(1, 2, 0)


def gathered_samples(one_map: Tensor, places: Tensor) -> Tensor:
    """The same, from the rows of a table."""
    table = one_map.permute(0, 2, 3, 1).flatten(0, 2)
    last_cells = _cell_counts(one_map)[:, None] - 1
    before = (places - 0.5).floor()
    share = places - 0.5 - before
    neighbours = []  # the cells before and after each place, along x and y, with their weights
    for cells, weights in ((before, 1 - share), (before + 1, share)):
        on_map = cells.clamp(min=0).minimum(last_cells)
        neighbours.append((on_map.long(), weights * (on_map == cells)))
    corners = []
    for (rows, row_weights), (columns, column_weights) in product(neighbours, neighbours):
        values = F.embedding(rows[:, Y] * one_map.shape[3] + columns[:, X], table)
        corners.append(values * (row_weights[:, Y] * column_weights[:, X])[..., None])
    return sum(corners[1:], corners[0])


def sample_maps(maps: Tensor, places: Tensor, counts: list[int]) -> Tensor:
    """(K, n, C) values. `counts` says how many of the K rows of `places` belong to each map."""
    gathers = torch.onnx.is_in_onnx_export() and maps.shape[1] >= MANY_CHANNELS
    sample = gathered_samples if gathers else grid_samples
    if len(counts) == 1:  # a split would fix an exported graph's count of detections
        return sample(maps.float(), places)
    return torch.cat(list(map(sample, maps.float().split(1), places.split(counts))))
