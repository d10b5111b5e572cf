"""Batches that are mostly of windows seen before, whose frozen features need not be worked out again."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from detectron2.utils import comm
from torch import nn

from eigencontour_d2.engine.models import parts_of
from eigencontour_d2.modeling.backbones.foundation import FrozenTransformer

Batch = list[dict[str, Any]]


def with_replay(cfg: CfgNode, model: nn.Module, batches: Iterable[Batch]) -> Iterable[Batch]:
    """A frozen transformer would take most of a CPU's step. A GPU can afford new windows every time."""
    transformers, side = parts_of(model, FrozenTransformer), cfg.INPUT.WINDOW
    if not (transformers and side and cfg.DATALOADER.REPLAY_MEGABYTES and cfg.MODEL.DEVICE == "cpu"):
        return batches
    window_bytes = transformers[0].bytes_for(side) + 3 * side**2
    room = transformers[0].room = max(cfg.DATALOADER.REPLAY_MEGABYTES * 2**20 // window_bytes, 0)
    size = cfg.SOLVER.IMS_PER_BATCH // comm.get_world_size()
    fresh = min(max(round(size * cfg.DATALOADER.FRESH_SHARE), 1), size)
    return replayed(batches, size, fresh, room)


def replayed(batches: Iterable[Batch], size: int, fresh: int, room: int) -> Iterator[Batch]:
    """Each batch of `size` has `fresh` new inputs, and draws the others from the last `room`."""
    inputs = chain.from_iterable(batches)
    seen: deque[dict[str, Any]] = deque(maxlen=room)
    while True:
        old = [seen[index] for index in np.random.permutation(len(seen))[: size - fresh]]
        new = list(islice(inputs, size - len(old)))
        seen.extend(new)
        yield new + old
