"""Masks as cropped bit planes, on which boundaries, dilation and overlap are a few word operations.

Bit b of `plane[w, c]` is the pixel in row 64 x (top + w) + b and column left + c, where (top, left)
is the plane's origin. Inner loops run along columns, so they vectorise.
"""

import math

import numpy as np

from eigencontour_d2.parallel import kernel
from eigencontour_d2.shapes.bits import FULL, ONE, count_bits, lowest_bits
from eigencontour_d2.shapes.rle import unpack_runs

Origin = tuple[int, int]
LAST_BIT = np.uint64(63)


@kernel
def mask_plane(text: np.ndarray, row: np.ndarray, margin: int) -> tuple[np.ndarray, Origin]:
    """The plane of a `MaskBatch` row: its box and a margin of at least 1, inside the image."""
    height, width = row[2], row[3]
    left, right = max(row[4] - margin, 0), min(row[6] + margin, width)
    top, bottom = max(row[5] - margin, 0) // 64, (min(row[7] + margin, height) + 63) // 64
    plane = np.zeros((bottom - top, right - left), np.uint64)
    runs = unpack_runs(text[row[0] : row[1]])
    column, y = -left, 0
    for index in range(1, len(runs), 2):
        y += runs[index - 1]
        length = runs[index]
        while length > 0:
            while y >= height:
                column, y = column + 1, y - height
            piece = min(length, height - y, 64 - (y & 63))
            plane[(y >> 6) - top, column] |= lowest_bits(piece) << np.uint64(y & 63)
            y, length = y + piece, length - piece
    return plane, (top, left)


@kernel
def boundary_plane(plane: np.ndarray, origin: Origin, height: int) -> np.ndarray:
    """Pixels that differ from their right, lower or lower-right neighbour; the image's rim repeats."""
    words, columns = plane.shape
    boundary = np.empty_like(plane)
    below = np.empty(columns, np.uint64)
    for word in range(words):
        here, following, out = plane[word], plane[min(word + 1, words - 1)], boundary[word]
        carry = FULL if word + 1 < words else np.uint64(0)
        rows_left = height - 64 * (origin[0] + word)
        last_row = ONE << np.uint64(rows_left - 1) if rows_left <= 64 else np.uint64(0)
        for column in range(columns):
            below[column] = (
                here[column] >> ONE | (following[column] & carry) << LAST_BIT | here[column] & last_row
            )
        for column in range(columns - 1):
            pixels = here[column]
            out[column] = pixels ^ here[column + 1] | pixels ^ below[column] | pixels ^ below[column + 1]
        out[columns - 1] = here[columns - 1] ^ below[columns - 1]
    return boundary


@kernel
def _spread_vertically(plane: np.ndarray, spread: np.ndarray, grow: bool) -> None:
    """Grow or shrink by one row each way, into `spread`. Beyond the plane is background."""
    words, columns = plane.shape
    for word in range(words):
        above, here, below = plane[max(word - 1, 0)], plane[word], plane[min(word + 1, words - 1)]
        has_above, has_below = FULL * np.uint64(word > 0), FULL * np.uint64(word + 1 < words)
        out = spread[word]
        for column in range(columns):
            down = here[column] << ONE | (above[column] & has_above) >> LAST_BIT
            up = here[column] >> ONE | (below[column] & has_below) << LAST_BIT
            out[column] = here[column] | down | up if grow else here[column] & down & up


@kernel
def dilated(plane: np.ndarray, radius: int) -> np.ndarray:
    """By a Euclidean disk."""
    words, columns = plane.shape
    result, tall, spare = np.zeros_like(plane), plane.copy(), np.empty_like(plane)
    reach = 0
    for shift in range(min(radius, columns - 1), -1, -1):
        while reach < int(math.sqrt(radius * radius - shift * shift)):
            _spread_vertically(tall, spare, True)
            tall, spare, reach = spare, tall, reach + 1
        for word in range(words):
            for to, start in ((shift, 0), (0, shift)):
                target, source = result[word, to:], tall[word, start:]
                for column in range(columns - shift):
                    target[column] |= source[column]
    return result


@kernel
def inner_band(plane: np.ndarray, depth: int) -> np.ndarray:
    """The mask less its erosion by a square of radius `depth`, as Boundary IoU defines it."""
    words, columns = plane.shape
    band, core, spare = plane.copy(), plane.copy(), np.empty_like(plane)
    if columns <= 2 * depth:
        return band
    for _ in range(depth):
        _spread_vertically(core, spare, False)
        core, spare = spare, core
    for word in range(words):
        row, other, span = core[word], spare[word], 1
        while span <= 2 * depth:  # row[c] becomes the AND of `span` columns from c on
            step = min(span, 2 * depth + 1 - span)
            span += step
            ahead = row[step:]
            for column in range(columns - span + 1):
                other[column] = row[column] & ahead[column]
            row, other = other, row
        middle = band[word, depth:]
        for column in range(columns - 2 * depth):
            middle[column] &= ~row[column]
    return band


@kernel
def overlap(first: np.ndarray, first_origin: Origin, second: np.ndarray, second_origin: Origin) -> int:
    """The count of pixels that are set in both."""
    top, left = max(first_origin[0], second_origin[0]), max(first_origin[1], second_origin[1])
    bottom = min(first_origin[0] + first.shape[0], second_origin[0] + second.shape[0])
    right = min(first_origin[1] + first.shape[1], second_origin[1] + second.shape[1])
    total = 0
    for word in range(top, bottom):
        a = first[word - first_origin[0], left - first_origin[1] :]
        b = second[word - second_origin[0], left - second_origin[1] :]
        for column in range(right - left):
            total += count_bits(a[column] & b[column])
    return total
