"""Areas, clusters, appearance, contexts and framing, on pictures with known answers."""

import cv2
import numpy as np
import pytest
from drawn_classes import drawing

from eigencontour_d2.grouping import decompose
from eigencontour_d2.grouping.areas import find_areas
from eigencontour_d2.grouping.chains import Chains
from eigencontour_d2.grouping.clusters import find_clusters
from eigencontour_d2.grouping.contexts import GRID
from eigencontour_d2.grouping.decomposition import contour_vectors
from eigencontour_d2.grouping.description import (
    CODINGS,
    CONTEXTS,
    Channel,
    Descriptors,
    _encode,
    describe,
    mirror,
)
from eigencontour_d2.grouping.framing import content_box
from eigencontour_d2.grouping.pairs import find_pairs
from eigencontour_d2.grouping.segments import partition

APPEARANCE = np.full((200, 200, 2), (0.25, 0.5), np.float32)


def lines(*ends):
    curves = [np.linspace(a, b, round(np.hypot(*np.subtract(a, b))) + 1, dtype=np.float32) for a, b in ends]
    return Chains(np.concatenate(curves), np.cumsum([0, *map(len, curves)]))


def test_a_disc_has_one_round_contour_at_every_scale():
    scales = decompose(cv2.circle(np.zeros((300, 300), np.uint8), (150, 140), 80, 255, -1))
    assert [scale.sigma for scale in scales] == [1, 2, 3, 5]
    for scale in scales:
        assert len(scale.segments.spans) == 1
        assert np.linalg.norm(scale.segments.points - (150, 140), axis=1) == pytest.approx(80, abs=1.5)


def test_the_area_between_parallel_lines():
    areas = find_areas(lines([(0, 80), (199, 80)], [(0, 120), (199, 120)]).points, APPEARANCE)
    assert areas.points[:, 1] == pytest.approx(100, abs=1)
    (vector,) = areas.vectors
    assert np.sin(vector[0]) == pytest.approx(0, abs=0.01)
    assert vector[1:] == pytest.approx([194 / 234, 0, 40, 40, 0, 0.5, 0, 0.25, 0, 0.5, 0], abs=0.01)


def test_a_wedge_opens_toward_its_wide_end():
    areas = find_areas(lines([(100, 190), (50, 0)], [(100, 190), (150, 0)]).points, APPEARANCE)
    vector = areas.vectors[np.diff(areas.spans).argmax()]
    assert np.degrees(vector[0]) == pytest.approx(270, abs=3)
    assert 180 * vector[2] == pytest.approx(2 * np.degrees(np.arctan(50 / 190)), abs=3)


def test_an_axis_is_split_at_a_waist():
    walls = [[(x, 100 + side * 30), (100, 100 + side * 10)] for x in (0, 199) for side in (-1, 1)]
    areas = find_areas(lines(*walls).points, APPEARANCE)
    assert np.sort(np.cos(areas.vectors[:, 0])) == pytest.approx([-1, 1], abs=0.01)
    assert areas.vectors[:, 3] == pytest.approx(20, abs=3)


def test_a_cluster_of_parallel_strokes():
    segments = partition(lines(*[[(x, 50), (x, 69)] for x in (50, 55, 60, 65, 70, 150)]))
    centres, vectors = find_clusters(segments, np.full(6, np.pi / 2))
    assert centres.tolist() == [[60, 59]]
    assert vectors[0] == pytest.approx([np.pi / 2, 1, 5, 20, 0, 0, np.sqrt(50), 1], abs=1e-3)


def test_a_contour_samples_the_appearance_under_it():
    appearance = np.random.default_rng(0).random((200, 200, 2), np.float32)
    (vector,) = contour_vectors(partition(lines([(20, 30), (20, 89)])), appearance)
    under = appearance[30:90, 20]
    assert vector[1] == 60
    assert vector[7:] == pytest.approx(
        np.transpose([under.mean(axis=0), under.std(axis=0)]).ravel(), abs=1e-5
    )


def test_mirrored_contexts_are_those_of_the_flipped_image():
    image = np.zeros((240, 280), np.uint8)
    cv2.ellipse(image, (110, 100), (80, 80), 0, 100, 220, 255, 14, cv2.LINE_AA)
    cv2.fillPoly(image, [np.array([(150, 200), (260, 60), (250, 190)])], 160, cv2.LINE_AA)
    plain, flipped = describe(image, trim=False), describe(image[:, ::-1], trim=False)

    contexts = mirror(CONTEXTS, plain.channels[CONTEXTS]).vectors.reshape(GRID, GRID, -1)[:, ::-1]
    expected = flipped.channels[CONTEXTS].vectors.reshape(contexts.shape)
    assert np.linalg.norm(contexts - expected) < 0.1 * np.linalg.norm(expected)


@pytest.mark.parametrize("kind", ["contours", "pairs", "areas"])
def test_mirrored_vectors_are_those_of_the_flipped_contours(kind):
    def largest(points):
        segments = partition(Chains(points, np.array([0, 120, 240])))
        vectors = {
            "contours": contour_vectors(segments, APPEARANCE)[0],
            "pairs": find_pairs(segments)[1][0],
            "areas": max(find_areas(points, APPEARANCE).vectors, key=lambda vector: vector[1]),
        }
        return _encode(vectors[kind][None], CODINGS[kind])

    t = np.arange(120, dtype=np.float32)
    curves = [(30 + 0.3 * t + t**2 / 600, 30 + 0.9 * t), (50 + 0.8 * t, 20 + 0.6 * t)]
    points = np.hstack(curves).T.copy()
    vectors, places = mirror(Channel(kind, 1), Descriptors(largest(points), np.array([[0.2, 0.3]])))
    assert vectors[0, :4] == pytest.approx(
        largest(np.float32([199, 0]) + np.float32([-1, 1]) * points)[0, :4], abs=0.08
    )
    assert places.tolist() == [[0.8, 0.3]]


@pytest.mark.parametrize("zoom", [1, 7])
def test_only_empty_margins_are_trimmed(zoom):
    image = np.full((200 * zoom, 300 * zoom), 200, np.uint8)
    image[20 * zoom : 70 * zoom, 150 * zoom : 250 * zoom] = 0
    assert np.divide(content_box(image), zoom) == pytest.approx([141, 11, 119, 69], abs=2)
    noise = np.random.default_rng(0).integers(0, 256, image.shape, np.uint8)
    assert content_box(noise) == content_box(0 * image) == (0, 0, 300 * zoom, 200 * zoom)


def test_depth_and_channels_do_not_change_a_description():
    grey = cv2.cvtColor(drawing("square"), cv2.COLOR_RGB2GRAY)
    expected = describe(grey).channels[CONTEXTS].vectors
    for image in (grey[..., None], np.dstack([grey] * 4), grey / 255, grey.astype(np.uint16) * 257):
        assert (describe(image).channels[CONTEXTS].vectors == expected).all()
