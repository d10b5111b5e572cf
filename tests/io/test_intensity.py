from contextlib import nullcontext

import numpy as np
import pytest
from blobs import disc_labels, picture_of

from eigencontour_d2 import InputError
from eigencontour_d2.io.images import as_picture, as_rgb
from eigencontour_d2.io.intensity import PixelRule
from eigencontour_d2.io.rasters import Raster

RANDOM = np.random.default_rng(1)  # not the picture's own noise again
PLAIN = picture_of(disc_labels(0))
DEEP = (13.0 * PLAIN + RANDOM.normal(400, 8, PLAIN.shape)).astype(np.uint16)


@pytest.mark.parametrize("offset", [100, 1000])
def test_one_pixel_changes_no_other(offset):
    pixels = RANDOM.integers(offset, offset + 20, (100, 100), np.uint16)
    before = as_rgb(pixels)
    pixels[0, 0] = 3 * offset
    assert np.array_equal(as_rgb(pixels)[1:], before[1:])


def test_a_deep_image_gets_the_levels_that_the_model_knows():
    rule = PixelRule.learned([Raster.of(PLAIN)], ())
    assert np.abs(as_picture(DEEP, rule).whole()[..., 0] - PLAIN.astype(int)).mean() < 1


@pytest.mark.parametrize("ground", [100, 700])
def test_a_blank_frame_stays_dark(ground):
    rule = PixelRule.learned([Raster.of(DEEP)], ())
    blank = RANDOM.normal(ground, 10, PLAIN.shape).astype(np.uint16)
    assert as_picture(blank, rule).whole().max() < 50 and as_picture(DEEP, rule).whole().max() == 255


def test_a_window_is_converted_as_the_whole_image_is():
    picture = as_picture(np.tile(DEEP, (5, 5)))
    assert np.array_equal(picture.window((0, 0, 9, 9)), picture.whole()[:9, :9])
    assert np.array_equal(picture.shrunk(1), picture.whole())


def test_a_stack_of_two_teaches_both_channels():
    assert PixelRule.learned([Raster.of(np.dstack([DEEP, DEEP.T]))], ()).channels == (1, 2)


@pytest.mark.parametrize("ink", [0, 255])
def test_ink_on_a_transparent_ground_is_visible(ink):
    is_ink = PLAIN > 100
    pixels = np.dstack([np.full_like(PLAIN, ink)] * 3 + [255 * is_ink.astype(np.uint8)])
    assert np.array_equal(as_rgb(pixels)[..., 0], np.where(is_ink, ink, 255 - ink))


@pytest.mark.parametrize(("second_kind", "is_same"), [(1000, True), (1600, False)])
def test_a_channel_that_tells_two_kinds_apart_is_not_dropped(second_kind, is_same):
    stack = np.random.default_rng(0).normal(400, 20, (60, 60, 2))
    stack[5:25, 5:25] += (2000, 1000)
    stack[35:55, 35:55] += (2000, second_kind)
    assert np.corrcoef(stack.reshape(-1, 2).T).min() > 0.95
    with nullcontext() if is_same else pytest.raises(InputError, match="--channels"):
        assert as_rgb(stack.astype(np.uint16)).shape == (60, 60, 3)
