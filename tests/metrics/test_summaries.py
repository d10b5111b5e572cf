import numpy as np
import pytest

from eigencontour_d2.metrics.summaries import ap_ceiling, curve_mean


def test_curve_mean_weighs_each_stretch_by_its_length():
    assert curve_mean([3, 6, 12], [10, 40, 40]) == 35
    assert curve_mean([20], [7]) == 7


def test_ap_ceiling_of_known_ious():
    ious = np.array([[1, 1], [0.4, 0.1], [0.72, 0.72], [1, 0]])
    assert ap_ceiling(ious) == pytest.approx([100, 0, 50, 100 * 51 / 101])
