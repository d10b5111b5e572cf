"""Masks to rings that follow pixel edges, so that rasterising them gives the mask back exactly."""

import numpy as np

from eigencontour_d2.parallel import kernel
from eigencontour_d2.shapes.rle import paint_runs, run_bounds


@kernel
def trace_runs(runs: np.ndarray, height: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Vertices, ring offsets and hole flags of an RLE mask. A ring comes before the rings inside it."""
    left, top, right, bottom = run_bounds(runs, height)
    inside = np.zeros((bottom - top + 2, right - left + 2), np.bool_)
    paint_runs(runs, height, left - 1, top - 1, inside, True)
    top_edge_done = np.zeros_like(inside)
    coordinates, offsets, holes = [0][:0], [0], [True][:0]
    for start_y in range(1, inside.shape[0]):
        for start_x in range(1, inside.shape[1]):
            is_hole = inside[start_y - 1, start_x]
            if inside[start_y, start_x] == is_hole or top_edge_done[start_y, start_x]:
                continue
            # Walk from corner to corner with the mask on the right-hand side.
            x, y, dx, dy = (start_x + 1, start_y, -1, 0) if is_hole else (start_x, start_y, 1, 0)
            first = (x, y, dx, dy)
            while True:
                if dy == 0:
                    top_edge_done[y, min(x, x + dx)] = True
                x, y = x + dx, y + dy
                ahead_right = inside[y + (dy + dx - 1) // 2, x + (dx - dy - 1) // 2]
                ahead_left = inside[y + (dy - dx - 1) // 2, x + (dx + dy - 1) // 2]
                if ahead_left or not ahead_right:
                    dx, dy = (dy, -dx) if ahead_right else (-dy, dx)
                    coordinates.append(x + left - 1)
                    coordinates.append(y + top - 1)
                if (x, y, dx, dy) == first:
                    break
            offsets.append(len(coordinates) // 2)
            holes.append(is_hole)
    return np.array(coordinates, np.float64).reshape(-1, 2), np.array(offsets), np.array(holes)
