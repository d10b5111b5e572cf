import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eigencontour_d2.errors import InputError
from eigencontour_d2.metrics.boundary import score_pairs
from eigencontour_d2.metrics.polygon_scores import polygon_ious, score_polygons
from eigencontour_d2.shapes.mask_batch import MaskBatch
from eigencontour_d2.shapes.rle import polygons_to_rles


def masks_of(polygons, height, width):
    return MaskBatch.from_rles(polygons_to_rles(polygons, height, width))


@given(
    seed=st.integers(0, 10**6),
    height=st.sampled_from([1, 30, 64, 65, 128, 200]),
    width=st.integers(1, 200),
    vertices=st.integers(3, 12),
    spread=st.sampled_from([0.02, 0.3, 3]),
    grid=st.sampled_from([1e-6, 0.5, 4]),
)
def test_it_scores_the_pixels_that_pycocotools_draws(seed, height, width, vertices, spread, grid):
    random = np.random.default_rng(seed)
    points = random.uniform(-0.1, 1.1, (20, 1, 2)) + random.normal(0, spread, (20, vertices, 2))
    polygons = np.round(points * (width, height) / grid) * grid
    own = masks_of(polygons, height, width)
    assert (np.array(score_polygons(polygons, own)) == 1).all()
    others = masks_of(polygons + random.normal(0, 2, polygons.shape), height, width)
    np.testing.assert_array_equal(score_polygons(polygons, others), score_pairs(own, others))
    np.testing.assert_array_equal(polygon_ious(polygons, others), score_pairs(own, others).iou)


def test_a_wild_polygon_is_scored_without_harm():
    truth = masks_of(np.array([[[0, 0], [9, 0], [9, 9]]] * 2), 10, 10)
    wild = np.array([[[np.nan] * 2] * 3, [[-1e30, -1e30], [np.inf, -1e30], [np.inf, 1e30]]])
    assert score_polygons(wild, truth).iou.tolist() == [0, pytest.approx(0.8, abs=0.2)]


def test_the_counts_must_agree():
    with pytest.raises(InputError, match="1 polygons for 0 masks"):
        score_polygons(np.zeros((1, 3, 2)), MaskBatch.from_rles([]))
