import numpy as np
import pytest
import references
from hypothesis import given, settings
from hypothesis import strategies as st
from references import bitmaps, random_blobs, seeds

from eigencontour_d2 import InputError, boundary_f
from eigencontour_d2.metrics.matching import mask_similarities
from eigencontour_d2.shapes.mask_batch import MaskBatch
from eigencontour_d2.shapes.rle import bitmap_to_rle


@given(bitmaps, seeds, st.integers(0, 4))
def test_small_masks_agree_with_the_reference(mask, seed, tolerance):
    other = np.random.default_rng(seed).random(mask.shape) < 0.3
    assert boundary_f(mask, other, tolerance) == pytest.approx(references.boundary_f(mask, other, tolerance))


@settings(max_examples=25)
@given(seeds, st.sampled_from([63, 64, 65, 128, 200]), st.integers(20, 200), st.integers(0, 4))
def test_all_similarities_agree_across_word_boundaries(seed, height, width, shift):
    true = random_blobs(seed, height, width)
    true[: seed % 70] = False
    true[-1, -1] = True
    predicted = np.roll(true, shift, axis=(0, 1))
    first, second = (MaskBatch.from_rles([bitmap_to_rle(mask)]) for mask in (predicted, true))
    iou, f, band = mask_similarities(first.text, first.table, second.text, second.table, np.zeros(1, bool))[
        :, 0, 0
    ]
    assert iou == pytest.approx(references.iou(predicted, true))
    assert f == pytest.approx(references.boundary_f(predicted, true))
    assert band == pytest.approx(references.boundary_iou(predicted, true) if iou >= 0.5 else 0)


def test_empty_boundaries():
    empty, dot = np.zeros((9, 9), bool), np.eye(9, dtype=bool)
    assert boundary_f(empty, empty) == boundary_f(empty, ~empty) == 1
    assert boundary_f(empty, dot) == boundary_f(dot, empty, one_to_one=True) == 0


def test_one_to_one_matching_spends_each_pixel_once():
    one_edge, three_edges = np.zeros((2, 10, 30), bool)
    one_edge[:, 10:] = three_edges[:, 8:10] = three_edges[:, 12:] = True
    assert boundary_f(three_edges, one_edge, 2) == 1
    assert boundary_f(three_edges, one_edge, 2, one_to_one=True) == pytest.approx(0.5)


def test_sizes_must_agree():
    with pytest.raises(InputError, match="differ"):
        boundary_f(np.ones((3, 4)), np.ones((4, 3)))
