"""The same discs, in the layouts that instruments write."""

import numpy as np
import pytest
import tifffile
from blobs import disc_labels, picture_of
from hypothesis import given, settings
from hypothesis import strategies as st
from references import seeds

from eigencontour_d2 import InputError, read_image
from eigencontour_d2.io.decoding import file_frames
from eigencontour_d2.io.images import as_picture

RANDOM = np.random.default_rng(0)
PLAIN = picture_of(disc_labels(0))
DEEP = (13.0 * PLAIN + RANDOM.normal(400, 8, PLAIN.shape)).astype(np.uint16)
OTHER = 13 * picture_of(disc_labels(1)).astype(np.uint16)
DARK = RANDOM.normal(400, 8, PLAIN.shape).astype(np.uint16)
BANDS = {"photometric": "minisblack", "planarconfig": "contig"}


def with_corner(value, side, dtype):
    pixels = DEEP.astype(dtype)
    pixels[:side, :side] = value
    return pixels


LAYOUTS = {
    "planar": (
        np.stack([DEEP] * 3),
        {"photometric": "rgb", "planarconfig": "separate", "compression": "zlib"},
    ),
    "tiled": (DEEP, {"tile": (64, 80), "compression": "lzw", "predictor": True}),
    "big-endian": (DEEP, {"byteorder": ">", "bigtiff": True}),
    "two-bands": (np.dstack([DEEP] * 2), BANDS),
    "five-bands": (np.dstack([DEEP] * 5), BANDS),
    "an-array-with-channels-last": (np.dstack([DEEP] * 5), {}),
    "imagej": (np.stack([DARK, DEEP]), {"imagej": True, "metadata": {"axes": "CYX"}}),
    "ome": (np.stack([DEEP, DARK]), {"ome": True, "metadata": {"axes": "CYX"}}),
    "infrared": (np.dstack([DEEP] * 3 + [DARK]), {"photometric": "rgb", "extrasamples": ["unassalpha"]}),
    "min-is-white": (65535 - DEEP, {"photometric": "miniswhite"}),
    "float16": ((DEEP / 4000).astype(np.float16), {}),
    "signed": (DEEP.astype(np.int16) - 2000, {}),
    "tagged-no-data": (with_corner(60000, 8, np.uint16), {"extratags": [(42113, "s", 0, "60000", True)]}),
    "no-data": (with_corner(-9999, 8, np.float32), {}),
    "speck": (with_corner(65535, 8, np.uint16), {}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_pixels(tmp_path, layout):
    pixels, options = LAYOUTS[layout]
    tifffile.imwrite(tmp_path / "a.tif", pixels, **options)
    difference = read_image(tmp_path / "a.tif") - as_picture(DEEP).whole().astype(int)
    assert np.abs(difference[8:]).max() <= 2


def test_channels_that_differ_must_be_chosen(tmp_path):
    names = {"axes": "CYX", "Channel": {"Name": ["DAPI", "GFP"]}}
    tifffile.imwrite(tmp_path / "a.tif", np.stack([OTHER, DEEP]), ome=True, metadata=names)
    with pytest.raises(InputError, match=r"2 channels \(1 'DAPI', 2 'GFP'\).*--channels"):
        read_image(tmp_path / "a.tif")
    assert np.array_equal(read_image(tmp_path / "a.tif", (2,)), as_picture(DEEP).whole())
    assert np.array_equal(read_image(tmp_path / "a.tif", (2, 1))[..., 1], as_picture(OTHER).whole()[..., 0])
    with pytest.raises(InputError, match="takes 3"):
        read_image(tmp_path / "a.tif", (3,))


@pytest.mark.parametrize(
    ("axes", "options"),
    [("TZCYX", {"imagej": True}), ("TZCYX", {"imagej": True, "truncate": True}), ("CTZYX", {"ome": True})],
)
def test_times_and_depths_are_frames(tmp_path, axes, options):
    stack = RANDOM.integers(0, 9999, (2, 3, 2, 20, 30), np.uint16)
    stored = stack.transpose(["TZCYX".index(axis) for axis in axes])
    tifffile.imwrite(tmp_path / "a.tif", stored, metadata={"axes": axes}, photometric="minisblack", **options)
    frames = [opener().whole() for opener in file_frames(tmp_path / "a.tif")]
    assert np.array_equal(frames, stack.reshape(6, 2, 20, 30).transpose(0, 2, 3, 1))


def test_unexplained_pages_are_frames_unless_channels_are_chosen(tmp_path, caplog):
    tifffile.imwrite(tmp_path / "a.tif", np.stack([OTHER, DEEP]), metadata=None)
    assert np.array_equal(read_image(tmp_path / "a.tif", (2,)), as_picture(DEEP).whole())
    assert len(file_frames(tmp_path / "a.tif")) == 2


@settings(max_examples=40)
@given(seeds, st.sampled_from([{}, {"rowsperstrip": 7}, {"tile": (16, 32)}]), st.booleans(), st.booleans())
def test_any_window_of_any_layout(tmp_path_factory, seed, layout, is_planar, is_packed):
    random, path = np.random.default_rng(seed), tmp_path_factory.getbasetemp() / "window.tif"
    pixels = random.integers(0, 65535, (*random.integers(20, 90, 2), 3), np.uint16)
    options = {
        "planarconfig": "separate" if is_planar else "contig",
        "compression": "zlib" if is_packed else None,
    }
    tifffile.imwrite(
        path, np.moveaxis(pixels, 2, 0) if is_planar else pixels, photometric="rgb", **options, **layout
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("eigencontour_d2.io.tiff.EAGER_PIXELS", 0)
        raster = file_frames(path)[0]()
    for _ in range(4):
        (y0, y1), (x0, x1) = (np.sort(random.choice(side + 1, 2, False)) for side in pixels.shape[:2])
        assert np.array_equal(raster.read((x0, y0, x1, y1)), pixels[y0:y1, x0:x1])


def test_a_slide_opens_without_its_pixels(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", shape=(20_000, 20_000), dtype=np.uint16)  # a sparse file
    picture = as_picture(tmp_path / "a.tif")
    assert picture.window((19_000, 19_500, 20_000, 20_000)).shape == (500, 1000, 3)
    with pytest.raises(InputError, match="limit"):
        picture.whole()
