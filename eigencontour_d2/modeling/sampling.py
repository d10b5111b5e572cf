"""Bilinear samples of feature maps, which count as 0 beyond their edges."""

import torch
from torch import Tensor
from torch.nn import functional as F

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
    table, counts = one_map.permute(0, 2, 3, 1).flatten(0, 2), _cell_counts(one_map)
    first = (places - 0.5).floor()
    share, neighbours = places - 0.5 - first, []
    for cells, weights in ((first, 1 - share), (first + 1, share)):
        inside = cells.clamp(min=0).minimum(counts[:, None] - 1)
        neighbours.append((inside.long(), weights * (inside == cells)))
    first_corner, *others = (
        F.embedding(rows[:, 1] * one_map.shape[3] + columns[:, 0], table)
        * (down[:, 1] * across[:, 0])[..., None]
        for rows, down in neighbours
        for columns, across in neighbours
    )
    return sum(others, first_corner)


def sample_maps(maps: Tensor, places: Tensor, counts: list[int]) -> Tensor:
    """(K, n, C) values. `counts` says how many of the K rows of `places` belong to each map."""
    gathers = torch.onnx.is_in_onnx_export() and maps.shape[1] >= MANY_CHANNELS
    sample = gathered_samples if gathers else grid_samples
    if len(counts) == 1:  # a split would fix an exported graph's count of detections
        return sample(maps.float(), places)
    return torch.cat(list(map(sample, maps.float().split(1), places.split(counts))))
