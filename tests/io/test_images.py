import cv2
import numpy as np
import pytest
from PIL import Image

from eigencontour_d2 import InputError, read_image
from eigencontour_d2.io.finding import find_images

RGB = cv2.resize(np.random.default_rng(0).integers(0, 200, (3, 4, 3), np.uint8), (60, 40))
GREY = RGB[..., [0, 0, 0]]


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        ("L", "png"),
        ("LA", "png"),
        ("P", "png"),
        ("RGBA", "png"),
        ("RGBA", "tif"),
        ("CMYK", "jpg"),
        ("CMYK", "tif"),
        ("1", "png"),
    ],
)
def test_colour_modes(tmp_path, mode, suffix):
    image = Image.fromarray(RGB).convert(mode)
    image.save(tmp_path / f"a.{suffix}", **({"quality": 100} if suffix == "jpg" else {}))
    assert np.abs(read_image(tmp_path / f"a.{suffix}") - np.asarray(image.convert("RGB"), int)).max() <= 4


@pytest.mark.parametrize(
    ("dtype", "factor", "suffix"),
    [
        (np.uint16, 257, "png"),
        (np.uint16, 256, "tif"),
        (np.uint16, 16, "png"),
        (np.float32, 1 / 255, "tif"),
        (np.float32, 1, "tif"),
    ],
)
def test_widened_images_read_as_their_originals(tmp_path, dtype, factor, suffix):
    for pixels, expected in ((RGB[..., ::-1], RGB), (RGB[..., 0], GREY)):
        cv2.imwrite(str(tmp_path / f"a.{suffix}"), (pixels.astype(float) * factor).astype(dtype))
        assert np.array_equal(read_image(tmp_path / f"a.{suffix}"), expected)


def test_a_cameras_narrow_range_is_stretched_past_hot_and_missing_pixels(tmp_path):
    pixels = np.tile(np.linspace(32768, 33500, 300, dtype=np.float32), (300, 1))
    pixels[5, 5], pixels[9, 9] = 65535, np.nan
    cv2.imwrite(str(tmp_path / "a.tif"), pixels)
    assert read_image(tmp_path / "a.tif")[0, :, 0] == pytest.approx(np.linspace(0, 255, 300), abs=1)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_exif_rotation(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(GREY)).save(tmp_path / f"a.{suffix}", exif=exif)
    assert np.abs(read_image(tmp_path / f"a.{suffix}") - GREY.astype(int)).mean() < 2


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
@pytest.mark.parametrize("share", [0, 0.8])
def test_truncated_files_are_named(tmp_path, suffix, share):
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(np.tile(RGB, (5, 5, 1))).save(path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(InputError, match=f"a.{suffix} is truncated"):
        read_image(path)


def test_an_oversized_image_is_refused_by_its_header(tmp_path):
    (tmp_path / "a.pgm").write_bytes(b"P5 13000 13000 255\n")
    with pytest.raises(InputError, match="limit"):
        read_image(tmp_path / "a.pgm")


def test_folders_give_only_their_images(tmp_path):
    for name in ("b.JPG", "sub/a.png", ".DS_Store", "._b.JPG", "notes.txt", ".cache/c.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert find_images([tmp_path, tmp_path / "b.JPG"]) == [tmp_path / "b.JPG", tmp_path / "sub/a.png"]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_an_alpha_channel_that_hides_nothing_changes_nothing(tmp_path, dtype):
    colours = np.random.default_rng(0).integers(0, 200, (20, 30, 3)).astype(dtype)
    cv2.imwrite(str(tmp_path / "rgb.png"), colours)
    cv2.imwrite(
        str(tmp_path / "rgba.png"), np.dstack([colours, np.full((20, 30), np.iinfo(dtype).max, dtype)])
    )
    assert np.array_equal(read_image(tmp_path / "rgba.png"), read_image(tmp_path / "rgb.png"))
