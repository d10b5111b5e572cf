import numpy as np

from eigencontour_d2.inference.predictions import Predictions
from eigencontour_d2.viz.overlays import draw_overlay


def test_sure_objects_are_drawn_in_place_and_unsure_ones_are_not():
    boxes = np.array([[10, 40, 30, 60], [40, 40, 60, 60]], float)
    found = Predictions(64, 64, boxes, np.array([0.9, 0.1]), np.array([0, 1]))
    image = np.zeros((64, 64, 3), np.uint8)
    picture = draw_overlay(image, found, ["$a\n犬", "b"])
    assert picture.shape == (640, 640, 3) and not image.any()
    assert picture[400:600, 100:300].any(axis=2).all() and not picture[:, 320:].any()


def test_an_object_is_drawn_under_its_best_class_only():
    boxes, image = np.array([[10, 40, 30, 60]] * 2, float), np.zeros((64, 64, 3), np.uint8)
    found = Predictions(64, 64, boxes, np.array([0.5, 0.9]), np.array([0, 1]))
    assert np.array_equal(draw_overlay(image, found, "ab"), draw_overlay(image, found[1:], "ab"))
    assert not draw_overlay(image, found[:0], "ab").any()
