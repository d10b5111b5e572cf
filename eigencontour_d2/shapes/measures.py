"""The size and form of masks, by the definitions of scikit-image's `regionprops`.

The kernels work on each mask's vertical segments, and in coordinates that start at its box's corner.
"""

import math

import numpy as np

from eigencontour_d2.parallel import kernel, map_chunks
from eigencontour_d2.shapes.mask_batch import MaskBatch
from eigencontour_d2.shapes.rle import unpack_runs

Columns = dict[str, np.ndarray]
# Each measure that has a unit, and the power of length that it is.
POWERS = {
    "area": 2,
    "perimeter": 1,
    "centroid_x": 1,
    "centroid_y": 1,
    "axis_major_length": 1,
    "axis_minor_length": 1,
    "feret_diameter_max": 1,
    "feret_diameter_min": 1,
}


def measure_masks(masks: MaskBatch, spacing: tuple[float, float] = (1.0, 1.0)) -> Columns:
    """A column for each measure. `spacing` is a pixel's width and height. No mask may be empty."""
    width, height = map(float, spacing)
    sums = np.zeros((len(masks), 10))
    list(
        map_chunks(lambda part: _measure(masks.text, masks.table[part], width, height, sums[part]), len(sums))
    )
    x, y, xx, xy, yy, perimeter, hull_area, longest, narrowest, holes = sums.T
    half_sum, half_gap = (xx + yy) / 2, np.hypot((xx - yy) / 2, xy)
    major, minor = half_sum + half_gap, (half_sum - half_gap).clip(0)
    # Where both variances are equal, `regionprops` picks a diagonal.
    orientation = np.where(xx == yy, np.where(xy > 0, np.pi / 4, -np.pi / 4), np.arctan2(2 * xy, yy - xx) / 2)
    return {
        "area": masks.areas * (width * height),
        "perimeter": perimeter,
        "centroid_x": (x + masks.boxes[:, 0]) * width,
        "centroid_y": (y + masks.boxes[:, 1]) * height,
        "axis_major_length": 4 * np.sqrt(major),
        "axis_minor_length": 4 * np.sqrt(minor),
        "orientation": orientation,
        "eccentricity": np.sqrt(1 - np.divide(minor, major, out=np.ones(len(masks)), where=major > 0)),
        "solidity": masks.areas / hull_area,
        "feret_diameter_max": longest,
        "feret_diameter_min": narrowest,
        "holes": holes.astype(np.int64),
        "touches_border": touch_border(masks.boxes, masks.table[:, 3:1:-1]),
    }


def touch_border(boxes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Whether each box reaches into the outermost pixels of a frame of that width and height."""
    return (boxes[:, :2] < 1).any(axis=1) | (boxes[:, 2:] > sizes - 1).any(axis=1)


@kernel
def _measure(text: np.ndarray, table: np.ndarray, width: float, height: float, sums: np.ndarray) -> None:
    for index, row in enumerate(table):
        segments, out = _segments(text, row), sums[index]
        x, y, xx, xy, yy = _moments(segments, row[8])
        out[0], out[1] = x, y
        out[2], out[3], out[4] = xx * width * width, xy * width * height, yy * height * height
        out[5] = _perimeter(segments, row[6] - row[4], row[7] - row[5], width, height)
        convex = _convex_segments(segments)
        for _, top, end in convex:
            out[6] += end - top
        out[7], out[8] = _feret_diameters(convex, width, height)
        out[9] = _holes(segments)


@kernel
def _segments(text: np.ndarray, row: np.ndarray) -> np.ndarray:
    """(segments, 3) the x, first y and end y of a `MaskBatch` row's pixels, from left to right."""
    runs = unpack_runs(text[row[0] : row[1]])
    segments = np.empty((len(runs) // 2 + row[6] - row[4], 3), np.int64)
    count = position = 0
    for index in range(1, len(runs), 2):
        position += runs[index - 1]
        end = position + runs[index]
        while position < end:
            x, y = position // row[2], position % row[2]
            length = min(end - position, row[2] - y)
            segments[count, 0] = x - row[4]
            segments[count, 1] = y - row[5]
            segments[count, 2] = y - row[5] + length
            position += length
            count += 1
    return segments[:count]


@kernel
def _moments(segments: np.ndarray, area: int) -> tuple[float, float, float, float, float]:
    """The mean x and y, and their variances and covariance."""
    sum_x = sum_y = sum_xx = sum_xy = sum_yy = 0.0
    for x, top, end in segments:
        length, middle = float(end - top), (top + end - 1) / 2
        sum_x += length * x
        sum_y += length * middle
        sum_xx += length * x * x
        sum_xy += length * x * middle
        sum_yy += length * middle * middle + length * (length * length - 1) / 12
    square = float(area) * area
    xx, yy = (area * sum_xx - sum_x * sum_x) / square, (area * sum_yy - sum_y * sum_y) / square
    return sum_x / area, sum_y / area, xx, (area * sum_xy - sum_x * sum_y) / square, yy


@kernel
def _perimeter(segments: np.ndarray, columns: int, rows: int, width: float, height: float) -> float:
    """The length of a line through the rim's pixels (Benkrid and Crookes 2000), for pixels of any shape."""
    inside, rim = np.zeros((columns + 2, rows + 2), np.uint8), np.zeros((columns + 2, rows + 2), np.uint8)
    for column, top, end in segments:
        for y in range(top + 1, end + 1):
            inside[column + 1, y] = 1
    for column, top, end in segments:
        x = column + 1
        for y in range(top + 1, end + 1):
            rim[x, y] = 1 - (inside[x - 1, y] & inside[x + 1, y] & inside[x, y - 1] & inside[x, y + 1])
    total, diagonal = 0.0, math.hypot(width, height)
    for column, top, end in segments:
        x = column + 1
        for y in range(top + 1, end + 1):
            if not rim[x, y]:
                continue
            across, down = rim[x - 1, y] + rim[x + 1, y], rim[x, y - 1] + rim[x, y + 1]
            corners = rim[x - 1, y - 1] + rim[x - 1, y + 1] + rim[x + 1, y - 1] + rim[x + 1, y + 1]
            sides = across + down
            if 2 <= sides <= 3 and corners <= 2:
                total += (across * width + down * height) / sides
            elif sides == 1 and 1 <= corners <= 2:
                total += (across * width + down * height + diagonal) / 2
            elif (sides == 0 and corners == 2) or (sides == 1 and corners == 3):
                total += diagonal
    return total


@kernel
def _hull_side(segments: np.ndarray, sign: int) -> np.ndarray:
    """The upper (1) or lower (-1) corners of the hull around the middles of the pixels' edges.

    They are in half pixels, so that all is exact, and y is multiplied by `sign`.
    """
    heights = np.full(2 * segments[-1, 0] + 3, 1 << 40)
    for x, top, end in segments:
        y = 2 * top if sign > 0 else 2 - 2 * end
        for step in range(3):
            heights[2 * x + step] = min(heights[2 * x + step], y - (step == 1))
    corners, count = np.empty((len(heights), 2), np.int64), 0
    for place, y in enumerate(heights):
        if y == 1 << 40:
            continue
        while count > 1:
            x0, y0 = corners[count - 2, 0], corners[count - 2, 1]
            if (corners[count - 1, 0] - x0) * (y - y0) > (corners[count - 1, 1] - y0) * (place - 1 - x0):
                break
            count -= 1
        corners[count, 0], corners[count, 1] = place - 1, y
        count += 1
    return corners[:count]


@kernel
def _convex_segments(segments: np.ndarray) -> np.ndarray:
    """Of the pixels whose middles lie in the hull or on it."""
    convex = np.empty((segments[-1, 0] + 1, 3), np.int64)
    for sign in (1, -1):
        corners, edge = _hull_side(segments, sign), 0
        for x in range(len(convex)):
            while corners[edge + 1, 0] < 2 * x:
                edge += 1
            x0, y0 = corners[edge, 0], corners[edge, 1]
            run, rise = corners[edge + 1, 0] - x0, corners[edge + 1, 1] - y0
            first = -((-y0 * run - rise * (2 * x - x0)) // (2 * run))  # rounded up
            convex[x, 0] = x
            convex[x, 1 if sign > 0 else 2] = first if sign > 0 else 1 - first
    return convex


@kernel
def _feret_diameters(convex: np.ndarray, width: float, height: float) -> tuple[float, float]:
    """The greatest and the least gap between parallel jaws."""
    upper, lower = _hull_side(convex, 1), _hull_side(convex, -1)
    count = len(upper) + len(lower)
    xs, ys = np.empty(count), np.empty(count)
    for index in range(count):
        corner = upper[index] if index < len(upper) else lower[count - 1 - index]
        xs[index] = corner[0] * width / 2
        ys[index] = corner[1] * height / (2 if index < len(upper) else -2)
    longest, narrowest = 0.0, math.inf
    for index in range(count):
        edge_x, edge_y, depth = xs[index - 1] - xs[index], ys[index - 1] - ys[index], 0.0
        for other in range(count):
            dx, dy = xs[other] - xs[index], ys[other] - ys[index]
            longest = max(longest, dx * dx + dy * dy)
            depth = max(depth, abs(edge_x * dy - edge_y * dx))
        if depth:
            narrowest = min(narrowest, depth / math.hypot(edge_x, edge_y))
    return math.sqrt(longest), narrowest


@kernel
def _holes(segments: np.ndarray) -> int:
    """Each loop of segments that touch, if only at a corner, goes round a hole."""
    parents = np.empty(len(segments), np.int64)
    loops = first = 0
    for index, (x, top, end) in enumerate(segments):
        parents[index] = index
        while segments[first, 0] < x - 1 or (segments[first, 0] == x - 1 and segments[first, 2] < top):
            first += 1
        for other in range(first, index):
            if segments[other, 0] == x or segments[other, 1] > end:
                break
            root = other
            while parents[root] != root:
                parents[root] = parents[parents[root]]
                root = parents[root]
            loops += root == index
            parents[root] = index
    return loops


@kernel
def pixel_places(text: np.ndarray, table: np.ndarray, left: int, top: int, width: int) -> np.ndarray:
    """The pixels of these `MaskBatch` rows in turn, as flat indices into a window of that width."""
    count = 0
    for row in table:
        count += row[8]
    places, count = np.empty(count, np.int64), 0
    for row in table:
        for x, first, end in _segments(text, row):
            for y in range(first, end):
                places[count] = (y + row[5] - top) * width + x + row[4] - left
                count += 1
    return places
