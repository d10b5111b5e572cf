import cv2
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from references import seeds

from eigencontour_d2.inference.predictions import Predictions
from eigencontour_d2.inference.tiling import predict_in_tiles
from eigencontour_d2.shapes.outlines import Outlines


def find_blobs(images):
    """A perfect detector, which also reports the pieces of objects that a tile cuts."""
    results = []
    for image in images:
        stats = cv2.connectedComponentsWithStats(np.ascontiguousarray(image[..., 0]))[2][1:]
        boxes = np.hstack([stats[:, :2], stats[:, :2] + stats[:, 2:4]]).astype(np.float32)
        count, corners = len(boxes), boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
        shapes = Outlines.from_polygons(corners)
        results.append(
            Predictions(*image.shape[:2], boxes, np.ones(count), np.zeros(count, int), shapes, corners)
        )
    return results


@settings(max_examples=40)
@given(seeds, st.integers(40, 400), st.integers(40, 400))
def test_each_object_is_found_once_and_whole(seed, height, width):
    random, image = np.random.default_rng(seed), np.zeros((height, width, 3), np.uint8)
    for y in range(0, height - 30, 31):
        for x in range(0, width - 30, 31):
            dx, dy, side = *random.integers(0, 6, 2), random.integers(2, 24)
            image[y + dy : y + dy + side, x + dx : x + dx + side] = 1
    found = predict_in_tiles(find_blobs, image, 100)
    assert sorted(found.boxes.tolist()) == sorted(find_blobs([image])[0].boxes.tolist())
    assert np.array_equal(found.polygons[:, 0], found.boxes[:, :2])
    assert np.array_equal(found.shapes.boxes(), found.boxes)
