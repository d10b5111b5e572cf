"""An image's own numbers, before anything is chosen or scaled."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from eigencontour_d2.errors import InputError
from eigencontour_d2.io.pixel_sizes import PixelSize
from eigencontour_d2.limits import MAX_IMAGE_PIXELS

Window = Sequence[int]  # x0, y0, x1, y1
WHOLE_SAMPLE = 640 * 640  # pixels; a larger image is judged by a grid of patches
PATCHES, PATCH_SIDE = 8, 64
BINARY_ALPHA = 0.9  # the share of its pixels that a real alpha channel has fully clear or fully opaque
LIGHT = 0.8  # of white


def refuse_oversized(name: object, pixels: int, limit: int = MAX_IMAGE_PIXELS) -> None:
    if pixels > limit:
        advice = "; save it as a tiled TIFF" if limit == MAX_IMAGE_PIXELS else ""
        raise InputError(f"{name} has more than the limit of {limit:,} pixels{advice}")


def damaged(name: object) -> InputError:
    return InputError(f"{name} is truncated, damaged or not an image")


@dataclass(eq=False)
class Raster:
    """One frame. `read` gives a window as height x width x channels, and may raise `InputError`."""

    name: str
    height: int
    width: int
    read: Callable[[Window], np.ndarray]
    is_colour: bool = False  # whether the first three channels are red, green and blue
    has_alpha: bool = False  # whether the file calls its last channel that
    no_data: float | None = None
    channel_names: Sequence[str] = ()
    is_in_memory: bool = True
    pixel_size: PixelSize | None = None  # as an instrument states it

    @classmethod
    def of(cls, pixels: np.ndarray, name: object = "the image", has_alpha: bool = False) -> Raster:
        pixels = np.atleast_3d(pixels)
        height, width, channels = pixels.shape

        def read(window: Window) -> np.ndarray:
            x0, y0, x1, y1 = window
            return pixels[y0:y1, x0:x1]

        return cls(str(name), height, width, read, channels in (3, 4), has_alpha)

    def whole(self) -> np.ndarray:
        refuse_oversized(self.name, self.height * self.width)
        return self.read((0, 0, self.width, self.height))

    @cached_property
    def sample(self) -> np.ndarray:
        """Pixels from all over the image, in rows of neighbours. They do not depend on the file's layout."""
        if self.height * self.width <= WHOLE_SAMPLE:
            return self.whole()
        height, width = min(PATCH_SIDE, self.height), min(PATCH_SIDE, self.width)
        tops = np.linspace(0, self.height - height, PATCHES).astype(int)
        lefts = np.linspace(0, self.width - width, PATCHES).astype(int)
        return np.vstack([self.read((x, y, x + width, y + height)) for y, x in product(tops, lefts)])

    @cached_property
    def is_transparent(self) -> bool:
        """Whether the last channel says what is visible. Cameras also store infrared as alpha."""
        if not self.has_alpha:
            return False
        alpha = self.sample[..., -1]
        return bool(np.isin(alpha, [0, white_of(alpha.dtype)]).mean() >= BINARY_ALPHA and alpha.any())

    @property
    def channel_count(self) -> int:
        return self.sample.shape[2] - self.is_transparent

    @cached_property
    def _backdrop(self) -> float:
        """White, as in a viewer, unless that would hide what is visible."""
        white, visible = white_of(self.sample.dtype), self.sample[self.sample[..., -1] > 0]
        is_deep = self.sample.dtype != np.uint8  # then white could lie far above the data
        return 0 if is_deep or visible[:, :-1].mean() > LIGHT * white else white

    def flattened(self, pixels: np.ndarray) -> np.ndarray:
        """These of its pixels on a backdrop, with no alpha channel."""
        if not self.is_transparent:
            return pixels
        colours, opacity = pixels[..., :-1], pixels[..., -1:] / np.float32(white_of(pixels.dtype))
        if (opacity == 1).all():
            return colours
        return (colours * opacity + self._backdrop * (1 - opacity)).astype(pixels.dtype)


def white_of(dtype: np.dtype) -> float:
    return np.iinfo(dtype).max if dtype.kind in "ui" else 1
