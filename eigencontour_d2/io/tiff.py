"""TIFF files as instruments write them: any layout, with channels and frames, read window by window."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import product
from math import prod
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from eigencontour_d2.errors import InputError
from eigencontour_d2.io.fields import number
from eigencontour_d2.io.pixel_sizes import PixelSize, stated_pixel_sizes
from eigencontour_d2.io.rasters import Raster, Window, damaged, refuse_oversized
from eigencontour_d2.limits import MAX_CHANNELS, MAX_SLIDE_PIXELS

EAGER_PIXELS = 16_000_000  # a frame of up to this many is read at once
FEW_CHANNELS = 16  # an axis with no name can be channels only if it is this short
CHANNEL_AXES, UNNAMED_AXES = "CSE", "QI"
PREVIEWS = ("thumbnail", "label", "macro", "overview")  # what slide scanners call their extra pictures
GREYS = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
GDAL_NO_DATA, ORIENTATION = 42113, 274


@contextmanager
def _reading(name: object) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception:  # a damaged file can make tifffile and its codecs raise nearly anything
        raise damaged(name) from None


class Page:
    """One page's pixels. It holds no open file."""

    def __init__(self, path: Path, key: Any, offsets: Sequence[int], sizes: Sequence[int]) -> None:
        """`key` is the page whose tags describe this one."""
        self.path, self.key, self.offsets, self.sizes = path, key, offsets, sizes
        self.dtype = np.dtype(key.parent.byteorder + key.dtype.char)
        self.is_raw = key.is_final
        self.decode = partial(key.decode, jpegtables=key.jpegtables, jpegheader=key.jpegheader)
        self.colours = key.colormap if key.photometric == PHOTOMETRIC.PALETTE else None
        # The last window's strips or tiles, which its neighbour will mostly need too.
        self.segments: dict[int, np.ndarray | None] = {}

    def read(self, window: Window) -> np.ndarray:
        """Height x width x samples."""
        planes = self._mapped(window) if self.is_raw else self._decoded(window)
        pixels = np.concatenate(list(planes), axis=2, dtype=self.key.dtype)
        bits = self.key.bitspersample
        if self.colours is not None:
            colours = self.colours >> 8 if self.colours.max() > 255 else self.colours
            return colours.T.astype(np.uint8)[pixels[..., 0].astype(np.intp)]
        if np.max(bits) < 8 and np.ndim(bits) == 0:
            pixels, bits = pixels.astype(np.uint8) * np.uint8(255 // (2**bits - 1)), 8
        if self.key.photometric == PHOTOMETRIC.MINISWHITE:
            return 2**bits - 1 - pixels if pixels.dtype.kind == "u" else 1 - pixels.astype(np.float32)
        return pixels

    def _mapped(self, window: Window) -> np.ndarray:
        x0, y0, x1, y1 = window
        return np.memmap(self.path, self.dtype, "r", self.offsets[0], self.key.shaped)[:, 0, y0:y1, x0:x1]

    def _decoded(self, window: Window) -> np.ndarray:
        x0, y0, x1, y1 = window
        key = self.key
        plane_count, _, height, width, samples = key.shaped
        tall, wide = (key.tilelength, key.tilewidth) if key.is_tiled else (key.rowsperstrip, width)
        refuse_oversized(self.path, min(tall, height) * wide)
        down, across = -(-height // tall), -(-width // wide)
        planes = np.zeros((plane_count, y1 - y0, x1 - x0, samples), key.dtype)
        rows, columns = range(y0 // tall, -(-y1 // tall)), range(x0 // wide, -(-x1 // wide))
        places = {
            (p * down + r) * across + c: (p, r, c) for p, r, c in product(range(plane_count), rows, columns)
        }
        self.segments = {index: self.segments[index] for index in places.keys() & self.segments.keys()}
        with self.path.open("rb") as stream:
            for index, (plane, row, column) in places.items():
                if index not in self.segments:
                    stream.seek(self.offsets[index])
                    data = stream.read(self.sizes[index])
                    if len(data) < self.sizes[index]:
                        raise damaged(self.path)
                    self.segments[index] = self.decode(data or None, index)[0]
                if (segment := self.segments[index]) is not None:  # a sparse file leaves out blank ones
                    top, left = row * tall - y0, column * wide - x0
                    part = segment[0, max(-top, 0) : y1 - y0 - top, max(-left, 0) : x1 - x0 - left]
                    top, left = max(top, 0), max(left, 0)
                    planes[plane, top : top + part.shape[0], left : left + part.shape[1]] = part
        return planes


def tiff_frames(path: Path, wants_channels: bool) -> list[Callable[[], Raster]] | None:
    """Each time point or depth of a file, unread. None for colour spaces and rotations that Pillow handles.

    With `wants_channels`, a few pages that the file does not explain are channels, and not frames.
    """
    with _reading(path), tifffile.TiffFile(path) as tiff:
        first = tiff.pages.first
        is_jpeg = first.photometric == PHOTOMETRIC.YCBCR and first.compression == tifffile.COMPRESSION.JPEG
        is_known = is_jpeg or first.photometric in (*GREYS, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE)
        if not is_known or first.tags.valueof(ORIENTATION, 1) > 1:
            return None
        names, sizes, frames = _channel_names(tiff), stated_pixel_sizes(tiff), []
        for index, series in enumerate(tiff.series):
            is_extra = (
                series.name.lower() in PREVIEWS or series.keyframe.is_reduced or series.keyframe.is_mask
            )
            if index == 0 or not is_extra:
                frames += _series_frames(path, series, names, sizes[index], wants_channels)
        return frames


def stored_values(path: Path) -> np.ndarray:
    """A label image's own numbers, whatever palette a viewer would give them. Any colours are last."""
    with _reading(path), tifffile.TiffFile(path) as tiff:
        series = tiff.series[0]
        key = series.keyframe
        refuse_oversized(path, key.imagelength * key.imagewidth)
        if series.size != key.size or key.samplesperpixel > 4:
            raise InputError(f"{path} is a stack of {series.shape}; save a label image for each page")
        planes = key.asarray().reshape(key.shaped)[:, 0]
        return np.concatenate(list(planes), axis=2)


def _channel_names(tiff: tifffile.TiffFile) -> list[str]:
    if not tiff.is_ome:
        return []
    channels = ElementTree.fromstring(tiff.ome_metadata or "").iterfind(".//{*}Channel")
    return [channel.get("Name", "") for channel in channels]


def _series_frames(
    path: Path, series: Any, names: list[str], size: PixelSize | None, wants_channels: bool
) -> list[Callable[[], Raster]]:
    key = series.keyframe
    refuse_oversized(path, key.imagelength * key.imagewidth, MAX_SLIDE_PIXELS)
    if key.imagedepth > 1 or key.dtype is None or key.dtype.kind not in "buif":
        raise InputError(f"{path} holds volume tiles or numbers that are no pixels; save it as plain pages")
    if series.axes == "QYX" and key.imagewidth <= FEW_CHANNELS < series.shape[0]:
        # tifffile saves an array of height x width x channels as a page for each row.
        refuse_oversized(path, prod(series.shape[:2]))
        raster = replace(Raster.of(series.asarray(), path), is_colour=False)
        return [lambda: raster]
    if series.is_truncated:  # only the first page has tags, and the others' pixels follow its own
        starts = range(series.dataoffset, series.dataoffset + series.nbytes, key.nbytes)
        pages = [Page(path, key, [start], []) for start in starts]
    else:
        own = (page for page in series.pages if page is not None and page.parent is series.parent)
        pages = [Page(path, page.keyframe, page.dataoffsets, page.databytecounts) for page in own]
    order = _by_frame(series, len(pages), wants_channels and key.samplesperpixel == 1)
    if order.shape[1] * key.samplesperpixel > MAX_CHANNELS:
        raise InputError(f"{path} has more than the limit of {MAX_CHANNELS:,} channels")
    no_data = number(key.tags.valueof(GDAL_NO_DATA))
    return [partial(_raster, [pages[index] for index in row], no_data, names, size) for row in order]


def _by_frame(series: Any, page_count: int, wants_channels: bool) -> np.ndarray:
    """(frames, channel pages) indices of the pages."""
    indices = np.arange(page_count)
    depth = next((count for count in range(series.ndim) if prod(series.shape[:count]) == page_count), 0)
    if depth == 0 or page_count * series.keyframe.size != series.size:  # the others are in other files
        return indices[:, None]
    axes, shape = series.axes[:depth], series.shape[:depth]
    channel_axes = [index for index, axis in enumerate(axes) if axis in CHANNEL_AXES]
    if wants_channels and not channel_axes and axes[-1] in UNNAMED_AXES and shape[-1] <= FEW_CHANNELS:
        channel_axes = [depth - 1]
    channels_last = np.moveaxis(indices.reshape(shape), channel_axes, range(-len(channel_axes), 0))
    return channels_last.reshape(-1, prod(shape[index] for index in channel_axes))


def _raster(pages: list[Page], no_data: float | None, names: list[str], size: PixelSize | None) -> Raster:
    path, key = pages[0].path, pages[0].key
    pages = list(map(copy, pages))  # so that their segments are freed with this frame

    def read(window: Window) -> np.ndarray:
        with _reading(path):
            return np.concatenate([page.read(window) for page in pages], axis=2)

    is_colour = len(pages) == 1 and key.photometric not in GREYS
    has_alpha = len(pages) == 1 and bool(key.extrasamples) and key.extrasamples[-1] in ALPHAS
    raster = Raster(str(path), key.imagelength, key.imagewidth, read, is_colour, has_alpha, no_data, names)
    if 0 in (raster.height, raster.width):
        raise damaged(path)
    raster.pixel_size = size
    raster.is_in_memory = raster.height * raster.width <= EAGER_PIXELS
    if raster.is_in_memory:
        raster.read = Raster.of(raster.whole()).read
    return raster
