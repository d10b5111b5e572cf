"""Image files, PIL images and arrays, as rasters."""

import base64
import contextlib
import io
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps

from eigencontour_d2.errors import InputError
from eigencontour_d2.files import PathLike, read_json
from eigencontour_d2.io.rasters import Raster, damaged, refuse_oversized, white_of
from eigencontour_d2.limits import MAX_IMAGE_PIXELS
from eigencontour_d2.parallel import one_opencv_thread

TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
JPEG_START, JPEG_END = b"\xff\xd8", b"\xff\xd9"
ANIMATED_FORMATS = ("GIF", "PNG", "WEBP", "AVIF")  # a JPEG's further pictures are previews
PILLOW_ERRORS = (OSError, ValueError, SyntaxError, EOFError)
TURNS = (5, 6, 7, 8)  # the EXIF orientations that swap an image's sides
MAX_ARRAY_CHANNELS = 16  # with more, an array has its channels first
Opener = Callable[[], Raster]


def file_frames(path: PathLike, wants_channels: bool = False) -> list[Opener]:
    """The frames of an image file, unread: most have one. `wants_channels` is as in `tiff_frames`."""
    path = Path(path)
    if is_embedded(path):
        content = read_json(path)
        return [partial(embedded_image, isinstance(content, dict) and content.get("imageData"), path)]
    try:
        with path.open("rb") as stream:
            is_tiff = stream.read(4) in TIFF_STARTS
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if is_tiff:
        from eigencontour_d2.io.tiff import tiff_frames

        if frames := tiff_frames(path, wants_channels):
            return frames
    try:  # the header is judged before any memory is spent
        with Image.open(path) as header:
            pixels, has_alpha = header.width * header.height, header.has_transparency_data
            is_upright_rgba = header.mode == "RGBA" and header.format == "PNG" and "exif" not in header.info
            count = getattr(header, "n_frames", 1) if is_tiff or header.format in ANIMATED_FORMATS else 1
    except Image.DecompressionBombError:
        pixels = MAX_IMAGE_PIXELS + 1
    except PILLOW_ERRORS:
        return [partial(_by_opencv, path)]
    refuse_oversized(path, pixels)
    if count == 1 and is_upright_rgba:
        return [partial(_rgba_by_opencv, path)]
    if count > 1 or has_alpha:
        return [partial(_by_pillow, path, index) for index in range(count)]
    return [partial(_by_opencv, path)]


def is_embedded(path: Path) -> bool:
    """Whether the file is LabelMe's, which can hold a copy of its image."""
    return path.suffix.lower() == ".json"


def embedded_image(text: Any, name: object) -> Raster:
    """From a file's bytes in base 64."""
    try:
        with Image.open(io.BytesIO(base64.b64decode(text))) as image:
            refuse_oversized(name, image.width * image.height)
            return pillow_raster(image, name)
    except InputError:
        raise
    except (*PILLOW_ERRORS, TypeError, Image.DecompressionBombError):
        raise damaged(name) from None


def image_size(path: Path) -> tuple[int, int]:
    """The height and width as a viewer shows it, from the header where that tells."""
    if path.suffix.lower() in (".jpg", ".jpeg", ".png", ".bmp"):
        with contextlib.suppress(*PILLOW_ERRORS, Image.DecompressionBombError), Image.open(path) as header:
            is_turned = "exif" in header.info and header.getexif().get(ExifTags.Base.Orientation) in TURNS
            return header.size if is_turned else header.size[::-1]
    raster = file_frames(path)[0]()
    return raster.height, raster.width


def decoded(content: bytes, flags: int = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR) -> np.ndarray | None:
    with contextlib.suppress(cv2.error):
        return cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    return None


@one_opencv_thread()
def _by_opencv(path: Path) -> Raster:
    """It is quicker than Pillow, and keeps 16 bits of colour."""
    content = path.read_bytes()
    pixels = decoded(content)
    if pixels is None and content.startswith(JPEG_START):
        # Some cameras leave out the end mark. Every pixel is there if none depends on what follows.
        first, second = (decoded(content + filling * 64 + JPEG_END) for filling in (b"\x00", b"\xaa"))
        pixels = first if first is not None and second is not None and np.array_equal(first, second) else None
    if pixels is None:
        return _by_pillow(path, 0)
    return Raster.of(pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB), path)


@one_opencv_thread()
def _rgba_by_opencv(path: Path) -> Raster:
    """Most screenshots and many data sets have an alpha channel that hides nothing."""
    pixels = decoded(path.read_bytes(), cv2.IMREAD_UNCHANGED)
    if pixels is not None and pixels[..., 3].min() == white_of(pixels.dtype):
        return Raster.of(cv2.cvtColor(pixels, cv2.COLOR_BGRA2RGB), path)
    if pixels is None or pixels.dtype != np.uint8:
        return _by_pillow(path, 0)
    return _picture_raster(cv2.cvtColor(pixels, cv2.COLOR_BGRA2RGBA), path, has_alpha=True)


def _by_pillow(path: Path, frame: int) -> Raster:
    try:
        with Image.open(path) as image:
            image.seek(frame)
            return pillow_raster(image, path)
    except PILLOW_ERRORS:
        raise damaged(path) from None


def pillow_raster(image: Image.Image, name: object = "the image") -> Raster:
    has_alpha = image.has_transparency_data
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):  # converting would clip these at 255
        return Raster.of(np.asarray(image), name)
    return _picture_raster(np.asarray(image.convert("RGBA" if has_alpha else "RGB")), name, has_alpha)


def _picture_raster(pixels: np.ndarray, name: object, has_alpha: bool) -> Raster:
    raster = Raster.of(pixels, name, has_alpha)
    # These formats hold pictures, so an alpha channel that hides nothing is no further band.
    return raster if raster.is_transparent else Raster.of(pixels[..., :3], name)


def array_raster(image: object) -> Raster:
    array = np.asarray(image)
    channels = array.shape[2] if array.ndim == 3 else 1
    has_channels_last = channels <= 4 or channels <= min(MAX_ARRAY_CHANNELS, len(array))
    if not (array.ndim in (2, 3) and has_channels_last and array.size and array.dtype.kind in "buif"):
        wanted = "height x width numbers, with any channels last"
        raise InputError(f"an image must be {wanted}; got shape {array.shape} and type {array.dtype}")
    return Raster.of(array, has_alpha=channels == 4)
