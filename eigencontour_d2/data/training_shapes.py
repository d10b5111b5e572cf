"""The hook through which both heads get what they need of the training data, under any trainer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from detectron2.config import CfgNode
from detectron2.data import MetadataCatalog
from detectron2.utils import comm

from eigencontour_d2.data.catalog import get_dataset
from eigencontour_d2.errors import InputError
from eigencontour_d2.inference.preprocessing import network_scale
from eigencontour_d2.io.dataset import Category
from eigencontour_d2.io.fields import shown
from eigencontour_d2.shapes.outlines import Outlines

MAX_SHAPES = 200_000  # of each data set; more would not move the basis
Result = TypeVar("Result")


def on_first_rank(compute: Callable[[], Result]) -> Result:
    """One process computes, so that all have the very same value."""
    return comm.all_gather(compute() if comm.is_main_process() else None)[0]


@dataclass
class TrainingShapes:
    datasets: Sequence[str]  # registered names
    min_size: int = 0  # the network's input, as INPUT.MIN_SIZE_TEST and MAX_SIZE_TEST
    max_size: int = 0
    mirror: bool = True
    scored_on: Sequence[str] = ()  # data sets whose evaluators take the order of classes on trust
    scale: float = 0  # as INPUT.SCALE

    @classmethod
    def from_config(cls, cfg: CfgNode) -> TrainingShapes:
        sizes = (cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST)
        mirror = cfg.INPUT.RANDOM_FLIP == "horizontal"
        return cls(cfg.DATASETS.TRAIN, *sizes, mirror, cfg.DATASETS.TEST, cfg.INPUT.SCALE)

    def categories(self) -> list[Category]:
        if not self.datasets:
            raise InputError("there is no training data; set DATASETS.TRAIN, or to predict, MODEL.WEIGHTS")
        first, *others = map(get_dataset, self.datasets)
        if unlike := [other.source for other in others if other.class_names != first.class_names]:
            raise InputError(f"{first.source} and {unlike[0]} must list the same classes in the same order")
        if not any(dataset.usable.any() for dataset in (first, *others)):
            raise InputError(f"{first.source} has no objects with masks to learn from")
        return first.categories

    def check_scored_classes(self, class_names: list[str]) -> None:
        """Compare with those of `scored_on` that have been loaded, as any that is being scored has."""
        for name in self.scored_on:
            listed = MetadataCatalog.get(name).get("thing_classes")
            if listed and list(listed) != class_names:
                raise InputError(
                    f"{name} lists the classes {shown(listed)}, but the model's are {shown(class_names)}. "
                    "Make the lists equal, or use this plugin's train_net.py, which matches classes by name"
                )

    def sample(self) -> tuple[Outlines, list[str]]:
        """Outlines at the size that the network sees them, and their class names."""
        batches, names = [], []
        for dataset in map(get_dataset, self.datasets):
            chosen = np.flatnonzero(dataset.usable)
            chosen = chosen[:: len(chosen) // MAX_SHAPES + 1]
            sizes = np.array([(image.height, image.width) for image in dataset.images])
            scales = np.array(
                [network_scale(size, self.min_size, self.max_size, self.scale) for size in sizes]
            )
            outlines = dataset.outlines.take(chosen)
            vertex_scales = np.repeat(scales[dataset.image_index[chosen]], np.diff(outlines.vertex_offsets))
            batches.append(outlines.with_vertices(outlines.vertices * vertex_scales[:, None]))
            names += [dataset.categories[index].name for index in dataset.class_index[chosen]]
        return Outlines.concatenate(batches), names
