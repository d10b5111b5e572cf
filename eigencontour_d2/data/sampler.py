"""How often training sees each image."""

from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data.samplers import RepeatFactorTrainingSampler

MAX_RATIO = 16  # sparse images must still be seen: they may be the negative examples, or hold a rare class


def crowd_sampler(cfg: CfgNode, records: list[dict[str, Any]] | None) -> RepeatFactorTrainingSampler | None:
    """Repeats crowded images, which hold the most and hardest objects. None leaves it to detectron2."""
    loader = cfg.DATALOADER
    if not (records and loader.CROWD_POWER and loader.SAMPLER_TRAIN == "TrainingSampler"):
        return None
    counts = np.array([len(record["annotations"]) for record in records])
    usual = np.median(counts[counts > 0]) if counts.any() else 1
    factors = (counts / usual).clip(1, MAX_RATIO) ** loader.CROWD_POWER
    return RepeatFactorTrainingSampler(torch.from_numpy(factors))
