"""Tracing, the local/global space, partitioning and pairs, on curves with known answers."""

from collections import Counter
from itertools import combinations

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eigencontour_d2.grouping import local_global as lg
from eigencontour_d2.grouping.chains import Chains, trace
from eigencontour_d2.grouping.pairs import CLOSURE_CANDIDATES, find_pairs
from eigencontour_d2.grouping.segments import ALTERNATING, ARC, CORNER, STRAIGHT, partition


def walk(*legs, heading=0.0, start=(0, 0)):
    """A curve in steps of one pixel. A leg is (length, degrees turned along it); length 0 is a corner."""
    turns = [np.radians(heading)]
    for length, degrees in legs:
        if length:
            turns += [np.radians(degrees) / length] * length
        else:
            turns[-1] += np.radians(degrees)
    steps = np.exp(1j * np.cumsum(turns)).cumsum()
    return np.column_stack([steps.real, steps.imag]) + start


def chains(*curves):
    return Chains(np.concatenate(curves).astype(np.float32), np.cumsum([0, *map(len, curves)]))


def traced(curve):
    pixels = (curve - curve.min(axis=0) + 3).round().astype(np.int32)
    return trace(cv2.polylines(np.zeros(pixels.max(axis=0)[::-1] + 4, np.uint8), [pixels], False, 255), 12)


def random_curves(seed, count):
    random = np.random.default_rng(seed)
    legs = random.integers((14, -120), (40, 120), (count, 3, 2))
    return [walk(*each, heading=random.uniform(0, 360), start=random.uniform(0, 200, 2)) for each in legs]


def test_tracing_goes_straight_through_a_crossing():
    lines = np.zeros((41, 41), np.uint8)
    lines[20], lines[:, 20] = 255, 255
    points, offsets = trace(lines, 12)
    assert points[: offsets[1]].tolist() == [[20, y] for y in range(41)]
    assert (points[offsets[1] :, 1] == 20).all()


@given(st.integers(0, 10_000), st.floats(0, 1), st.integers(1, 30))
def test_chains_keep_to_the_pixels_and_step_by_at_most_one(seed, density, side):
    lines = (np.random.default_rng(seed).random((side, 31 - side)) < density).astype(np.uint8)
    points, offsets = trace(lines, 5)
    assert (np.diff(offsets) >= 5).all()
    for chain in np.split(points, offsets[1:-1]):
        assert (np.linalg.norm(np.diff(chain, axis=0), axis=1) < 1.001).all()
        assert all(np.linalg.norm(np.argwhere(lines)[:, ::-1] - p, axis=1).min() < 1.42 for p in chain)


@settings(max_examples=10)
@given(st.integers(0, 10_000))
def test_local_global_space_agrees_with_the_definition(seed):
    both = chains(*random_curves(seed, 2))
    space = lg.local_global_space(both)
    for start, stop in zip(both.offsets, both.offsets[1:], strict=False):
        for level, window in enumerate(lg.WINDOWS):
            for first in range(start, stop - window + 1, 3):
                x, y = (both.points[first : first + window] - both.points[first]).T.astype(float)
                distances = (x[-1] * y - y[-1] * x) / np.hypot(x[-1], y[-1])
                assert abs(space.amplitudes[level, first]) == pytest.approx(abs(distances).max(), abs=1e-2)
                if space.labels[level, first] == lg.BOW_POSITIVE:
                    assert distances.max() > 3 * -distances.min()


@pytest.mark.parametrize(
    ("legs", "expected"),
    [
        ([(60, 0)], (0, 0, 0, 0, 1)),
        ([(60, 90)], (1, 0, 0.25, 0, 1)),
        ([(60, -150)], (1, 0, 150 / 360, 0, 1)),
        ([(30, 0), (0, 90), (30, 0)], (1, 0, 0.5, 0.56, 1)),
        ([(30, 120), (30, -120)], (0, 1, 0.17, 0.75, 0.93)),
    ],
)
def test_shape_values(legs, expected):
    curve = chains(walk(*legs, heading=25))
    shapes = lg.measure_shapes(curve.points, lg.local_global_space(curve), curve.offsets[None])
    assert shapes[0] == pytest.approx(expected, abs=0.06)


def test_unequal_legs_are_less_symmetric():
    assert partition(chains(walk((15, 0), (0, 90), (45, 0)))).shapes[:, lg.SYMMETRY].min() < 0.75


@pytest.mark.parametrize("heading", range(0, 360, 20))
@pytest.mark.parametrize("as_chain", [chains, traced])
def test_an_omega_gives_one_arc_two_corners_and_two_straight_pieces(heading, as_chain):
    segments = partition(as_chain(walk((40, 0), (0, -135), (190, 270), (0, -135), (40, 0), heading=heading)))
    assert Counter(segments.kinds.tolist()) == {ARC: 1, CORNER: 2, STRAIGHT: 2}
    assert segments.shapes[segments.kinds == ARC, lg.CURVATURE] == pytest.approx(270 / 360, abs=0.04)


def test_a_hairpin_is_cut_at_its_tip():
    wiggles = [(15, 50), (15, -50)] * 3
    segments = partition(chains(walk(*wiggles, (8, 180), *wiggles[:4])))
    (_, end), (start, _) = segments.spans[segments.kinds == ALTERNATING]
    assert start == end - 1 == pytest.approx(94, abs=2)


def test_a_circle_stays_whole_and_a_square_gives_its_sides():
    assert partition(traced(walk((250, 360)))).kinds.tolist() == [ARC]
    square = partition(traced(walk(*[(60, 0), (0, 90)] * 4, heading=10)))
    assert square.lengths[square.kinds == STRAIGHT] == pytest.approx([63] * 4, abs=5)


def test_a_zigzag_stays_whole_and_also_gives_its_straight_parts():
    segments = partition(chains(walk(*[(30, 0), (0, 80), (30, 0), (0, -80)] * 2)))
    assert Counter(segments.kinds.tolist()) == {ALTERNATING: 1, STRAIGHT: 4}
    assert segments.lengths.max() == 121


def test_the_vector_of_two_parallel_lines():
    _, vectors = find_pairs(partition(chains(walk((59, 0)), walk((19, 0), start=(0, 30)))))
    assert vectors.tolist() == [pytest.approx([0, 30, np.hypot(20, 30), 50, 40, 0.5, 0, 0], abs=1e-4)]


@pytest.mark.parametrize(("turn", "closes"), [(120, True), (-120, False)])
def test_arcs_that_face_each_other_pair_past_nearer_segments(turn, closes):
    arcs = walk((100, turn), heading=-turn / 2), walk((100, -turn), heading=turn / 2, start=(0, 90))
    clutter = [walk((16, 0), start=(x, y)) for x in (0, 70) for y in (-6, 96)]
    pairs, _ = find_pairs(partition(chains(*arcs, *clutter)))
    assert ([0, 1] in np.sort(pairs).tolist()) == closes


@settings(max_examples=15)
@given(st.integers(0, 10_000))
def test_pairs_agree_with_the_three_criteria(seed):
    segments = partition(chains(*random_curves(seed, 7)))
    marks = segments.sample(3).astype(float)
    smooth = np.flatnonzero(segments.shapes[:, lg.EDGINESS] < 0.2)
    assert len(smooth) <= CLOSURE_CANDIDATES
    gaps = {}
    for i, j in combinations(smooth, 2):
        shared = set(range(*segments.spans[i])) & set(range(*segments.spans[j]))
        if len(shared) <= 0.3 * segments.lengths[[i, j]].min():
            between = np.linalg.norm(marks[i, :, None] - marks[j], axis=-1)
            near, far = min((between[a, b], between[2 - a, 2 - b]) for a in (0, 2) for b in (0, 2))
            gaps[i, j] = near, between[1, 1], far
    expected = {pair for pair, (near, middle, far) in gaps.items() if middle > 1.1 * max(near, far)}
    borderline = set()
    for i in smooth:
        ranked = sorted((min(gap[:2]), pair) for pair, gap in gaps.items() if i in pair)
        expected |= {pair for gap, pair in ranked[:2] if gap < ranked[2][0] - 1e-3}
        borderline |= {pair for gap, pair in ranked if gap < ranked[1][0] + 1e-3}
    pairs, vectors = find_pairs(segments)
    found = [tuple(pair) for pair in np.sort(pairs)]
    assert expected <= set(found) <= expected | borderline
    assert vectors[:, 1:4] == pytest.approx(np.array([gaps[pair] for pair in found]), abs=1e-2)
    assert (vectors[:, 6] >= vectors[:, 7]).all()
