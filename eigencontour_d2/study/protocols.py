"""What a descriptor is given, and what it is scored against.

`mask` takes every shape as labelled, and scores against its mask. `paper` follows the authors'
released code: it stretches each box to 256 x 256, drops the shapes that are far from star-convex,
and scores against the 360-ray polygon.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from eigencontour_d2.errors import InputError
from eigencontour_d2.io.dataset import CocoDataset
from eigencontour_d2.metrics.polygon_scores import polygon_ious, score_polygons
from eigencontour_d2.parallel import map_chunks
from eigencontour_d2.shapes.centres import inner_centres
from eigencontour_d2.shapes.code import Profiles, Rule, rule_named
from eigencontour_d2.shapes.compact import in_unit_boxes
from eigencontour_d2.shapes.descriptors import RAYS
from eigencontour_d2.shapes.mask_batch import MaskBatch
from eigencontour_d2.shapes.outlines import Outlines
from eigencontour_d2.shapes.rays import farthest_radii, inside_samples, ray_borders, ray_directions
from eigencontour_d2.shapes.rle import Rle, polygons_to_rles

Result = TypeVar("Result")
CANVAS = 256  # on which boundary F's tolerance is 3 pixels
LEAST_STAR_IOU = 0.85
BATCH = 128
PIXELS = np.ones(2)


def _canvas_centres(outlines: Outlines) -> np.ndarray:
    """The middle of the canvas where the pixels around it are inside the shape, else the inner centre."""
    centres = np.full((len(outlines), 2), CANVAS / 2)
    steps = np.tile([2, 2 * np.sqrt(2)], (len(outlines), 4))  # a first sample lies half a step out
    outside = ~inside_samples(outlines, centres, PIXELS, steps, 1).all(axis=(1, 2))
    centres[outside] = inner_centres(outlines[outside])
    return centres


def _on_canvas(outlines: Outlines) -> tuple[Outlines, np.ndarray]:
    """The stretched shapes that their star hulls fit well, and which they are."""
    unit = in_unit_boxes(outlines)
    stretched = unit.with_vertices(unit.vertices * CANVAS)
    sectors = (ray_borders(stretched, _canvas_centres(stretched), PIXELS, RAYS) ** 2).sum(axis=1)
    # The hull holds the whole shape, so their IoU is the ratio of their areas.
    kept = sectors[::2].sum(axis=0) - sectors[1::2].sum(axis=0) > LEAST_STAR_IOU * sectors[0]
    return stretched[kept], kept


def objects_of_classes(dataset: CocoDataset, classes: Collection[str]) -> np.ndarray:
    """The indices of the usable objects, of all classes or of those named."""
    if unknown := [name for name in classes if name not in dataset.class_names]:
        raise InputError(f"{dataset.source} has no class {unknown[0]!r}; `eigencontour check` lists them")
    wanted = np.array([not classes or name in classes for name in dataset.class_names], bool)
    objects = np.flatnonzero(dataset.usable & wanted[dataset.class_index])
    if len(objects) == 0:
        raise InputError(f"{dataset.source} has no shapes{' of those classes' if classes else ''}")
    return objects


@dataclass(frozen=True, eq=False)
class Specimens:
    """Objects of a data set, ready to be described. Index it for a batch, which caches its rays and masks."""

    dataset: CocoDataset
    objects: np.ndarray  # indices in the data set
    outlines: Outlines
    protocol: str
    code: str

    @classmethod
    def of(
        cls, dataset: CocoDataset, protocol: str = "mask", code: str = "paper", classes: Sequence[str] = ()
    ) -> Specimens:
        """The usable objects, of all classes or of those named."""
        rule_named(code)
        if protocol not in ("mask", "paper"):
            raise InputError(f"there is no protocol {protocol!r}; choose from mask, paper")
        if protocol == "paper" and code != "paper":
            raise InputError(f"the paper protocol has its own centre and rays; score {code!r} by `mask`")
        objects = objects_of_classes(dataset, classes)
        outlines = dataset.outlines[objects]
        if protocol == "mask":
            return cls(dataset, objects, outlines, protocol, code)
        parts, kept = zip(*map_chunks(lambda chunk: _on_canvas(outlines[chunk]), len(objects)), strict=True)
        if not any(map(len, parts)):
            raise InputError(
                f"{dataset.source}: no shape is star-convex enough for the paper protocol; use `mask`"
            )
        return cls(dataset, objects[np.concatenate(kept)], Outlines.concatenate(parts), protocol, code)

    def __len__(self) -> int:
        return len(self.objects)

    def __getitem__(self, chosen: Any) -> Specimens:
        return replace(self, objects=self.objects[chosen], outlines=self.outlines[chosen])

    def map_batches(self, function: Callable[[Specimens], Result]) -> Iterator[Result]:
        return map_chunks(lambda chunk: function(self[chunk]), len(self), BATCH)

    @property
    def rule(self) -> Rule:
        on_canvas = self.protocol == "paper"
        return Rule(_canvas_centres, farthest_radii, box_frame=False) if on_canvas else rule_named(self.code)

    @property
    def class_index(self) -> np.ndarray:
        return self.dataset.class_index[self.objects]

    @cached_property
    def names(self) -> list[str]:
        """Each shape's class name."""
        return [self.dataset.categories[index].name for index in self.class_index.tolist()]

    @property
    def ids(self) -> list[Any]:
        return [self.dataset.annotation_ids[index] for index in self.objects.tolist()]

    def by_class(self) -> dict[str, np.ndarray]:
        """The positions of each class's shapes, the commonest class first."""
        order = np.argsort(self.class_index, kind="stable")
        present, starts = np.unique(self.class_index[order], return_index=True)
        groups = zip(present.tolist(), np.split(order, starts[1:]), strict=True)
        ranked = sorted(groups, key=lambda group: -len(group[1]))
        return {self.dataset.categories[index].name: members for index, members in ranked}

    @cached_property
    def profiles(self) -> Profiles:
        return self.rule.profiles(self.outlines, RAYS)

    def radii(self, rays: int) -> np.ndarray:
        boxes, centres, radii = self.profiles
        return (
            radii if rays == RAYS else self.rule.radii(self.outlines, centres, self.rule.frames(boxes), rays)
        )

    def polygons(self, radii: np.ndarray) -> np.ndarray:
        # With the rays innermost in memory, NumPy's loops are long ones, and much faster.
        directions = np.asfortranarray(ray_directions(radii.shape[1]))
        return self.rule.polygons(self.profiles.boxes, self.profiles.centres, radii, directions)

    @cached_property
    def true_rles(self) -> list[Rle]:
        if self.protocol == "paper":
            return polygons_to_rles(self.polygons(self.profiles.radii), CANVAS, CANVAS)
        return [self.dataset.rle(index) for index in self.objects.tolist()]

    @cached_property
    def truth(self) -> MaskBatch:
        return MaskBatch.from_rles(self.true_rles)

    def scores(self, polygons: np.ndarray) -> np.ndarray:
        """(4, shapes) precision, recall, F and IoU."""
        return np.array(score_polygons(polygons, self.truth))

    def ious(self, polygons: np.ndarray) -> np.ndarray:
        return polygon_ious(polygons, self.truth)
