"""Images as 8-bit RGB, and back to files. Training and prediction both read through here."""

import logging
import os
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from eigencontour_d2.errors import InputError
from eigencontour_d2.files import PathLike
from eigencontour_d2.io.decoding import array_raster, file_frames, pillow_raster
from eigencontour_d2.io.intensity import PixelRule, checked_channels, to_levels
from eigencontour_d2.io.rasters import Raster, Window, refuse_oversized
from eigencontour_d2.parallel import one_opencv_thread

BLOCK = 2048  # the side of the pieces in which a large image is converted
USUAL_RULE = PixelRule()
logger = logging.getLogger(__name__)


class Picture:
    """A raster under a rule. Every window gets the same conversion, that of the whole image."""

    def __init__(self, raster: Raster, rule: PixelRule = USUAL_RULE, path: PathLike | None = None) -> None:
        """`path` is a file that gives this picture again."""
        self.raster, self.path = raster, path
        self.size = raster.height, raster.width
        corner = raster.read((0, 0, 1, 1))
        is_plain = corner.dtype == np.uint8 and corner.shape[2] in (1, 3) and not rule.channels
        self.conversion = None if is_plain else rule.conversion(raster)

    @one_opencv_thread()
    def window(self, window: Window) -> np.ndarray:
        pixels = self.raster.read(window)
        if self.conversion:
            pixels = to_levels(self.raster, pixels, self.conversion)
        return cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB) if pixels.shape[2] == 1 else pixels

    def whole(self) -> np.ndarray:
        height, width = self.size
        refuse_oversized(self.raster.name, height * width)
        if self.conversion and height * width > BLOCK**2:  # as floats, it would take too much memory
            return self.shrunk(1)
        return self.window((0, 0, width, height))

    @one_opencv_thread()
    def shrunk(self, factor: int) -> np.ndarray:
        """That many times smaller. The image itself is never in memory."""
        height, width = self.size
        small = np.empty((-(-height // factor), -(-width // factor), 3), np.uint8)
        side = max(BLOCK // factor, 1)
        for y in range(0, small.shape[0], side):
            for x in range(0, small.shape[1], side):
                part = small[y : y + side, x : x + side]
                ends = min((x + side) * factor, width), min((y + side) * factor, height)
                pixels = self.window((x * factor, y * factor, *ends))
                part[:] = cv2.resize(pixels, part.shape[1::-1], interpolation=cv2.INTER_AREA)
        return small


ImageLike = PathLike | Image.Image | np.ndarray | Picture


def first_frame(path: PathLike, wants_channels: bool = False) -> Raster:
    first, *others = file_frames(path, wants_channels)
    if others:
        logger.warning("%s has %d pages; only the first is read here", path, len(others) + 1)
    return first()


def as_picture(image: ImageLike | None, rule: PixelRule = USUAL_RULE) -> Picture:
    """From a path, a PIL image, or an array of any depth with its channels last."""
    if isinstance(image, Picture):
        return image
    if isinstance(image, str | os.PathLike):
        return Picture(first_frame(image, bool(rule.channels)), rule, os.path.realpath(image))
    return Picture(pillow_raster(image) if isinstance(image, Image.Image) else array_raster(image), rule)


def as_rgb(image: ImageLike | None) -> np.ndarray:
    return as_picture(image).whole()


def read_image(path: PathLike, channels: tuple[int, ...] = ()) -> np.ndarray:
    """The picture as a viewer shows it (EXIF rotation applied): height x width x RGB, `uint8`.

    Args:
        path: an image file. A 16-bit or float image is brought to 8 bits.
        channels: up to three of an instrument's channels, counted from 1.

    >>> read_image("photo.jpg").shape
    (64, 64, 3)
    """
    return as_picture(Path(path), PixelRule(checked_channels(channels))).whole()


def write_image(path: PathLike, image: np.ndarray) -> None:
    """Save an RGB image in the format that the suffix names. It writes in place."""
    if not cv2.haveImageWriter(str(path)):
        raise InputError(f"{path}: end the name with an image type, such as .png")
    _, encoded = cv2.imencode(Path(path).suffix, cv2.cvtColor(image, cv2.COLOR_RGB2BGR))
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(encoded.tobytes())
