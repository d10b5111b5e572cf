import numpy as np
import pytest
from shape_sets import blobs, exact_ious, outlines_of

from eigencontour_d2.errors import InputError
from eigencontour_d2.shapes.code import RULES, contour_iou
from eigencontour_d2.shapes.fitting import KEPT_IOU, choose_dim, fit_code, fit_detector_code
from eigencontour_d2.shapes.outlines import Outlines

SHAPES = outlines_of(blobs(150))


@pytest.mark.parametrize("name", ["default", "paper"])
def test_the_basis_is_the_svd_of_the_contour_matrix(name):
    shapes = Outlines.concatenate([SHAPES] * 15)  # more than one chunk
    _, _, singular_vectors = np.linalg.svd(RULES[name].profiles(SHAPES).radii.astype(np.float64))
    agreement = fit_code(shapes, 8, name).bases[0] @ singular_vectors[:8].T
    np.testing.assert_allclose(np.abs(agreement), np.eye(8), atol=1e-4)


@pytest.mark.parametrize("name", list(RULES))
def test_fits_are_orthonormal_and_repeat(name):
    rows = fit_code(SHAPES, 10, name, rays=97).bases[0]
    np.testing.assert_allclose(rows @ rows.T, np.eye(10), atol=1e-5)
    assert (rows[0] > 0).all()
    np.testing.assert_array_equal(rows, fit_code(SHAPES, 10, name, rays=97).bases[0])


def test_signs_do_not_depend_on_the_order_of_the_shapes():
    np.testing.assert_allclose(fit_code(SHAPES, 6).bases, fit_code(SHAPES[::-1], 6).bases, atol=1e-4)


@pytest.mark.parametrize("name", list(RULES))
def test_a_basis_from_two_shapes_still_suits_others(name):
    code, rings = fit_code(SHAPES[:2], 20, name), blobs(10, seed=1)
    assert exact_ious(rings, code.decode(*code.encode(outlines_of(rings)))).mean() > 0.93


@pytest.mark.parametrize("name", list(RULES))
def test_common_classes_get_better_bases_of_their_own(name):
    rings = blobs(80, harmonics=[2, 3]) + blobs(80, harmonics=[7], roughness=0.2) + blobs(24, seed=1)
    code = fit_code(outlines_of(rings), 5, name, classes=["low"] * 80 + ["high"] * 80 + ["rare"] * 24)
    assert code.classes == ("high", "low")
    unseen = blobs(20, seed=2, harmonics=[7], roughness=0.2)
    universal, own = (
        exact_ious(unseen, code.decode(*code.encode(outlines_of(unseen), which), which)).mean()
        for which in (None, code.basis_indices(["high"] * 20))
    )
    assert own > universal


def test_contour_iou_of_circles():
    assert contour_iou(np.full(9, 1.0), np.full(9, 2.0)) == 0.25


def test_finer_shapes_get_more_coefficients():
    plain, fine = (outlines_of(blobs(200, harmonics=range(2, top), roughness=0.04)) for top in (3, 14))
    code = fit_code(fine, 64)
    dim = choose_dim(fine, code)
    assert choose_dim(plain, fit_code(plain, 64)) < dim < 64
    radii = code.rule.profiles(fine).radii
    fewer, chosen = (
        contour_iou(radii, radii @ rows.T @ rows).mean()
        for rows in (code.bases[0, : dim - 4], code.bases[0, :dim])
    )
    assert fewer < KEPT_IOU <= chosen
    assert fit_detector_code(fine, None, mirror=False).dim == dim


def test_the_detectors_code_holds_mirror_images_as_well():
    wedges = outlines_of([[0, 0, 50, height, 0, 40] for height in range(30, 41)])

    def mirrored_error(mirror):
        code = fit_detector_code(wedges, 6, mirror=mirror)
        radii = code.rule.profiles(wedges.mirrored()).radii
        return np.abs(radii @ code.projections[0] @ code.bases[0] - radii).mean()

    assert mirrored_error(True) < mirrored_error(False) / 3


def test_mirror_images_do_not_make_a_rare_class_common():
    classes = ["common"] * 130 + ["rare"] * 20
    assert fit_detector_code(SHAPES, 8, classes=classes).classes == ("common",)


@pytest.mark.parametrize(
    ("shapes", "options", "message"),
    [
        (SHAPES, {"dim": 0}, "from 1 to the ray count"),
        (SHAPES, {"dim": 40, "rays": 36}, "from 1 to the ray count"),
        (SHAPES, {"dim": 1, "rays": 10**6}, "ray count must be"),
        (SHAPES, {"classes": ["a"]}, "150 shapes but 1 class"),
        (SHAPES[:0], {}, "no shapes"),
        (Outlines.from_segmentations([[]]), {"code": "compact"}, "no shapes"),
    ],
)
def test_bad_requests(shapes, options, message):
    with pytest.raises(InputError, match=message):
        fit_code(shapes, **options)
