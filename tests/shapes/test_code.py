import pickle

import numpy as np
import pytest
from shape_sets import blobs, exact_ious, outlines_of

from eigencontour_d2.errors import InputError
from eigencontour_d2.files import save_archive
from eigencontour_d2.shapes.code import RULES, ShapeCode, reconstruct, rule_named, transform
from eigencontour_d2.shapes.fitting import fit_code
from eigencontour_d2.shapes.outlines import Outlines
from eigencontour_d2.shapes.rays import ray_directions

RINGS = blobs(100)
SHAPES = outlines_of(RINGS)
NAMES = ["é/a"] * 70 + ["rare"] * 30


@pytest.fixture(scope="module", params=list(RULES))
def code(request):
    return fit_code(SHAPES, 12, request.param, classes=NAMES)


def test_unseen_shapes_come_back(code):
    rings = blobs(20, seed=1)
    assert exact_ious(rings, code.decode(*code.encode(outlines_of(rings)))).mean() > 0.9


def test_moving_and_scaling_a_shape_moves_and_scales_its_contour(code):
    moved = SHAPES[:10].with_vertices(SHAPES[:10].vertices * 4 + (64, -32))
    expected = code.decode(*code.encode(SHAPES[:10])) * 4 + (64, -32)
    assert exact_ious(expected, code.decode(*code.encode(moved))).min() > 0.99


def test_each_shape_takes_its_own_basis(code):
    which = code.basis_indices(["rare", "é/a", "unseen", "é/a"])
    assert which.tolist() == [0, 1, 0, 1]
    together = code.decode(*code.encode(SHAPES[:4], which), which)
    for index, basis in enumerate(which):
        alone = ShapeCode(code.name, code.bases[basis : basis + 1])
        np.testing.assert_allclose(together[index], alone.decode(*alone.encode(SHAPES[index]))[0], atol=1e-3)


def test_shapes_without_area_and_empty_batches(code):
    flat = Outlines.from_segmentations([[], [[1, 1, 5, 5, 9, 9]], [[2, 3, 8, 3, 5, 3]], [[4, 4, 4, 4, 4, 4]]])
    assert np.isfinite(code.decode(*code.encode(flat))).all()
    assert code.decode(*code.encode(SHAPES[:0])).shape == (0, 360, 2)


def test_torch_decodes_as_numpy_does(code):
    torch = pytest.importorskip("torch")
    which = np.array([0, 1, 1])
    encoded = code.encode(SHAPES[:3], which)
    boxes, centres, coefficients = map(torch.tensor, encoded)
    radii = reconstruct(coefficients, torch.tensor(code.bases), torch.tensor(which))
    polygons = code.rule.polygons(boxes, centres, radii, torch.tensor(ray_directions(code.rays)))
    np.testing.assert_allclose(polygons, code.decode(*encoded, which), atol=1e-3)


def test_saving_and_pickling_keep_the_code(code, tmp_path):
    expected = code.encode(SHAPES[:5]).coefficients
    code.save(tmp_path / "basis.npz")
    for copy in (ShapeCode.load(tmp_path / "basis.npz"), pickle.loads(pickle.dumps(code))):
        assert (copy.name, copy.classes) == (code.name, ("é/a",))
        np.testing.assert_array_equal(copy.encode(SHAPES[:5]).coefficients, expected)


def test_coefficients_are_an_isometry_of_the_contours():
    """Equation 7."""
    code = fit_code(SHAPES, 16, "paper")
    coefficients = code.encode(SHAPES).coefficients
    contours = transform(coefficients, code.bases, None)
    distances = [np.linalg.norm(rows[:, None] - rows, axis=2) for rows in (contours, coefficients)]
    np.testing.assert_allclose(*distances, rtol=1e-4)


def test_negative_radii_are_cut_to_zero():
    assert reconstruct(np.array([[2.0]]), np.array([[[1.0, -1.0, 0.5]]])).tolist() == [[2, 0, 1]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"bases": np.full((1, 2, 8), np.nan)}, "damaged"),
        ({"bases": np.ones((2, 2, 8))}, "damaged"),
        ({"bases": np.ones((1, 9, 8))}, "damaged"),
        ({"bases": np.ones((2, 8))}, "no usable basis"),
        ({"bases": np.array([[["text"]]])}, "no usable basis"),
        ({"code": "other"}, "no shape code 'other'"),
    ],
)
def test_a_damaged_basis_is_refused(tmp_path, changes, message):
    arrays = ShapeCode("paper", np.eye(2, 8)[None]).to_arrays() | changes
    save_archive(tmp_path / "basis.npz", "basis", 1, arrays)
    with pytest.raises(InputError, match=f"basis.npz.*{message}"):
        ShapeCode.load(tmp_path / "basis.npz")


def test_other_files_are_refused(tmp_path):
    path, arrays = tmp_path / "basis.npz", ShapeCode("paper", np.eye(2, 8)[None]).to_arrays()
    save_archive(path, "basis", 99, arrays)
    with pytest.raises(InputError, match="upgrade"):
        ShapeCode.load(path)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(InputError, match="not a basis file"):
        ShapeCode.load(path)
    np.savez(path, format="basis", version=1, **arrays | {"bases": np.array([{}], object)})
    with pytest.raises(InputError, match="not a basis file"):
        ShapeCode.load(path)


def test_an_unknown_code_lists_the_known():
    with pytest.raises(InputError, match="default, paper, compact"):
        rule_named("best")
