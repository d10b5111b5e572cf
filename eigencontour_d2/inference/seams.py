"""Joining what neighbouring tiles found."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import shapely

from eigencontour_d2.inference.predictions import Predictions
from eigencontour_d2.shapes.links import linked_groups, touching_pairs
from eigencontour_d2.shapes.polygons import geometries_at, mask_polygons, outline_of

AGREEMENT = 0.5  # the IoU, where both tiles look, of two views of one object
COVERED = 0.85  # of a cut piece; a whole view that holds less of it has stopped short


class Pieces(NamedTuple):
    """Detections in the image's pixels, and how each was seen."""

    found: Predictions
    windows: np.ndarray  # (K, 4) its tile
    is_cut: np.ndarray  # whether it reaches a border of that tile that is not the image's

    def only(self, chosen: np.ndarray) -> "Pieces":
        return Pieces(self.found[chosen], self.windows[chosen], self.is_cut[chosen])

    @staticmethod
    def concatenate(parts: list["Pieces"]) -> "Pieces":
        found, windows, is_cut = zip(*parts, strict=True)
        return Pieces(Predictions.concatenate(found), np.vstack(windows), np.concatenate(is_cut))


def _objects(pieces: Pieces, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A label for each piece, which is the same for all views of one object; and the compared geometries."""
    found, windows = pieces.found, pieces.windows
    first, second = pairs
    are_apart = (windows[first] != windows[second]).any(axis=1)
    first, second = pairs[:, (first < second) & are_apart & (found.classes[first] == found.classes[second])]
    regions = geometries_at(found.shapes, np.union1d(first, second))
    common = shapely.intersection(shapely.box(*windows[first].T), shapely.box(*windows[second].T))
    shared = shapely.area(shapely.intersection(regions[first], regions[second]))
    seen = sum(shapely.area(shapely.intersection(regions[each], common)) for each in (first, second))
    agreement = shared / (seen - shared).clip(min=1e-9)

    # The surest pairs first, so that a doubtful twin cannot take a view's partner.
    merit = agreement * found.scores[first] * found.scores[second]
    members = {index: [index] for index in np.union1d(first, second).tolist()}
    links = []
    continued: set[tuple] = set()
    for pair in sorted(np.flatnonzero(agreement > AGREEMENT), key=lambda pair: -merit[pair]):
        one, other = first[pair], second[pair]
        views = members[one] + members[other]
        steps = {(one, *windows[other]), (other, *windows[one])}
        whole_in = [tuple(windows[index]) for index in views if not pieces.is_cut[index]]
        # A piece goes on as one piece in each other tile, and no tile sees an object whole twice.
        if (
            members[one] is not members[other]
            and not steps & continued
            and len(set(whole_in)) == len(whole_in)
        ):
            links.append((one, other))
            continued |= steps
            members |= dict.fromkeys(views, views)
    return linked_groups(len(found), links), regions


def _united(views: Predictions, regions: np.ndarray) -> Predictions:
    """No tile saw this object whole, so it has no coefficients."""
    shape = outline_of(shapely.union_all(regions))
    best = views[views.scores.argmax()]
    best = replace(best, shapes=shape, boxes=shape.boxes().astype(np.float32))
    if best.polygons is not None and best.coefficients is not None:
        best.polygons = mask_polygons(shape, best.polygons.shape[1]).astype(np.float32)
        best.coefficients = np.full_like(best.coefficients, np.nan)
    return best


def joined(pieces: Pieces, next_left: float, next_top: float) -> tuple[Predictions, Pieces, Pieces]:
    """Each object once; the pieces that wait for the tiles from `next_left`; and from `next_top` only."""
    found = pieces.found
    pairs = touching_pairs(found.boxes, found.boxes)
    labels, regions = _objects(pieces, pairs)
    # With their neighbours, so that one object's guesses of several classes leave together.
    waits_beside, waits_below = (
        np.isin(labels, labels[pairs[0, reaches_on[pairs[1]]]])
        for reaches_on in (found.boxes[:, 2:] > (next_left, next_top)).T
    )
    waits = waits_beside | waits_below
    is_single = np.bincount(labels)[labels] == 1
    kept, unions = np.flatnonzero(is_single & ~waits).tolist(), []
    scores = found.scores.copy()
    for label in np.unique(labels[~is_single & ~waits]):
        views = np.flatnonzero(labels == label)
        best = max(views, key=lambda index: (not pieces.is_cut[index], scores[index]))
        cut = regions[views[pieces.is_cut[views]]]
        covers = shapely.area(shapely.intersection(cut, regions[best])) >= COVERED * shapely.area(cut)
        if covers.all():
            scores[best] = scores[views].max()
            kept.append(int(best))
        else:
            unions.append(_united(found[views], regions[views]))
    singles = replace(found, scores=scores)[np.array(kept, np.int64)]
    finished = Predictions.concatenate([singles, *unions])
    return finished, pieces.only(waits_beside), pieces.only(waits & ~waits_beside)
