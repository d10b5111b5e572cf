import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from references import bitmaps, iou, random_polygon, seeds, square

from eigencontour_d2 import Outlines, fit_code, polygons_to_rles
from eigencontour_d2.shapes.centres import GRID, inner_centres, mass_centres
from eigencontour_d2.shapes.rays import (
    BACKGROUND_COST,
    best_area_radii,
    farthest_radii,
    inside_samples,
    ray_directions,
)
from eigencontour_d2.shapes.rle import rles_to_bitmaps


def one(segmentation):
    return Outlines.from_segmentations([segmentation])


def test_ray_0_points_along_x_and_turns_toward_y():
    radii = farthest_radii(one([[0, 0, 10, 0, 10, 10, 0, 10]]), [1, 3], 1, 4)
    assert radii[0] == pytest.approx([9, 7, 1, 3])


@given(seeds)
def test_centres_agree_with_shapely(seed):
    flat = random_polygon(seed)
    polygon = shapely.Polygon(np.reshape(flat, (-1, 2)))
    inner = shapely.Point(inner_centres(one(flat))[0])
    assert polygon.contains(inner)
    assert polygon.boundary.distance(inner) > 0.9 * shapely.maximum_inscribed_circle(polygon, 0.01).length
    assert polygon.centroid.distance(shapely.Point(mass_centres(one(flat))[0])) < 0.5


@given(seeds, st.integers(3, 40))
def test_farthest_radii_agree_with_shapely(seed, count):
    flat, centre = random_polygon(seed), np.random.default_rng(seed).uniform(0, 100, 2)
    polygon = shapely.Polygon(np.reshape(flat, (-1, 2)))
    hits = (shapely.LineString([centre, centre + 300 * way]) & polygon for way in ray_directions(count))
    expected = [np.linalg.norm(shapely.get_coordinates(hit) - centre, axis=1).max(initial=0) for hit in hits]
    assert farthest_radii(one(flat), centre, 1, count)[0] == pytest.approx(expected, abs=1e-3)


@given(bitmaps, seeds)
def test_samples_and_best_area_agree_with_the_bitmap(bitmap, seed):
    random = np.random.default_rng(seed)
    outlines, centre, frame = (
        Outlines.from_bitmaps([bitmap]),
        random.uniform(0, 8, 2),
        random.uniform(1, 2, 2),
    )

    def inside(distances):
        points = centre + ray_directions(12)[:, None] * frame * distances[:, None]
        x, y = np.moveaxis(np.floor(points).astype(int) + 50, -1, 0)
        return np.pad(bitmap, 50)[y, x]

    samples = inside_samples(outlines, centre, frame, np.full((1, 12), 0.3), 64)[0]
    assert np.array_equal(samples, inside((np.arange(64) + 0.5) * 0.3))

    fine = (np.arange(20000) + 0.5) * 0.001
    gains = (np.where(inside(fine), 1, -BACKGROUND_COST) * fine * 0.001).cumsum(axis=1)
    reached = gains[np.arange(12), (best_area_radii(outlines, centre, frame, 12)[0] * 1000).astype(int)]
    assert reached == pytest.approx(gains.max(axis=1).clip(min=0), abs=0.1)


@given(st.lists(st.integers(0, 4), min_size=6, max_size=24).filter(lambda values: len(values) % 2 == 0))
def test_degenerate_polygons_have_finite_results(flat):
    outlines = one(flat)
    for centres in (inner_centres(outlines), mass_centres(outlines), np.array([[2.0, 2.0]])):
        assert (centres >= -0.1).all() and (centres <= 4.1).all()
        for radii in (farthest_radii, best_area_radii):
            assert (radii(outlines, centres, 1, 360) <= 6).all()


def test_winding_repeats_and_overlaps_change_nothing():
    plain = [0, 0, 30, 0, 30, 20, 0, 20]
    variants = [plain, [0, 20, 30, 20, 30, 0, 0, 0], [0, 0, *plain, 0, 20, 0, 0], [plain, square(1, 1, 9)]]
    outlines = Outlines.from_segmentations(variants)
    assert mass_centres(outlines) == pytest.approx(np.array([[15, 10]] * 4))
    radii = best_area_radii(outlines, [15, 10], 1, 360)
    assert radii == pytest.approx(np.tile(radii[0], (4, 1)), abs=1e-4)


def test_a_self_crossing_outline_counts_both_lobes():
    half_a_cell = 20 / GRID / 2 + 1e-9
    assert mass_centres(one([0, 0, 20, 10, 20, 0, 0, 10]))[0] == pytest.approx([10, 5], abs=half_a_cell)


def test_many_crossings_on_each_ray():
    # Rings 2 wide and 1 apart: each is worth reaching, and the far thin one is not.
    distance = np.abs(np.mgrid[-199:200, -199:200]).max(axis=0)
    outlines = Outlines.from_bitmaps([((distance % 3 < 2) & (distance < 120)) | (distance == 190)])
    assert best_area_radii(outlines, [199.5, 199.5], 1, 4)[0] == pytest.approx([118.5] * 4)


def test_a_far_speck_is_reached_by_the_paper_but_not_by_default():
    outlines = one([square(0, 0, 20), square(60, 9, 2)])
    assert farthest_radii(outlines, [10, 10], 1, 4)[0, 0] == pytest.approx(52)
    assert best_area_radii(outlines, [10, 10], 1, 4)[0, 0] == pytest.approx(10)


@pytest.mark.parametrize("name", ["default", "paper"])
def test_awkward_shapes_have_defined_results(name):
    code = fit_code(Outlines.from_segmentations(map(random_polygon, range(50))), 360, name)

    def round_trip(outlines):
        return rles_to_bitmaps(polygons_to_rles(code.decode(*code.encode(outlines)), 40, 40), 40, 40)[0]

    def region(x0, y0, x1, y1):
        mask = np.zeros((40, 40), bool)
        mask[y0:y1, x0:x1] = True
        return mask

    def through(mask):
        return round_trip(Outlines.from_bitmaps([mask]))

    empty = code.encode(one([]))
    assert not any(values.any() for values in empty) and not round_trip(one([])).any()
    assert np.array_equal(through(region(5, 7, 6, 8)), region(5, 7, 6, 8))
    assert iou(through(region(2, 9, 30, 10)), region(2, 9, 30, 10)) > 0.9
    holed = region(5, 5, 35, 35) & ~region(17, 17, 23, 23)
    assert iou(through(holed), region(5, 5, 35, 35)) > 0.98
    split = region(2, 2, 20, 30) | region(22, 2, 38, 30)
    assert iou(through(split), region(2, 2, 38, 30)) > 0.9
    assert iou(round_trip(one(square(-10, -10, 30)).clipped((40, 40))), region(0, 0, 20, 20)) > 0.98
    assert not round_trip(one(square(50, 50, 9)).clipped((40, 40))).any()
