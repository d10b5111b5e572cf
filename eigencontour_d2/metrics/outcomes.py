"""What became of each detection and each true object, at an IoU of 0.5."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from eigencontour_d2.io.dataset import CocoDataset
from eigencontour_d2.io.formats.results import Detections
from eigencontour_d2.metrics.average_precision import is_partly_labelled
from eigencontour_d2.metrics.matching import LOWEST_IOU
from eigencontour_d2.metrics.overlaps import Pairs, as_detections, overlapping
from eigencontour_d2.parallel import kernel

NEAR_IOU = 0.1  # under it, a detection has nothing to do with an object (Bolya et al. 2020)
RIGHT, POOR_OUTLINE, WRONG_CLASS, DUPLICATE, FALSE, IGNORED = range(6)


@kernel
def _take_in_turn(first: np.ndarray, second: np.ndarray, partners: np.ndarray, is_taken: np.ndarray) -> None:
    for index, detection in enumerate(first):
        if partners[detection] < 0 and not is_taken[second[index]]:
            partners[detection] = second[index]
            is_taken[second[index]] = True


@dataclass(eq=False)
class Outcomes:
    dataset: CocoDataset
    found: Detections
    pairs: Pairs  # of a detection and an object; the surest detection first, and then its nearest object

    @classmethod
    def of(cls, dataset: CocoDataset, found: Detections) -> Outcomes:
        pairs = overlapping(found, as_detections(dataset, found.masks is not None), NEAR_IOU, ~dataset.usable)
        order = np.lexsort((-pairs.second, -pairs.ious, pairs.first, -found.scores[pairs.first]))
        return cls(dataset, found, pairs.where(order))

    def from_score(self, threshold: float) -> Outcomes:
        is_kept = self.found.scores >= threshold
        first, second, ious = self.pairs.where(is_kept[self.pairs.first])
        pairs = Pairs(is_kept.cumsum()[first] - 1, second, ious)
        return replace(self, found=self.found[np.flatnonzero(is_kept)], pairs=pairs)

    @cached_property
    def _is_same_class(self) -> np.ndarray:
        return self.found.class_index[self.pairs.first] == self.dataset.class_index[self.pairs.second]

    @cached_property
    def _is_single(self) -> np.ndarray:
        return self.dataset.usable[self.pairs.second]

    def _is_excused(self, iou: float) -> np.ndarray:
        """Which detections would not be false if they matched nothing."""
        is_excused = is_partly_labelled(self.dataset, self.found)
        is_excused[self.pairs.first[self._is_same_class & ~self._is_single & (self.pairs.ious >= iou)]] = True
        return is_excused

    @cached_property
    def verdicts(self) -> tuple[np.ndarray, np.ndarray]:
        """Each detection's kind, and the object that it alone stands for, or -1."""
        first, second, ious = self.pairs
        kinds, partners = np.full(len(self.found), FALSE), np.full(len(self.found), -1)
        is_taken = np.zeros(len(self.dataset), bool)
        is_close, is_alike = ious >= LOWEST_IOU, self._is_same_class

        def claim(kind: int, is_possible: np.ndarray) -> None:
            is_possible = is_possible & self._is_single & (kinds[first] == FALSE)
            _take_in_turn(first[is_possible], second[is_possible], partners, is_taken)
            kinds[(partners >= 0) & (kinds == FALSE)] = kind

        claim(RIGHT, is_close & is_alike)
        kinds[self._is_excused(LOWEST_IOU) & (kinds == FALSE)] = IGNORED
        claim(WRONG_CLASS, is_close)
        claim(POOR_OUTLINE, is_alike)
        is_spare = self._is_single & (kinds[first] == FALSE)
        kinds[first[is_spare & is_alike]] = POOR_OUTLINE
        kinds[first[is_spare & is_close & ~is_alike]] = WRONG_CLASS
        kinds[first[is_spare & is_close & is_alike]] = DUPLICATE
        return kinds, partners

    @property
    def kinds(self) -> np.ndarray:
        return self.verdicts[0]

    @property
    def partners(self) -> np.ndarray:
        return self.verdicts[1]

    @cached_property
    def is_missed(self) -> np.ndarray:
        """For each true object, whether no detection got it right."""
        is_missed = self.dataset.usable
        is_missed[self.partners[self.kinds == RIGHT]] = False
        return is_missed

    def matching_counts(self, iou: float) -> np.ndarray:
        """(2, classes) counts of the matches and of the detections, with as many matches as can be made."""
        first, second, _ = self.pairs.where(self._is_same_class & self._is_single & (self.pairs.ious >= iou))
        if len(np.unique(first)) == len(first):
            matched = first[np.unique(second, return_index=True)[1]]
        else:
            from scipy.sparse import csgraph, csr_array

            graph = csr_array((np.ones(len(first)), (first.astype(np.int32), second.astype(np.int32))))
            matched = np.flatnonzero(csgraph.maximum_bipartite_matching(graph, "column") >= 0)
        is_counted = ~self._is_excused(iou)
        is_counted[matched] = True
        return np.array([self.by_class(matched), self.by_class(is_counted)])

    def by_class(self, chosen: np.ndarray) -> np.ndarray:
        """How many of these detections are of each class. None may be of a placeholder."""
        return np.bincount(self.found.class_index[chosen], minlength=len(self.dataset.categories))
