"""Image files to 8-bit RGB and back. Training and prediction both read through here."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps

from eigencontour_d2.errors import InputError
from eigencontour_d2.files import PathLike, replacing
from eigencontour_d2.limits import MAX_IMAGE_PIXELS
from eigencontour_d2.parallel import one_opencv_thread

IMAGE_SUFFIXES = frozenset(
    [".jpg", ".jpeg", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".webp", ".gif", ".pgm", ".ppm", ".jp2"]
)
# What one 8-bit level becomes when a tool widens an image to floats, or to 16, 14, 12 or 10 bits.
WIDENING_STEPS = (1 / 255, 257, 256, 64, 16, 4, 1)
ImageLike = PathLike | Image.Image | np.ndarray


@one_opencv_thread()
def read_image(path: PathLike) -> np.ndarray:
    """The picture as a viewer shows it (EXIF rotation applied): height x width x RGB, `uint8`.

    Args:
        path: an image file. A 16-bit or float image is brought to 8 bits.

    >>> read_image("photo.jpg").shape
    (64, 64, 3)
    """
    try:
        _refuse_oversized(path)
        encoded = np.fromfile(path, np.uint8)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    image = None
    with contextlib.suppress(cv2.error):
        image = cv2.imdecode(encoded, cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
    if image is None:
        raise InputError(f"{path} is truncated, damaged or not an image")
    return cv2.cvtColor(to_8_bits(image), cv2.COLOR_GRAY2RGB if image.ndim == 2 else cv2.COLOR_BGR2RGB)


@one_opencv_thread()
def as_rgb(image: ImageLike | None) -> np.ndarray:
    """What `read_image` gives, from a path, a PIL image, or a grey, RGB or RGBA array of any depth."""
    if isinstance(image, str | os.PathLike):
        return read_image(image)
    if isinstance(image, Image.Image):
        is_deep = image.mode.startswith(("I", "F"))  # Pillow would clip these at 255
        image = ImageOps.exif_transpose(image)
        image = image if is_deep else image.convert("RGB")
    array = np.asarray(image)
    has_channels_last = array.ndim >= 2 and array.shape[2:] in ((), (1,), (3,), (4,))
    if not (has_channels_last and array.size and array.dtype.kind in "buif"):
        wanted = "height x width numbers, with 1, 3 or 4 channels last"
        raise InputError(f"an image must be {wanted}; got shape {array.shape} and type {array.dtype}")
    pixels = to_8_bits(np.atleast_3d(array)[..., :3])
    return cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB) if pixels.shape[2] == 1 else pixels


def _refuse_oversized(path: PathLike) -> None:
    """Judge by the header, before any memory is spent. Pillow does not know every TIFF that OpenCV reads."""
    try:
        with Image.open(path) as header:
            too_large = header.width * header.height > MAX_IMAGE_PIXELS
    except Image.DecompressionBombError:
        too_large = True
    except (OSError, ValueError, SyntaxError):
        return
    if too_large:
        raise InputError(f"{path} has more than the limit of {MAX_IMAGE_PIXELS:,} pixels; cut it into tiles")


def to_8_bits(image: np.ndarray) -> np.ndarray:
    """Restore a widened 8-bit image exactly, and stretch any other deep image over its own range."""
    if image.dtype == np.uint8:
        return image
    finite = np.isfinite(image)
    values = np.where(finite, image, image[finite].min() if finite.any() else 0).astype(np.float32)
    sample = values.reshape(-1)[:: values.size // 100_000 | 1]
    least, greatest = float(values.min()), float(values.max())
    for step in WIDENING_STEPS:
        levels = sample / step
        if least >= 0 and 0.5 < greatest / step < 255.5 and np.abs(levels - levels.round()).max() < 0.01:
            return (values / step).round().astype(np.uint8)
    # Percentiles, so that a few hot pixels do not darken the picture.
    low, high = np.percentile(sample, [0.01, 99.99])
    if low == high:
        low, high = least, greatest
    return ((values - low) * (255 / (high - low or 1))).clip(0, 255).round().astype(np.uint8)


def write_image(path: PathLike, image: np.ndarray) -> None:
    """Save an RGB image in the format that the suffix names."""
    if not cv2.haveImageWriter(str(path)):
        raise InputError(f"{path}: end the name with an image type, such as .png")
    _, encoded = cv2.imencode(Path(path).suffix, cv2.cvtColor(image, cv2.COLOR_RGB2BGR))
    with replacing(path) as scratch:
        scratch.write_bytes(encoded.tobytes())


def find_images(inputs: Iterable[PathLike]) -> list[Path]:
    """The files named, and the images below each folder named. Hidden and stray files are passed over."""
    found: list[Path] = []
    for path in map(Path, inputs):
        if path.is_dir():
            files = (file for file in path.rglob("*") if file.suffix.lower() in IMAGE_SUFFIXES)
            visible = (file for file in files if "/." not in f"/{file.relative_to(path).as_posix()}")
            found += sorted(file for file in visible if not file.is_dir())
        elif path.exists():
            found.append(path)
        else:
            raise InputError(f"{path}: no such file or folder")
    return list(dict.fromkeys(found))
