"""COCO's run-length masks: runs down each column in turn, background first."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from pycocotools import mask as mask_api

from eigencontour_d2.errors import InputError
from eigencontour_d2.limits import MAX_IMAGE_PIXELS, MAX_RLE_RUNS
from eigencontour_d2.parallel import kernel

Rle = dict[str, Any]  # {"size": [height, width], "counts": compressed text}


@kernel
def unpack_runs(text: np.ndarray) -> np.ndarray:
    """Run lengths from the bytes of compressed counts. Malformed text gives a negative run."""
    runs = np.empty(len(text), np.int64)
    count = value = shift = 0
    for byte in text:
        digit = int(byte) - 48
        if not 0 <= digit < 64 or shift > 35:
            return np.full(1, -1, np.int64)
        value |= (digit & 31) << shift
        shift += 5
        if digit < 32:  # the last digit of a run, which carries its sign
            value -= (digit >> 4) << shift
            runs[count] = value + runs[count - 2] if count > 2 else value
            count += 1
            value = shift = 0
    return runs[:count] if shift == 0 else np.full(1, -1, np.int64)


@kernel
def run_bounds(runs: np.ndarray, height: int) -> tuple[int, int, int, int]:
    """The corners (x0, y0, x1, y1) of the mask's box; all 0 for an empty mask."""
    left, top, right, bottom = -1, height, 0, 0
    position = column = 0  # position counts from the top of `column`
    for index in range(1, len(runs), 2):
        position += runs[index - 1]
        if runs[index] == 0:
            continue
        while position >= height:
            position -= height
            column += 1
        if left < 0:
            left = column
        top = min(top, position)
        position += runs[index]
        bottom = max(bottom, min(position, height))
        while position > height:
            position -= height
            column += 1
            top = 0
        right = column + 1
    return (left, top, right, bottom) if left >= 0 else (0, 0, 0, 0)


def checked_size(rle: Any) -> tuple[int, int]:
    try:
        height, width = (int(float(side)) for side in rle["size"])
    except (KeyError, TypeError, ValueError, OverflowError):
        raise InputError("its RLE needs `size: [height, width]`") from None
    if min(height, width) < 1 or height * width > MAX_IMAGE_PIXELS:
        raise InputError(f"its RLE is {width} x {height}; the limits are 1 and {MAX_IMAGE_PIXELS:,} pixels")
    return height, width


def checked_runs(rle: Any) -> np.ndarray:
    """The runs of a compressed or uncompressed RLE. They are safe to give to kernels."""
    height, width = checked_size(rle)
    counts = rle.get("counts")
    if isinstance(counts, str):
        counts = counts.encode("ascii", "replace")
    try:
        if isinstance(counts, bytes):
            runs = unpack_runs(np.frombuffer(counts, np.uint8))
        else:
            runs = np.array(counts, np.int64).reshape(-1)
    except (TypeError, ValueError, OverflowError):
        raise InputError("its RLE's `counts` is neither text nor a list of whole numbers") from None
    if len(runs) > MAX_RLE_RUNS:
        raise InputError(f"its RLE has {len(runs):,} runs, past the limit of {MAX_RLE_RUNS:,}")
    if not covers(runs, height * width):
        raise InputError(f"its RLE is damaged: the runs do not add up to {width} x {height} pixels")
    return runs


@kernel
def covers(runs: np.ndarray, pixels: int) -> bool:
    total = 0
    for run in runs:
        if not 0 <= run <= pixels:
            return False
        total += run
    return total == pixels


def _with_text_counts(rle: Rle) -> Rle:
    return {"size": [int(side) for side in rle["size"]], "counts": rle["counts"].decode("ascii")}


def runs_to_rle(runs: np.ndarray, height: int, width: int) -> Rle:
    plain = {"size": [height, width], "counts": runs.tolist()}
    return _with_text_counts(mask_api.frPyObjects(plain, height, width))


def bitmap_to_rle(bitmap: np.ndarray) -> Rle:
    """Anything but 0 is inside. pycocotools would first turn the whole image column-major."""
    bitmap = np.asarray(bitmap)
    if bitmap.ndim != 2 or bitmap.size == 0:
        raise InputError(f"a mask must be a height x width array, not one of shape {bitmap.shape}")
    bitmap = np.ascontiguousarray(bitmap if bitmap.dtype == bool else bitmap != 0)
    return runs_to_rle(_bitmap_runs(bitmap.view(np.uint8)), *bitmap.shape)


@kernel
def _bitmap_runs(bitmap: np.ndarray) -> np.ndarray:
    height, width = bitmap.shape
    rows, columns, first_row = [0][:0], [0][:0], np.zeros(width, np.uint8)
    for x in range(1, width):
        first_row[x] = bitmap[height - 1, x - 1]  # what comes before each column's first pixel
    for y in range(height):
        above, here = bitmap[y - 1] if y else first_row, bitmap[y]
        for block in range(0, width, 64):
            stop, differs = min(block + 64, width), np.uint8(0)
            for x in range(np.uint64(block), np.uint64(stop)):  # unsigned indices let the loop vectorise
                differs |= above[x] ^ here[x]
            for x in range(block, stop if differs else block):
                if above[x] != here[x]:
                    rows.append(y)
                    columns.append(x)
    # A counting sort by column; within one, the changes are already in order.
    slots = np.zeros(width + 1, np.int64)
    for x in columns:
        slots[x + 1] += 1
    for x in range(width):
        slots[x + 1] += slots[x]
    runs = np.full(len(rows) + 1, height * width)
    for index, x in enumerate(columns):
        runs[slots[x]] = x * height + rows[index]
        slots[x] += 1
    for index in range(len(rows), 0, -1):
        runs[index] -= runs[index - 1]
    return runs


def as_rle(mask: Rle | np.ndarray) -> Rle:
    """A compressed RLE from any RLE or a bitmap."""
    if not isinstance(mask, dict):
        return bitmap_to_rle(mask)
    height, width = checked_size(mask)
    if isinstance(mask.get("counts"), str):
        return {"size": [height, width], "counts": mask["counts"]}
    return runs_to_rle(checked_runs(mask), height, width)


def parts_to_rle(parts: list[np.ndarray], height: int, width: int) -> Rle:
    """The union of one shape's polygons (flat x, y lists), rasterised as COCO does."""
    if not parts:
        return runs_to_rle(np.array([height * width]), height, width)
    rles = mask_api.frPyObjects(parts, height, width)
    return _with_text_counts(rles[0] if len(rles) == 1 else mask_api.merge(rles))


def rings_to_rles(rings: Iterable[np.ndarray], height: int, width: int) -> list[Rle]:
    flat = [ring.reshape(-1) for ring in rings]
    return list(map(_with_text_counts, mask_api.frPyObjects(flat, height, width))) if flat else []


def polygons_to_rles(polygons: np.ndarray, height: int, width: int) -> list[Rle]:
    """One COCO RLE for each polygon, with no bitmap on the way.

    Args:
        polygons: (shapes, vertices, 2) x and y, in pixels.
        height, width: of the image.

    >>> polygons_to_rles([[[0, 0], [2, 0], [2, 3], [0, 3]]], height=3, width=4)
    [{'size': [3, 4], 'counts': '066'}]
    """
    # The rasteriser walks each edge, so a wild prediction must not be left far outside the image.
    reach = 2.0 * max(height, width)
    return rings_to_rles(np.nan_to_num(np.asarray(polygons, np.float64)).clip(-reach, reach), height, width)


def rles_to_bitmaps(rles: list[Rle], height: int, width: int) -> np.ndarray:
    """A (masks, height, width) boolean array."""
    bitmaps = np.zeros((len(rles), height, width), bool)
    for bitmap, rle in zip(bitmaps, rles, strict=True):
        paint_runs(checked_runs(rle), height, 0, 0, bitmap, True)
    return bitmaps


@kernel
def paint_runs(runs: np.ndarray, height: int, left: int, top: int, window: np.ndarray, value: int) -> int:
    """Give the mask's pixels that value, in a window whose corner is at (left, top), and count them.

    The mask may begin before the window, but it must end inside it.
    """
    area = end = 0
    for index in range(1, len(runs), 2):
        start = end + runs[index - 1]
        end = start + runs[index]
        for x in range(max(start // height, left), (end - 1) // height + 1):
            for y in range(max(start - x * height, top, 0), min(end - x * height, height)):
                window[y - top, x - left] = value
                area += 1
    return area
