import cv2
import numpy as np
import pytest
from blobs import BlobPredictor, disc_labels, picture_of
from hypothesis import given, settings
from hypothesis import strategies as st
from references import seeds

from eigencontour_d2.inference.trials import likeliest_scale
from eigencontour_d2.io.images import as_picture
from eigencontour_d2.shapes.rle import rles_to_bitmaps


def in_tiles(side):
    return BlobPredictor().with_options(None, None, side, False)


@pytest.fixture(params=[0, 1000], ids=["by-tiles", "by-rows"])
def joining(request, monkeypatch):
    monkeypatch.setattr("eigencontour_d2.inference.tiling.JOINED_AT_ONCE", request.param)


@settings(max_examples=25)
@given(seeds, st.integers(40, 400), st.integers(40, 400))
def test_each_object_is_found_once_and_whole(joining, seed, height, width):
    random, image = np.random.default_rng(seed), np.zeros((height, width), np.uint8)
    for y in range(0, height - 30, 31):
        for x in range(0, width - 30, 31):
            dx, dy, side = *random.integers(0, 6, 2), random.integers(2, 24)
            image[y + dy : y + dy + side, x + dx : x + dx + side] = 255
    found, stats = in_tiles(100)(image), cv2.connectedComponentsWithStats(image)[2][1:]
    assert sorted(found.boxes.tolist()) == sorted(np.c_[stats[:, :2], stats[:, :2] + stats[:, 2:4]].tolist())
    assert np.array_equal(found.shapes.boxes(), found.boxes)


@settings(max_examples=15)
@given(seeds)
def test_objects_larger_than_a_tile_are_joined_with_their_holes(joining, seed):
    random, labels = np.random.default_rng(seed), np.zeros((330, 400), np.uint8)
    x, y, radius = random.integers((140, 140, 70), (260, 190, 120)).tolist()
    cv2.circle(labels, (x, y), radius, 1, 14)
    cv2.circle(labels, (x, y), radius - 25, 2, -1)
    found = in_tiles(100)(255 * (labels > 0).astype(np.uint8))
    masks = sorted(rles_to_bitmaps(found.rles(), *labels.shape), key=lambda mask: mask[y, x])
    assert len(masks) == 2
    assert all((mask != (labels == number)).sum() < 20 for number, mask in enumerate(masks, 1))


def test_the_limit_of_one_pass_drops_nothing():
    assert len(BlobPredictor()(picture_of(disc_labels(0, 256, step=12, radius=4)))) == 256


@pytest.mark.parametrize("tile", [None, 0, 100, 500])
def test_a_wider_view_is_seen_at_the_trained_scale(tile):
    predictor = BlobPredictor(width=24).with_options(None, None, tile, False)
    assert len(predictor(picture_of(disc_labels(0, 160, side=768))).objects()) == 160


def test_a_trial_counts_the_objects_far_from_the_images_corner():
    labels = np.pad(disc_labels(0, 12, side=480), (544, 0))
    assert len(BlobPredictor(width=24)(picture_of(labels)).objects()) == 12


def test_a_sharper_photo_is_seen_as_a_whole():
    photo = cv2.resize(picture_of(disc_labels(0)), None, fx=5, fy=5)
    assert len(BlobPredictor(width=24)(photo).objects()) == 10
    assert len(BlobPredictor(width=24, fixed=1.0)(photo).objects()) < 10


def test_a_slides_detections_come_in_parts(monkeypatch):
    monkeypatch.setattr("eigencontour_d2.inference.predictor.PART_SIZE", 20)
    picture = as_picture(picture_of(disc_labels(0, 160, side=768)))
    counts = [len(part) for parts in in_tiles(200).in_parts([picture]) for part in parts]
    assert len(counts) > 2 and sum(counts) == 160


@pytest.mark.parametrize(
    ("evidence", "expected"),
    [({0.25: 8, 1: 10}, 0.25), ({0.25: 5, 1: 10, 0.7: 12}, 1), ({0.25: 5, 1: 10, 0.7: 15}, 0.7)],
)
def test_a_trial_leaves_the_frame_and_the_usual_scale_only_for_clear_gain(evidence, expected):
    assert likeliest_scale(0.25, [1, 0.7], evidence.__getitem__) == expected
