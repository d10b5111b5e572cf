import numpy as np

from eigencontour_d2 import Outlines, Predictions

BLACK = np.zeros((64, 64, 3), np.uint8)


def predictions(bitmaps, scores, names="ab"):
    shapes = Outlines.from_bitmaps(bitmaps)
    return Predictions(
        64, 64, shapes.boxes(), np.array(scores), np.arange(len(scores)), shapes, class_names=names
    )


def square_at(x):
    return np.pad(np.ones((20, 20), bool), ((40, 4), (x, 44 - x)))


def test_sure_objects_are_drawn_in_place_and_unsure_ones_are_not():
    found = predictions([square_at(10), square_at(40)], [0.9, 0.1], ["$a\n犬", "b"])
    picture = np.asarray(found.plot(BLACK))
    assert picture.shape == (640, 640, 3) and not BLACK.any()
    assert picture[400:600, 100:300].any(axis=2).all() and not picture[:, 320:].any()
    assert np.asarray(found.objects(0.05).plot(BLACK))[400:600, 400:600].any(axis=2).all()


def test_an_object_is_drawn_under_its_best_class_only():
    found = predictions([square_at(10)] * 2, [0.5, 0.9])
    assert found.plot(BLACK) == found[1:].plot(BLACK) and found.objects().classes.tolist() == [1]
    assert not np.asarray(found[:0].plot(BLACK)).any()


def test_holes_stay_clear_and_every_part_is_drawn():
    bitmap = square_at(10) | square_at(40)
    bitmap[45:55, 15:25] = False
    picture = np.asarray(predictions([bitmap, bitmap & False], [0.9, 0.8]).plot(BLACK))
    assert picture[420, 120].any() and picture[500, 500].any() and not picture[470:530, 170:230].any()
