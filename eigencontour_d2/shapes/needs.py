"""What a data set's shapes need of a detector: star contours or maps, and how fine."""

import math
from typing import NamedTuple

import numpy as np

from eigencontour_d2.shapes.code import rule_named
from eigencontour_d2.shapes.outlines import Outlines
from eigencontour_d2.shapes.polygons import areas_and_perimeters
from eigencontour_d2.shapes.rays import inside_samples

MAX_TRIAL_SHAPES, LEAST_TRIAL_SHAPES = 2000, 10  # in all, and of each class
RAYS, SAMPLES = 144, 64
STAR_IOU = 0.9  # below it, a star contour does not hold a shape
THIN = 8  # length over thickness; from here on, a shape can fill so little of its box that boxes mislead
AWKWARD_SHARE = 0.1  # of one class's shapes
LEAST_AWKWARD = 3
CELLS_ACROSS = 2.5  # a shape's thickness, where the map's limits allow
MAP_SIDES = (32, 96)


class Needs(NamedTuple):
    map_side: int  # 0 where star contours serve
    thickness: np.ndarray  # of each shape, in its own pixels


def star_ious(outlines: Outlines) -> np.ndarray:
    """Each shape's IoU with its own star contour, free of any raster's rounding."""
    rule = rule_named("default")
    boxes, centres, radii = rule.profiles(outlines, RAYS)
    inside = inside_samples(outlines, centres, rule.frames(boxes), radii.clip(min=1e-9) / SAMPLES, SAMPLES)
    sectors = np.pi / RAYS * radii**2 * rule.frames(boxes).prod(axis=1, keepdims=True)
    shared = (sectors * (inside @ (2 * np.arange(SAMPLES) + 1)) / SAMPLES**2).sum(axis=1)
    union = sectors.sum(axis=1) + areas_and_perimeters(outlines)[:, 0] - shared
    return shared / union.clip(min=1e-9)


def needs_of(outlines: Outlines, classes: np.ndarray) -> Needs:
    """Maps, if a good share of any one class is bent, holed, split or thin."""
    areas, perimeters = areas_and_perimeters(outlines).T
    thickness = (2 * areas / perimeters.clip(min=1e-9)).clip(min=1)
    boxes = outlines.boxes()
    slenderness = (boxes[:, 2:] - boxes[:, :2]).max(axis=1) / thickness
    random = np.random.default_rng(0)
    members = [np.flatnonzero(classes == index) for index in np.unique(classes)]
    each = max(MAX_TRIAL_SHAPES // len(members), LEAST_TRIAL_SHAPES)
    trial = np.concatenate([random.permutation(indices)[:each] for indices in members])
    is_awkward = (star_ious(outlines[trial]) < STAR_IOU) | (slenderness[trial] >= THIN)
    counts, awkward = np.bincount(classes[trial]), np.bincount(classes[trial], is_awkward)
    if not (awkward >= np.maximum(AWKWARD_SHARE * counts, counts.clip(1, LEAST_AWKWARD))).any():
        return Needs(0, thickness)
    cells = CELLS_ACROSS * np.quantile(slenderness[trial][is_awkward], 0.75)
    return Needs(int(np.clip(8 * math.ceil(cells / 8), *MAP_SIDES)), thickness)
