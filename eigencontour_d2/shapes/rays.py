"""Where rays from a centre cross an outline.

Ray 0 points along +x, and the rays turn evenly toward +y. They are cast in a *frame*: offsets from
the centre are divided by the frame's (x, y) lengths, so a box's size makes that box a unit square.
Each edge visits only the rays that it spans.
"""

import math
from functools import cache

import numpy as np

from eigencontour_d2.parallel import kernel
from eigencontour_d2.shapes.bits import ONE, lowest_bits
from eigencontour_d2.shapes.outlines import Outlines

# What a unit of background costs a ray that crosses it to reach more of the object. Under 1,
# because a contour's IoU is below 1: IoU gains 1 from object area and loses itself from background.
BACKGROUND_COST = 0.9
BORDERS = 5  # enough for three stretches of object on a ray


@cache
def ray_directions(count: int) -> np.ndarray:
    """(count, 2) unit vectors."""
    angles = np.arange(count) * (2 * np.pi / count)
    return np.stack([np.cos(angles), np.sin(angles)], axis=1)


def _casting(outlines: Outlines, centres: np.ndarray, frames: np.ndarray, count: int) -> tuple:
    centres, frames = (
        np.broadcast_to(array, (len(outlines), 2)).astype(np.float64, order="C")
        for array in (centres, frames)
    )
    return (*outlines.arrays, centres, frames, np.ascontiguousarray(ray_directions(count).T))


def farthest_radii(outlines: Outlines, centres: np.ndarray, frames: np.ndarray, count: int) -> np.ndarray:
    """(shapes, count) distances to the farthest point of the shape on each ray, or 0 if none."""
    return _radii(*_casting(outlines, centres, frames, count), False)


def best_area_radii(outlines: Outlines, centres: np.ndarray, frames: np.ndarray, count: int) -> np.ndarray:
    """(shapes, count) radii that take in the most object area, less the background on the way."""
    return _radii(*_casting(outlines, centres, frames, count), True)


def ray_borders(outlines: Outlines, centres: np.ndarray, frames: np.ndarray, count: int) -> np.ndarray:
    """(BORDERS, count, shapes) distances at which rays leave and enter the shape, farthest first, then 0.

    A ray with more borders loses its smallest stretches and gaps.
    """
    return _borders(*_casting(outlines, centres, frames, count))


def inside_samples(
    outlines: Outlines, centres: np.ndarray, frames: np.ndarray, steps: np.ndarray, samples: int
) -> np.ndarray:
    """Whether the points at (k + 0.5) x `steps[shape, ray]`, k < `samples` <= 64, lie in the shape.

    The result is (shapes, rays, samples).
    """
    casting = _casting(outlines, centres, frames, steps.shape[1])
    words = _inside_words(*casting, np.ascontiguousarray(steps, np.float64))
    return (words[..., None] >> np.arange(samples, dtype=np.uint64) & ONE).astype(bool)


@kernel
def _ray_after(x: float, y: float, directions: np.ndarray) -> int:
    """The first ray at or past the direction (x, y)."""
    count = directions.shape[1]
    # A polynomial arctangent, good to 0.005 radians, is corrected below by exact side tests.
    ratio = min(abs(x), abs(y)) / (max(abs(x), abs(y)) + 1e-300)
    angle = ratio * (0.97239411 - 0.19194795 * ratio * ratio)
    angle = math.pi / 2 - angle if abs(y) > abs(x) else angle
    angle = math.pi - angle if x < 0 else angle
    angle = 2 * math.pi - angle if y < 0 else angle
    guess = (angle - 0.006) * count / (2 * math.pi) + 1
    ray = int(guess) if 0 < guess < count else 0
    while directions[0, ray] * y - directions[1, ray] * x > 1e-12 * (abs(x) + abs(y)):
        ray = ray + 1 if ray + 1 < count else 0
    return ray


@kernel
def _crossings(
    vertices: np.ndarray, rings: np.ndarray, centre: np.ndarray, frame: np.ndarray, directions: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The ray and the distance of each crossing, ring after ring, and the offsets of the rings."""
    count = directions.shape[1]
    rays, distances = np.empty(4 * count, np.int32), np.empty(4 * count, np.float32)
    offsets = np.zeros(len(rings), np.int64)
    per_x, per_y = 1 / frame[0], 1 / frame[1]
    size = 0
    for ring in range(len(rings) - 1):
        last = rings[ring + 1] - 1
        bx, by = (vertices[last, 0] - centre[0]) * per_x, (vertices[last, 1] - centre[1]) * per_y
        b_ray = _ray_after(bx, by, directions)
        for index in range(rings[ring], last + 1):
            ax, ay, a_ray = bx, by, b_ray
            bx, by = (vertices[index, 0] - centre[0]) * per_x, (vertices[index, 1] - centre[1]) * per_y
            b_ray = _ray_after(bx, by, directions)
            turn = ax * by - ay * bx
            # For an edge along a ray, the sign of `turn` is rounding noise; go the short way round.
            forward = (
                2 * ((b_ray - a_ray) % count) < count if abs(turn) < 1e-9 * (ax * bx + ay * by) else turn > 0
            )
            ray, stop = (a_ray, b_ray) if forward else (b_ray, a_ray)
            if size + count > len(rays):
                rays, distances = np.concatenate((rays, rays)), np.concatenate((distances, distances))
            reach = math.sqrt(max(ax * ax + ay * ay, bx * bx + by * by))
            while ray != stop:  # twice, if the span passes ray 0
                end = stop if stop > ray else count
                for k in range(np.uint64(end - ray)):  # unsigned indices let the loop vectorise
                    here, slot = np.uint64(ray) + k, np.uint64(size) + k
                    distance = turn / (directions[0, here] * (by - ay) - directions[1, here] * (bx - ax))
                    rays[slot], distances[slot] = here, min(distance, reach) if distance > 0 else 0.0
                size += end - ray
                ray = 0 if end == count else end
        offsets[ring + 1] = size
    return rays[:size], distances[:size], offsets


@kernel
def _radii(
    vertices: np.ndarray,
    ring_offsets: np.ndarray,
    holes: np.ndarray,
    shape_offsets: np.ndarray,
    centres: np.ndarray,
    frames: np.ndarray,
    directions: np.ndarray,
    best_area: bool,
) -> np.ndarray:
    radii = np.zeros((len(centres), directions.shape[1]), np.float32)
    for shape in range(len(centres)):
        first = shape_offsets[shape]
        rings = ring_offsets[first : shape_offsets[shape + 1] + 1]
        rays, distances, offsets = _crossings(vertices, rings, centres[shape], frames[shape], directions)
        row = radii[shape]
        for index in range(len(rays)):
            ray = np.uint32(rays[index])
            row[ray] = max(row[ray], distances[index])
        if best_area:
            _shorten_to_best_area(rays, distances, offsets, holes[first:], row)
    return radii


@kernel
def _linked_inward(
    rays: np.ndarray, distances: np.ndarray, offsets: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each ray's farthest crossing, and for each crossing the next one inward (or -1) and its ring."""
    heads = np.full(count, -1, np.int32)
    links, ring_of = np.empty(len(rays), np.int32), np.empty(len(rays), np.int32)
    for ring in range(len(offsets) - 1):
        ring_of[offsets[ring] : offsets[ring + 1]] = ring
    # Long lists are built from the nearest crossing outward, so that no insertion has to search.
    for index in np.argsort(distances) if len(rays) > 32 * count else np.arange(len(rays)):
        before, after = -1, heads[rays[index]]
        while after >= 0 and distances[after] > distances[index]:
            before, after = after, links[after]
        links[index] = after
        if before < 0:
            heads[rays[index]] = index
        else:
            links[before] = index
    return heads, links, ring_of


@kernel
def _shorten_to_best_area(
    rays: np.ndarray, distances: np.ndarray, offsets: np.ndarray, holes: np.ndarray, radii: np.ndarray
) -> None:
    heads, links, ring_of = _linked_inward(rays, distances, offsets, len(radii))
    entered_on = np.full(len(offsets), -1, np.int32)
    for ray in range(len(radii)):
        index = heads[ray]
        if index < 0 or links[index] < 0:
            continue
        depth, gain, best = 0, 0.0, 0.0
        while index >= 0:
            ring, outer = ring_of[index], distances[index]
            entering = entered_on[ring] != ray
            entered_on[ring] = ray if entering else -1
            depth += 1 if entering != holes[ring] else -1
            index = links[index]
            inner = distances[index] if index >= 0 else 0.0
            gain += (outer * outer - inner * inner) * (-1.0 if depth > 0 else BACKGROUND_COST)
            if gain > best:
                best, radii[ray] = gain, inner


@kernel
def _borders(
    vertices: np.ndarray,
    ring_offsets: np.ndarray,
    holes: np.ndarray,
    shape_offsets: np.ndarray,
    centres: np.ndarray,
    frames: np.ndarray,
    directions: np.ndarray,
) -> np.ndarray:
    borders = np.zeros((BORDERS, directions.shape[1], len(centres)), np.float32)
    found = np.zeros(BORDERS + 2, np.float32)
    for shape in range(len(centres)):
        first = shape_offsets[shape]
        rings = ring_offsets[first : shape_offsets[shape + 1] + 1]
        rays, distances, offsets = _crossings(vertices, rings, centres[shape], frames[shape], directions)
        heads, links, ring_of = _linked_inward(rays, distances, offsets, directions.shape[1])
        entered_on = np.full(len(offsets), -1, np.int32)
        for ray, index in enumerate(heads):
            if index >= 0 and links[index] < 0:
                borders[0, ray, shape] = distances[index]
                continue
            depth = size = 0
            while index >= 0:
                ring = ring_of[index]
                entering = entered_on[ring] != ray
                entered_on[ring] = ray if entering else -1
                depth += 1 if entering != holes[first + ring] else -1
                if (depth > 0) != size % 2:
                    found[size] = distances[index]
                    size += 1
                index = links[index]
                if size == BORDERS + 1 and index < 0:  # the centre closes the last gap
                    found[size] = 0
                    size += 1
                if size == BORDERS + 2:
                    _drop_smallest_stretch(found)
                    size = BORDERS
            for border in range(size):
                borders[border, ray, shape] = found[border]
    return borders


@kernel
def _drop_smallest_stretch(borders: np.ndarray) -> None:
    smallest, least = 0, np.inf
    for index in range(len(borders) - 1):
        area = borders[index] * borders[index] - borders[index + 1] * borders[index + 1]
        if area < least:
            smallest, least = index, area
    for index in range(smallest, len(borders) - 2):
        borders[index] = borders[index + 2]


@kernel
def _inside_words(
    vertices: np.ndarray,
    ring_offsets: np.ndarray,
    holes: np.ndarray,
    shape_offsets: np.ndarray,
    centres: np.ndarray,
    frames: np.ndarray,
    directions: np.ndarray,
    steps: np.ndarray,
) -> np.ndarray:
    words = np.zeros(steps.shape, np.uint64)
    ring_words = np.zeros(steps.shape[1], np.uint64)
    for shape in range(len(centres)):
        first = shape_offsets[shape]
        rings = ring_offsets[first : shape_offsets[shape + 1] + 1]
        rays, distances, offsets = _crossings(vertices, rings, centres[shape], frames[shape], directions)
        for ring in range(len(rings) - 1):
            ring_words[:] = 0
            for index in range(offsets[ring], offsets[ring + 1]):
                nearer = distances[index] / steps[shape, rays[index]] + 0.5
                ring_words[rays[index]] ^= lowest_bits(int(nearer) if nearer < 64 else 64)
            for ray, word in enumerate(ring_words):
                words[shape, ray] = (
                    words[shape, ray] & ~word if holes[first + ring] else words[shape, ray] | word
                )
    return words
