import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from shape_sets import blobs, exact_ious, outlines_of, rectangle, region

from eigencontour_d2.io.formats.coco import read_coco
from eigencontour_d2.shapes.area_fit import RayView
from eigencontour_d2.shapes.code import ShapeCode
from eigencontour_d2.shapes.compact import in_unit_boxes, sketched
from eigencontour_d2.shapes.descriptors import rival_code
from eigencontour_d2.shapes.fitting import fit_code
from eigencontour_d2.shapes.outlines import Outlines
from eigencontour_d2.shapes.products import serial_product
from eigencontour_d2.shapes.rays import best_area_radii, ray_borders, ray_directions
from eigencontour_d2.study.protocols import Specimens

FOURIER = rival_code("fourier", 20, "compact")


def borders_along_x(shape, centre=(0, 5)):
    return ray_borders(shape, np.array([centre]), np.ones(2), 4)[:, 0, 0].tolist()


def bars(*spans):
    return Outlines.from_segmentations([[rectangle(x0, 0, x1, 10) for x0, x1 in spans]])


def test_borders_are_those_of_the_union_of_the_parts():
    assert borders_along_x(bars((-1, 4))) == [4, 0, 0, 0, 0]
    assert borders_along_x(bars((2, 6), (4, 9), (12, 13))) == [13, 12, 9, 2, 0]


def test_borders_of_a_hole():
    ring = np.ones((11, 11), bool)
    ring[3:8, 3:8] = False
    assert borders_along_x(Outlines.from_bitmaps([ring]), (1, 5.5)) == [10, 7, 2, 0, 0]


def test_a_crowded_ray_loses_its_smallest_stretch():
    assert borders_along_x(bars((-1, 5), (10, 10.5), (20, 30), (40, 50))) == [50, 40, 30, 20, 5]
    assert borders_along_x(bars((1, 10), (20, 30), (40, 50))) == [50, 40, 30, 20, 10]
    assert borders_along_x(bars((8, 10), (20, 30), (40, 50))) == [50, 40, 30, 20, 0]


@settings(max_examples=20)
@given(st.integers(0, 10**6), st.floats(0.05, 0.95), st.floats(0.05, 0.95))
def test_a_view_measures_areas_as_shapely_does(seed, x, y):
    shape, centre = in_unit_boxes(outlines_of(blobs(1, seed, (2, 3), 0.25))), np.array([[x, y]])
    view = RayView(shape, centre, 720)
    radii = np.float32(0.3 + 0.5 * np.cos(np.arange(720) * np.pi / 180))[
        :, None
    ]  # some negative, some outside
    star = region(centre + radii.clip(min=1e-6) * ray_directions(720)) & shapely.box(0, 0, 1, 1)
    true = region(shape.vertices)
    np.testing.assert_allclose(
        np.ravel(view.overlaps(radii)), [(star & true).area, (star | true).area], atol=3e-3
    )
    np.testing.assert_allclose(view.best_radii.T, best_area_radii(shape, centre, np.ones(2), 720), atol=1e-6)


def test_uphill_points_to_where_a_misplaced_contour_belongs():
    ellipse = 0.5 + ray_directions(90) * (0.5, 0.25)
    radii = RayView(outlines_of([ellipse.ravel()]), np.array([[0.5, 0.5]]), 180).best_radii
    for shift in np.array([[0.05, 0], [0, -0.05]]):
        view = RayView(outlines_of([ellipse.ravel()]), 0.5 + shift[None], 180)
        np.testing.assert_allclose(view.uphill(radii, 0.02)[0], -shift / 0.05, atol=0.02)


@pytest.mark.parametrize("terms", [1, 5, 13])
def test_serial_product_is_a_matrix_product(terms):
    random = np.random.default_rng(0)
    matrix, columns = random.random((7, terms), np.float32), random.random((terms, 70), np.float32)
    np.testing.assert_allclose(serial_product(matrix, columns), matrix @ columns, rtol=1e-5)


def test_a_sketch_thins_only_long_rings_and_keeps_their_shape():
    rows, columns = np.mgrid[:300, :300]
    half_disk = np.hypot(rows, columns - 150) < 150
    shapes = in_unit_boxes(Outlines.concatenate([outlines_of(blobs(1)), Outlines.from_bitmaps([half_disk])]))
    sketches = sketched(shapes)
    np.testing.assert_array_equal(sketches[0].vertices, shapes[0].vertices)
    assert len(sketches[1].vertices) < len(shapes[1].vertices) / 4
    assert exact_ious([shapes[1].vertices], [sketches[1].vertices])[0] > 0.97


def test_it_beats_the_default_code_with_the_same_numbers():
    train, rings = outlines_of(blobs(300, roughness=0.25)), blobs(40, seed=1, roughness=0.25)
    plain = fit_code(train, 10)
    codes = (plain, ShapeCode("compact", plain.bases), fit_code(train, 10, "compact"))
    default, searched, compact = (
        exact_ious(rings, code.decode(*code.encode(outlines_of(rings)))) for code in codes
    )
    assert 1 - compact.mean() < 0.8 * (1 - default.mean())
    assert (searched > default).all()


def test_it_finds_a_centre_from_which_a_corner_is_star_convex():
    corner = [0, 0, 30, 0, 30, 70, 100, 70, 100, 100, 0, 100]  # its centre of mass is outside it
    encoded = FOURIER.encode(outlines_of([corner]))
    assert region(corner).contains(shapely.Point(encoded.centres[0]))
    assert exact_ious([corner], FOURIER.decode(*encoded))[0] > 0.85


def test_a_shapes_numbers_do_not_depend_on_its_batch():
    shapes = outlines_of(blobs(420, roughness=0.25))
    together, alone = FOURIER.encode(shapes), FOURIER.encode(shapes[400])
    np.testing.assert_array_equal(together.coefficients[400], alone.coefficients[0])
    np.testing.assert_array_equal(together.centres[400], alone.centres[0])


@settings(max_examples=30)
@given(
    st.lists(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=3, max_size=9), max_size=3)
)
def test_any_tangle_of_rings_gives_a_contour_in_its_box(parts):
    boxes, centres, coefficients = FOURIER.encode(
        Outlines.from_segmentations([[np.ravel(part) for part in parts]])
    )
    assert np.abs(coefficients).max() < 10
    assert (boxes[:, :2] <= centres).all() and (centres <= boxes[:, 2:]).all()


def test_twenty_two_numbers_hold_coco_shapes(real_data):
    train, val = (Specimens.of(read_coco(real_data(f"coco_shapes/{name}.json"))) for name in ("train", "val"))
    code = fit_code(train.outlines, 20, "compact")
    assert val.scores(code.decode(*code.encode(val.outlines)))[3].mean() > 0.918
