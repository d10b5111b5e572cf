"""Centres of shapes: of the largest inscribed circle, and of mass.

Both start from a 64 x 64 raster held one row a machine word. Unlike the shoelace formula, it is
right for overlapping parts and self-crossing outlines.
"""

import math

import numpy as np

from eigencontour_d2.parallel import kernel
from eigencontour_d2.shapes.bits import ONE, count_bits, lowest_bit, lowest_bits
from eigencontour_d2.shapes.outlines import Outlines

GRID = 64
# Masks of the bit positions in which bit k of the position is set.
POSITION_BITS = np.array([sum(1 << x for x in range(GRID) if x >> k & 1) for k in range(6)], np.uint64)
MAX_STARTS = 12
MAX_CLIMB_STEPS = 12


def inner_centres(outlines: Outlines) -> np.ndarray:
    """(shapes, 2) centres of the largest inscribed circles. An empty shape's is (0, 0)."""
    return _centres(*outlines.arrays, True)


def mass_centres(outlines: Outlines) -> np.ndarray:
    """(shapes, 2) centres of mass, which may lie outside their shapes. An empty shape's is (0, 0)."""
    return _centres(*outlines.arrays, False)


@kernel
def _centres(
    vertices: np.ndarray, ring_offsets: np.ndarray, holes: np.ndarray, shape_offsets: np.ndarray, inner: bool
) -> np.ndarray:
    centres = np.zeros((len(shape_offsets) - 1, 2))
    rows, scratch = np.zeros(GRID + 2, np.uint64), np.zeros((2, GRID + 2), np.uint64)
    for shape in range(len(centres)):
        rings = ring_offsets[shape_offsets[shape] : shape_offsets[shape + 1] + 1]
        if rings[0] == rings[-1]:
            continue
        x0, y0, x1, y1 = np.inf, np.inf, -np.inf, -np.inf
        for index in range(rings[0], rings[-1]):
            x, y = vertices[index, 0], vertices[index, 1]
            x0, y0, x1, y1 = min(x0, x), min(y0, y), max(x1, x), max(y1, y)
        cell_x, cell_y = max(x1 - x0, 1e-9) / GRID, max(y1 - y0, 1e-9) / GRID
        if inner:
            # Circles need square cells. One cell sits on the box's middle, so that thin shapes show.
            cell_x = cell_y = max(cell_x, cell_y) * GRID / (GRID - 1)
            x0, y0 = (x0 + x1 - cell_x * (GRID - 1)) / 2, (y0 + y1 - cell_y * (GRID - 1)) / 2
        grid = (x0, y0, cell_x, cell_y)
        _rasterise(vertices, rings, holes[shape_offsets[shape] :], grid, rows, scratch[0])
        if not _any(rows):  # thinner than a cell: the middle of an edge is as near as any point
            x = (vertices[rings[0], 0] + vertices[rings[0] + 1, 0]) / 2
            y = (vertices[rings[0], 1] + vertices[rings[0] + 1, 1]) / 2
        elif inner:
            x, y = _deepest_point(_edge_table(vertices, rings, grid), rows, scratch)
            x, y = x0 + x * cell_x, y0 + y * cell_y
        else:
            x, y = _mean_cell(rows)
            x, y = x0 + x * cell_x, y0 + y * cell_y
        centres[shape, 0], centres[shape, 1] = x, y
    return centres


@kernel
def _any(rows: np.ndarray) -> bool:
    union = np.uint64(0)
    for row in range(len(rows)):
        union |= rows[row]
    return union != 0


@kernel
def _rasterise(
    vertices: np.ndarray,
    rings: np.ndarray,
    holes: np.ndarray,
    grid: tuple[float, float, float, float],
    rows: np.ndarray,
    ring_rows: np.ndarray,
) -> None:
    """Bit x of `rows[y + 1]` says whether the middle of cell (x, y) is inside."""
    left, top, per_x, per_y = grid[0], grid[1], 1 / grid[2], 1 / grid[3]
    rows[:] = 0
    for ring in range(len(rings) - 1):
        ring_rows[:] = 0
        last = rings[ring + 1] - 1
        bx, by = (vertices[last, 0] - left) * per_x, (vertices[last, 1] - top) * per_y
        for index in range(rings[ring], last + 1):
            ax, ay = bx, by
            bx, by = (vertices[index, 0] - left) * per_x, (vertices[index, 1] - top) * per_y
            slope = (bx - ax) / (by - ay)
            for row in range(max(int(min(ay, by) + 0.5), 0), min(int(max(ay, by) + 0.5), GRID)):
                ring_rows[row + 1] ^= lowest_bits(int(ax + (row + 0.5 - ay) * slope + 0.5))
        for row in range(len(rows)):
            rows[row] = rows[row] & ~ring_rows[row] if holes[ring] else rows[row] | ring_rows[row]


@kernel
def _mean_cell(rows: np.ndarray) -> tuple[float, float]:
    area = sum_x = sum_y = 0
    for row in range(GRID):
        cells: int = count_bits(rows[row + 1])
        area += cells
        sum_y += cells * row
        for k in range(len(POSITION_BITS)):
            sum_x += count_bits(rows[row + 1] & POSITION_BITS[k]) << k
    return sum_x / area + 0.5, sum_y / area + 0.5


@kernel
def _edge_table(vertices: np.ndarray, rings: np.ndarray, grid: tuple[float, ...]) -> np.ndarray:
    """Rows of start x and y, step x and y, and 1 / length squared, in cells. Padded for SIMD."""
    count = rings[-1] - rings[0]
    edges = np.empty((5, (count + 15) // 16 * 16), np.float32)
    per_cell = 1 / grid[2]
    for ring in range(len(rings) - 1):
        before = rings[ring + 1] - 1
        for index in range(rings[ring], rings[ring + 1]):
            edge = index - rings[0]
            dx = (vertices[before, 0] - vertices[index, 0]) * per_cell
            dy = (vertices[before, 1] - vertices[index, 1]) * per_cell
            edges[0, edge] = (vertices[index, 0] - grid[0]) * per_cell
            edges[1, edge] = (vertices[index, 1] - grid[1]) * per_cell
            edges[2, edge], edges[3, edge], edges[4, edge] = dx, dy, 1 / (dx * dx + dy * dy + 1e-20)
            before = index
    for edge in range(count, edges.shape[1]):
        for field in range(5):
            edges[field, edge] = edges[field, 0]
    return edges


@kernel
def _clearance(edges: np.ndarray, x: float, y: float) -> float:
    """The distance from a point to the nearest edge."""
    px, py, zero, one = np.float32(x), np.float32(y), np.float32(0), np.float32(1)
    # Positive floats order as their bit patterns do, and only an integer minimum vectorises.
    least = np.int32(0x7F000000)
    for edge in range(edges.shape[1]):
        ax, ay, dx, dy = px - edges[0, edge], py - edges[1, edge], edges[2, edge], edges[3, edge]
        share = min(max((ax * dx + ay * dy) * edges[4, edge], zero), one)
        ax, ay = ax - share * dx, ay - share * dy
        least = min(least, np.float32(ax * ax + ay * ay).view(np.int32))
    return math.sqrt(np.int32(least).view(np.float32))


@kernel
def _deepest_point(edges: np.ndarray, rows: np.ndarray, scratch: np.ndarray) -> tuple[float, float]:
    """Erode until little is left, take the best of what is, and climb from there by exact distances."""
    older, old, new = scratch[0], rows, scratch[1]
    for row in range(GRID + 2):
        older[row], new[row] = old[row], 0
    for depth in range(GRID):
        # Two squares to three crosses make the octagon that is nearest to a disk.
        square = depth % 5 in (1, 3)
        for row in range(1, GRID + 1):
            column = old[row - 1] & old[row] & old[row + 1]
            wide = column if square else old[row]
            new[row] = column & (wide << ONE) & (wide >> ONE)
        if not _any(new):
            break
        older, old, new = old, new, older
    best, best_x, best_y = -1.0, 0.0, 0.0
    for level in (old, older):
        cells = 0
        for row in range(len(level)):
            cells += count_bits(level[row])
        stride = cells // MAX_STARTS + 1
        countdown = (stride + 1) // 2
        for row in range(1, GRID + 1):
            remaining = level[row]
            while remaining:
                countdown -= 1
                if countdown == 0:
                    countdown, x, y = stride, lowest_bit(remaining) + 0.5, row - 0.5
                    clearance = _clearance(edges, x, y)
                    if clearance > best:
                        best, best_x, best_y = clearance, x, y
                remaining &= remaining - ONE
    # A step shorter than the clearance cannot leave the shape.
    step = min(1.0, best / 2)
    for turn in range(MAX_CLIMB_STEPS):
        dx, dy = (step, 0.0) if turn % 2 else (step * 0.7071, step * 0.7071)
        from_x, from_y, before = best_x, best_y, best
        for _ in range(4):
            dx, dy = -dy, dx
            clearance = _clearance(edges, from_x + dx, from_y + dy)
            if clearance > best:
                best, best_x, best_y = clearance, from_x + dx, from_y + dy
        if best == before:
            step *= 0.6
            if step < best / 100:
                break
    return best_x, best_y
