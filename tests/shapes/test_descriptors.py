import numpy as np
import pytest
from numpy.polynomial import chebyshev
from shape_sets import blobs, outlines_of, rectangle

from eigencontour_d2.errors import InputError
from eigencontour_d2.shapes.code import RULES, reconstruct
from eigencontour_d2.shapes.descriptors import rival_code

SHAPES = outlines_of(blobs(5))
RADII = RULES["paper"].profiles(SHAPES).radii.astype(np.float64)


def test_polarmask_joins_its_rays_with_straight_edges():
    code = rival_code("polarmask", 4, "default")
    polygon = code.decode(*code.encode(outlines_of([rectangle(0, 0, 20, 10)])))[0]
    np.testing.assert_allclose(polygon, [[20, 5], [10, 10], [0, 5], [10, 0]], atol=1e-4)


@pytest.mark.parametrize("dim", [3, 20, 60])
def test_ese_seg_is_numpys_chebyshev_fit(dim):
    expected = chebyshev.chebfit(np.linspace(-1, 1, 360), RADII.T, dim - 1).T
    np.testing.assert_allclose(rival_code("ese_seg", dim).encode(SHAPES).coefficients, expected, atol=1e-3)


def test_a_long_chebyshev_series_stays_accurate():
    code = rival_code("ese_seg", 300)
    assert np.abs(reconstruct(code.encode(SHAPES).coefficients, code.bases) - RADII).mean() < 0.05


def test_fourier_keeps_the_lowest_frequencies():
    code = rival_code("fourier", 7)
    expected = np.fft.irfft(np.fft.rfft(RADII)[:, :4], 360)
    np.testing.assert_allclose(reconstruct(code.encode(SHAPES).coefficients, code.bases), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        (("wavelet", 8), "polarmask, ese_seg, fourier"),
        (("polarmask", 2), "from 3"),
        (("fourier", 361), "to 360"),
        (("fourier", 8, "best"), "no shape code"),
    ],
)
def test_bad_requests(request_, message):
    with pytest.raises(InputError, match=message):
        rival_code(*request_)
