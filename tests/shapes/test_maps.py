import numpy as np
import pytest
import shapely
from hypothesis import given
from references import bitmaps, random_polygon, seeds, square
from scipy import ndimage

from eigencontour_d2 import Outlines
from eigencontour_d2.shapes import maps
from eigencontour_d2.shapes.maps import covered_cells, traced_maps
from eigencontour_d2.shapes.needs import needs_of, star_ious
from eigencontour_d2.shapes.polygons import areas_and_perimeters, geometries
from eigencontour_d2.shapes.rle import rles_to_bitmaps

Y, X = np.mgrid[:120, :120] - 59.5
DISC, RING = np.hypot(X, Y) < 50, abs(np.hypot(X, Y) - 40) < 10


@given(seeds)
def test_cells_agree_with_shapelys_point_tests(seed):
    parts = [random_polygon(seed), random_polygon(seed + 1, 60)]
    whole = shapely.union_all([shapely.Polygon(np.reshape(part, (-1, 2))) for part in parts])
    (found,) = covered_cells(Outlines.from_segmentations([parts]), np.array([20, -5, 90, 75]), 8, 14)
    y, x = np.mgrid[:24, :42] + 0.5
    inside = shapely.contains_xy(whole, 20 + x * 70 / 42, -5 + y * 80 / 24)
    assert found == pytest.approx(inside.reshape(8, 3, 14, 3).mean(axis=(1, 3)), abs=1e-6)


@given(bitmaps)
def test_a_bitmap_comes_back_with_every_part_and_hole(bitmap):
    frame = np.array([[0, 0, *bitmap.shape[::-1]]])
    cells = covered_cells(Outlines.from_bitmaps([bitmap]), frame, *bitmap.shape)
    assert cells[0] == pytest.approx(1.0 * bitmap, abs=1e-6)
    traced = Outlines(*maps._traced(cells, frame.astype(float), 0.0, 0.0))
    parts = ndimage.label(bitmap, np.ones((3, 3)))[1]
    holes = ndimage.label(~np.pad(bitmap, 1))[1] - 1
    assert (len(traced.holes), traced.holes.sum()) == (parts + holes, holes)
    (shape,) = geometries(traced)
    y, x = np.indices(bitmap.shape) + 0.5
    assert shape.is_valid and np.array_equal(shapely.contains_xy(shape, x, y), bitmap)


def test_a_coarse_map_gives_a_ring_to_a_fraction_of_a_cell():
    frames = np.array([[0.0, 0, 120, 120]])
    traced = traced_maps(covered_cells(Outlines.from_bitmaps([RING]), frames, 24, 24), frames)
    outer, inner = (np.hypot(*(ring - 60).T) for ring in traced.rings())
    assert traced.holes.tolist() == [False, True]
    assert np.abs(outer - 50).max() < 1.5 and np.abs(inner - 30).max() < 1.5  # a cell is 5 wide
    (mask,) = rles_to_bitmaps(traced.rles(120, 120), 120, 120)
    assert (mask & RING).sum() / (mask | RING).sum() > 0.96


def test_specks_go_and_empty_or_broken_maps_give_nothing():
    cells = np.zeros((3, 40, 40))
    cells[0, 5:30, 5:30], cells[0, 10, 10], cells[0, 35, 35], cells[0, 33:39, 2:8] = 1, 0, 1, 1
    cells[0, 33:39, 12:18] = 0.7  # as large as the part beside it, but doubted
    cells[2] = np.nan
    traced = traced_maps(cells, np.array([[0, 0, 40, 40]] * 3))
    assert traced.shape_offsets.tolist() == [0, 2, 2, 2] and not traced.holes.any()
    assert areas_and_perimeters(traced)[0, 0] == pytest.approx(625 + 36 - 1)
    assert len(traced_maps(cells[:0], np.zeros((0, 4)))) == 0


def test_a_hole_goes_with_its_doubted_part():
    cells = np.zeros((1, 60, 60))
    cells[0, :30, :30], cells[0, 40:52, 40:52], cells[0, 42:50, 42:50], cells[0, 43:49, 43:49] = 1, 0.7, 1, 0
    assert traced_maps(cells, np.array([[0, 0, 60, 60]])).holes.tolist() == [False]


def test_star_ious_of_known_shapes():
    assert star_ious(Outlines.from_bitmaps([DISC, RING])) == pytest.approx([1, 1 - 0.6**2], abs=0.02)


def test_one_awkward_class_asks_for_maps_and_thinner_shapes_for_finer_ones():
    def side(*kinds):
        outlines = Outlines.concatenate([shape[[0] * count] for shape, count in kinds])
        return needs_of(outlines, np.repeat(np.arange(len(kinds)), [count for _, count in kinds])).map_side

    disc, ring = Outlines.from_bitmaps([DISC]), Outlines.from_bitmaps([RING])
    rod, hair = (Outlines.from_segmentations([[0, 0, 100, 0, 100, width, 0, width]]) for width in (6, 1))
    assert side((disc, 50), (Outlines.from_segmentations([square(0, 0, 9)]), 50)) == 0
    assert side((disc, 5000), (ring, 5)) == 32 < side((rod, 9)) < side((hair, 9)) == 96
