"""Outlines as maps of cells over a box, and back. A cell holds the share of it that the shape covers."""

import math

import numpy as np

from eigencontour_d2.parallel import kernel
from eigencontour_d2.shapes.code import Array
from eigencontour_d2.shapes.outlines import Outlines

FINE = 3  # samples along each side of a cell
LEAST_RING = 0.02  # of a shape's largest ring: smaller parts and holes are specks
DOUBTED_PART = 0.25  # up to this share, so is one whose border cells are all under SURE
SURE = 0.9
# A map reaches past each side of its box, in case that is too tight.
SIDE_MARGIN, LENGTH_MARGIN, PIXEL_MARGIN = 0.07, 0.02, 1.5


def map_margins(sizes: Array) -> Array:
    """(shapes, 2) pixels along x and y, for boxes of these sizes. A thin box errs by more than its share."""
    longest = sizes[:, :1].clip(min=sizes[:, 1:])
    return SIDE_MARGIN * sizes + LENGTH_MARGIN * longest + PIXEL_MARGIN


def covered_cells(outlines: Outlines, frames: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """(shapes, rows, columns) maps over `frames`, which hold x0, y0, x1, y1: one for all, or one a shape."""
    frames = np.broadcast_to(frames, (len(outlines), 4)).astype(np.float64, order="C")
    return _covered(*outlines.arrays, frames, rows, columns)


def traced_maps(maps: np.ndarray, frames: np.ndarray) -> Outlines:
    """Where (shapes, rows, columns) maps over `frames` pass one half, found between the cells' middles."""
    maps, frames = np.ascontiguousarray(maps, np.float32), np.ascontiguousarray(frames, np.float64)
    return Outlines(*_traced(maps, frames, LEAST_RING, SURE))


def outlines_of_maps(maps: np.ndarray, frames: np.ndarray, height: int, width: int) -> Outlines:
    """The traced maps, kept inside their image."""
    outlines = traced_maps(maps, frames)
    return outlines.with_vertices(outlines.vertices.clip(0, (width, height)))


@kernel
def _covered(
    vertices: np.ndarray,
    ring_offsets: np.ndarray,
    holes: np.ndarray,
    shape_offsets: np.ndarray,
    frames: np.ndarray,
    rows: int,
    columns: int,
) -> np.ndarray:
    maps = np.zeros((len(frames), rows, columns), np.float32)
    inside = np.zeros((FINE * rows, FINE * columns), np.bool_)
    crossed = np.zeros((FINE * rows, FINE * columns + 1), np.bool_)
    for shape in range(len(frames)):
        left, top, right, bottom = frames[shape]
        per_x, per_y = FINE * columns / (right - left), FINE * rows / (bottom - top)
        for ring in range(shape_offsets[shape], shape_offsets[shape + 1]):
            points = vertices[ring_offsets[ring] : ring_offsets[ring + 1]]
            first_row, end_row = len(inside), 0
            for index in range(len(points)):
                ax, ay = (
                    (points[index - 1, 0] - left) * per_x - 0.5,
                    (points[index - 1, 1] - top) * per_y - 0.5,
                )
                bx, by = (points[index, 0] - left) * per_x - 0.5, (points[index, 1] - top) * per_y - 0.5
                start, end = math.ceil(max(min(ay, by), 0)), math.ceil(min(max(ay, by), len(inside)))
                for row in range(start, end):
                    x = ax + (row - ay) / (by - ay) * (bx - ax)
                    crossed[row, math.ceil(min(max(x, 0), FINE * columns))] ^= True
                    first_row, end_row = min(first_row, row), max(end_row, row + 1)
            for row in range(first_row, end_row):
                is_in_ring = False
                for column in range(FINE * columns):
                    is_in_ring ^= crossed[row, column]
                    crossed[row, column] = False
                    if is_in_ring:
                        inside[row, column] = not holes[ring]
        for row in range(FINE * rows):
            for column in range(FINE * columns):
                if inside[row, column]:
                    maps[shape, row // FINE, column // FINE] += 1 / FINE**2
                    inside[row, column] = False
    return maps


@kernel
def _ring(cells: np.ndarray, x: int, y: int, visited: np.ndarray, points: np.ndarray) -> tuple[int, float]:
    """Follow the border that passes above cell (x, y), with the inside on its right.

    It gives the count of points, and the greatest value of a cell along it.
    Each point lies between an inside cell and its neighbour outside. Cells that share a corner are joined.
    """
    # The inside cell, and the way from it to the outside one.
    x, y, out_x, out_y = (x, y, 0, -1) if cells[y, x] > 0.5 else (x, y - 1, 0, 1)
    first = (x, y, out_x, out_y)
    count, peak = 0, 0.0
    while count == 0 or (x, y, out_x, out_y) != first:
        if out_x == 0:
            visited[max(y, y + out_y), x] = True
        share = (cells[y, x] - 0.5) / (cells[y, x] - cells[y + out_y, x + out_x])
        points[count, 0], points[count, 1] = x + share * out_x, y + share * out_y
        count += 1
        peak = max(peak, cells[y, x])
        ahead_x, ahead_y = -out_y, out_x
        if cells[y + ahead_y + out_y, x + ahead_x + out_x] > 0.5:
            x, y, out_x, out_y = x + ahead_x + out_x, y + ahead_y + out_y, -ahead_x, -ahead_y
        elif cells[y + ahead_y, x + ahead_x] > 0.5:
            x, y = x + ahead_x, y + ahead_y
        else:
            out_x, out_y = ahead_x, ahead_y
    return count, peak


@kernel
def _holds(ring: np.ndarray, point: np.ndarray) -> bool:
    is_inside = False
    for index in range(len(ring)):
        (ax, ay), (bx, by) = ring[index - 1], ring[index]
        if (ay > point[1]) != (by > point[1]):
            is_inside ^= point[0] < ax + (point[1] - ay) / (by - ay) * (bx - ax)
    return is_inside


@kernel
def _traced(
    maps: np.ndarray, frames: np.ndarray, least_ring: float, sure: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    rows, columns = maps.shape[1:]
    cells = np.zeros((rows + 2, columns + 2), np.float32)  # a rim of empty cells closes every ring
    points = np.empty((2 * cells.size, 2))
    coordinates, ring_offsets, holes, shape_offsets = [0.0][:0], [0], [True][:0], [0]
    for shape in range(len(maps)):
        for y in range(rows):
            for x in range(columns):
                cells[y + 1, x + 1] = maps[shape, y, x] if maps[shape, y, x] > 0 else 0  # also for a NaN
        visited = np.zeros(cells.shape, np.bool_)
        ends, areas, peaks = [0], [0.0][:0], [0.0][:0]
        # From the top down, so that a ring comes before the rings inside it.
        for y in range(1, rows + 2):
            for x in range(1, columns + 1):
                if (cells[y, x] > 0.5) != (cells[y - 1, x] > 0.5) and not visited[y, x]:
                    ring = points[ends[-1] :]
                    count, peak = _ring(cells, x, y, visited, ring)
                    ring = ring[:count]
                    peaks.append(peak)
                    area = 0.0
                    for index in range(len(ring)):
                        area += ring[index - 1, 0] * ring[index, 1] - ring[index - 1, 1] * ring[index, 0]
                    ends.append(ends[-1] + len(ring))
                    areas.append(area)
        left, top, right, bottom = frames[shape]
        is_kept = np.zeros(len(areas), np.bool_)
        for index, area in enumerate(areas):
            share = abs(area) / max(areas)
            is_kept[index] = share > least_ring and (peaks[index] >= sure or share > DOUBTED_PART)
            for outer in range(index if is_kept[index] else 0):  # what lies in a dropped ring goes with it
                if not is_kept[outer] and _holds(points[ends[outer] : ends[outer + 1]], points[ends[index]]):
                    is_kept[index] = False
            if is_kept[index]:
                for point in range(ends[index], ends[index + 1]):
                    coordinates.append(left + (points[point, 0] - 0.5) * (right - left) / columns)
                    coordinates.append(top + (points[point, 1] - 0.5) * (bottom - top) / rows)
                ring_offsets.append(len(coordinates) // 2)
                holes.append(area < 0)
        shape_offsets.append(len(holes))
    return (
        np.array(coordinates).reshape(-1, 2),
        np.array(ring_offsets),
        np.array(holes),
        np.array(shape_offsets),
    )
