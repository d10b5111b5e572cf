"""What `analyze` works out: a data set's shapes in a shape space, their clusters, and their groups."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from eigencontour_d2.errors import InputError
from eigencontour_d2.files import PathLike
from eigencontour_d2.io.dataset import CocoDataset
from eigencontour_d2.io.groups import file_of, read_groups
from eigencontour_d2.shapes.alignment import spectra_of
from eigencontour_d2.shapes.measures import touch_border
from eigencontour_d2.shapes.outlines import Outlines
from eigencontour_d2.shapes.space import ShapeSpace
from eigencontour_d2.study.clustering import Clusters, k_means
from eigencontour_d2.study.differences import Members, classifier_features, held_out_auc, permutation_p
from eigencontour_d2.study.protocols import objects_of_classes

MIN_SAMPLES = 2  # of a group that is compared


def pixel_sides(dataset: CocoDataset) -> tuple[np.ndarray, str]:
    """(images, 2) a pixel's width and height, and their unit. Mixed units leave a ratio, and no unit."""
    sizes = [image.pixel_size or (1, 1, "px") for image in dataset.images]
    sides, units = np.array([size[:2] for size in sizes], float), {size[2] for size in sizes}
    return (sides, units.pop()) if len(units) == 1 else (sides / np.sqrt(sides.prod(axis=1))[:, None], "")


def _is_cut(dataset: CocoDataset) -> np.ndarray:
    """A prediction may stop a pixel short of the edge, and labelling tools stop a polygon there."""
    may_stop_short = dataset.is_predicted | (np.diff(dataset.polygons.shape_offsets) > 0)
    boxes = dataset.outlines.boxes() + 0.01 * may_stop_short[:, None] * np.array([-1, -1, 1, 1])
    return touch_border(boxes, dataset.frame_sizes())


@dataclass(eq=False)
class Analysis:
    dataset: CocoDataset
    objects: np.ndarray  # those of the data set that are analysed; all columns below follow them
    outlines: Outlines  # in true proportions
    left_out: dict[str, int]
    space: ShapeSpace
    spectra: np.ndarray  # aligned
    group_names: list[str]
    groups: np.ndarray  # -1 for none
    samples: np.ndarray
    cluster_count: int
    seed: int

    @cached_property
    def scores(self) -> np.ndarray:
        return self.space.scores(self.spectra)

    @cached_property
    def oddness(self) -> np.ndarray:
        return self.space.oddness(self.spectra)

    @cached_property
    def clusters(self) -> Clusters:
        return k_means(self.scores, self.cluster_count, self.seed)

    @cached_property
    def shuffled(self) -> np.ndarray:
        """Whatever takes only some of the shapes takes the first of these."""
        return np.random.default_rng(self.seed).permutation(len(self.objects))

    @cached_property
    def numbers(self) -> np.ndarray:
        return self.dataset.object_numbers()[self.objects]

    @cached_property
    def file_names(self) -> list[str]:
        return [
            self.dataset.images[index].file_name for index in self.dataset.image_index[self.objects].tolist()
        ]

    @cached_property
    def sample_counts(self) -> np.ndarray:
        """For each group."""
        pairs = np.unique((self.samples * len(self.group_names) + self.groups)[self.groups >= 0])
        return np.bincount(pairs % len(self.group_names), minlength=len(self.group_names))

    @cached_property
    def report(self) -> dict[str, Any]:
        """What `--json` prints."""
        compared = np.flatnonzero(np.isin(self.groups, np.flatnonzero(self.sample_counts >= MIN_SAMPLES)))
        auc = p_value = None
        if (self.sample_counts >= MIN_SAMPLES).sum() > 1:
            members, scores = Members.of(self.groups[compared], self.samples[compared]), self.scores[compared]
            p_value = permutation_p(scores, members, self.seed)
            auc = held_out_auc(classifier_features(scores, self.spectra[compared]), members, self.seed)
        groups = {
            name: {
                "shapes": int((is_member := self.groups == index).sum()),
                "samples": int(self.sample_counts[index]),
                "mean_scores": self.scores[is_member].mean(axis=0).tolist(),
            }
            for index, name in enumerate(self.group_names)
            if self.sample_counts[index]
        }
        counts = {"shapes": len(self.objects), "images": len(set(self.file_names)), "left_out": self.left_out}
        return counts | {
            "variance": self.space.shares.tolist(),
            "groups": groups,
            "auc": auc,
            "p_value": p_value,
        }


def _grouping(dataset: CocoDataset, path: PathLike | None) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The groups' names, and each object's group and sample."""
    file_names = [image.file_name for image in dataset.images]
    if path is None:
        samples = np.unique(list(map(file_of, file_names)), return_inverse=True)[1]
        return dataset.class_names, dataset.class_index, samples[dataset.image_index]
    memberships = read_groups(path, file_names)
    names = sorted({each.group for each in memberships if each})
    places = {name: index for index, name in enumerate(names)}
    groups = np.array([places[each.group] if each else -1 for each in memberships])
    samples = np.unique([each.sample if each else "" for each in memberships], return_inverse=True)[1]
    return names, groups[dataset.image_index], samples[dataset.image_index]


def analysed(
    dataset: CocoDataset,
    groups: PathLike | None,
    classes: Collection[str],
    space: ShapeSpace | tuple[int, Collection[str]],
    clusters: int,
    seed: int,
) -> Analysis:
    """`space` is a fitted one, or else the count of modes and what to keep."""
    if clusters < 1 or not 0 <= seed < 2**32:
        raise InputError(f"there must be at least one cluster, and a seed from 0 to {2**32 - 1:,}")
    wanted = objects_of_classes(dataset, classes)
    group_names, object_groups, samples = _grouping(dataset, groups)
    objects = wanted[~_is_cut(dataset)[wanted]]
    sides, unit = pixel_sides(dataset)
    outlines = dataset.outlines[objects]
    if unit != "px":
        scales = np.repeat(sides[dataset.image_index[objects]], np.diff(outlines.vertex_offsets), axis=0)
        outlines = outlines.with_vertices(outlines.vertices * scales)
    spectra = spectra_of(outlines)
    left_out = {
        "cut_by_border": len(wanted) - len(objects),
        "crowds_and_maskless": int((~dataset.usable).sum()),
    }
    keeps_size = "size" in (space.keep if isinstance(space, ShapeSpace) else space[1])
    if keeps_size and not unit:
        raise InputError(
            f"only some images of {dataset.source} have a pixel size in one unit, so sizes do not compare"
        )
    if len(objects) < (1 if isinstance(space, ShapeSpace) else 3):
        counts = f"{len(objects)} whole objects, and {left_out['cut_by_border']:,} that the border cuts"
        raise InputError(f"{dataset.source} has too few shapes to analyse: {counts}")
    if not isinstance(space, ShapeSpace):
        space = ShapeSpace.of_spectra(spectra, *space, unit)
    elif keeps_size and unit != space.unit:
        raise InputError(
            f"the shape space has sizes in {space.unit}, and {dataset.source} has them in {unit}"
        )
    grouping = (group_names, object_groups[objects], samples[objects])
    return Analysis(
        dataset, objects, outlines, left_out, space, space.aligned(spectra), *grouping, clusters, seed
    )
