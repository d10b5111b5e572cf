"""An image with its true and its found objects, and the mistakes marked."""

import io
from contextlib import suppress
from xml.etree.ElementTree import Element

import numpy as np
from PIL import Image

from eigencontour_d2.errors import InputError
from eigencontour_d2.io.dataset import ImageRecord
from eigencontour_d2.io.formats.results import Detections
from eigencontour_d2.io.image_files import load_picture
from eigencontour_d2.io.intensity import PixelRule
from eigencontour_d2.metrics.outcomes import (
    DUPLICATE,
    FALSE,
    IGNORED,
    POOR_OUTLINE,
    RIGHT,
    WRONG_CLASS,
    Outcomes,
)
from eigencontour_d2.shapes.outlines import Outlines
from eigencontour_d2.shapes.polygons import ring_measures
from eigencontour_d2.viz import pages

TRUE, MISSED = ("true object", "#d9d9d9"), ("missed", "#ffe100")
FOUND = {
    RIGHT: ("right", "#00d68f"),
    FALSE: ("false", "#ff3b30"),
    POOR_OUTLINE: ("poor outline", "#ff9500"),
    WRONG_CLASS: ("wrong class", "#ff5fff"),
    DUPLICATE: ("duplicate", "#3ab4ff"),
}
KEY = [TRUE, MISSED, *FOUND.values()]
MAX_OBJECTS = 200  # of an image with more, the part with the most mistakes is shown
MAX_SIDE = 1024  # of the embedded picture
MAX_WINDOW = 8192


def _outlines(found: Detections) -> Outlines:
    if found.masks is not None:
        return found.masks.outlines()
    return Outlines.from_polygons(found.boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2))


def _window(size: np.ndarray, count: int, mistakes: np.ndarray) -> np.ndarray:
    """`mistakes` are their boxes."""
    cells = np.maximum(np.ceil(np.sqrt(count / MAX_OBJECTS)), np.ceil(size / MAX_WINDOW))
    side = np.ceil(size / cells)
    places = ((mistakes[:, :2] + mistakes[:, 2:]) / 2 // side).clip(0, cells - 1)
    corners, counts = np.unique(places, axis=0, return_counts=True)
    start = corners[counts.argmax()] * side
    return np.append(start, np.minimum(start + side, size)).astype(int)


def _photo(image: ImageRecord, rule: PixelRule, window: np.ndarray) -> list[Element]:
    """Nothing if its file is missing or unreadable: the outlines still show the mistakes."""
    with suppress(InputError):
        if image.path:
            picture = Image.fromarray(load_picture(image, rule).window(window.tolist()))
            place = {"x": window[0], "y": window[1], "width": picture.width, "height": picture.height}
            picture.thumbnail((MAX_SIDE, MAX_SIDE))
            picture.save(stream := io.BytesIO(), "JPEG", quality=80)
            return [pages.element("image", href=pages.data_address(stream.getvalue(), "jpeg"), **place)]
    return []


def _rings(shapes: Outlines, index: int, is_traced: bool) -> list[np.ndarray]:
    """The pixels' steps along a long ring would only swell the page."""
    shape = shapes[index : index + 1]
    strides = 1 + ring_measures(shape)[1].astype(int) // 400 * is_traced
    return [
        ring[:: stride if len(ring) > 50 * stride else 1]
        for ring, stride in zip(shape.rings(), strides, strict=True)
    ]


def marked_image(objects: Outcomes, index: int, rule: PixelRule) -> tuple[Element, bool]:
    """The image must have a mistake. It also tells whether that is all of it."""
    dataset, names = objects.dataset, objects.dataset.class_names
    true = np.flatnonzero((dataset.image_index == index) & dataset.usable)
    found = np.flatnonzero((objects.found.image_index == index) & (objects.kinds != IGNORED))
    true_boxes, boxes = dataset.outlines.take(true).boxes(), objects.found.boxes[found]
    image, all_boxes = dataset.images[index], np.vstack([true_boxes, boxes])
    size = (
        np.array([image.width, image.height])
        if image.width
        else np.ceil(all_boxes[:, 2:].max(axis=0)).clip(1)
    )
    is_mistake = np.append(objects.is_missed[true], objects.kinds[found] != RIGHT)
    window = _window(size, max(len(true), len(found)), all_boxes[is_mistake])
    is_shown = (all_boxes[:, :2] < window[2:]).all(axis=1) & (all_boxes[:, 2:] > window[:2]).all(axis=1)
    true, found = true[is_shown[: len(true)]], found[is_shown[len(true) :]]

    content, shapes = _photo(image, rule, window), _outlines(objects.found[found])
    for each in true.tolist():
        is_missed = objects.is_missed[each]
        fate, colour = MISSED if is_missed else TRUE
        title = f"{fate}: {names[dataset.class_index[each]]}, annotation {dataset.annotation_ids[each]}"
        rings = _rings(dataset.outlines, each, each in dataset.rles)
        style = {"stroke_width": 2 if is_missed else 1, "stroke_dasharray": "4 2"}
        content.append(pages.outline(rings, colour, 0.25 * is_missed, title, **style))
    for place, each in enumerate(found.tolist()):
        is_wrong = objects.kinds[each] != RIGHT
        fate, colour = FOUND[objects.kinds[each]]
        title = f"{fate}: {names[objects.found.class_index[each]]}, score {objects.found.scores[each]:.2f}"
        rings = _rings(shapes, place, True)
        content.append(
            pages.outline(rings, colour, 0.25 * is_wrong, title, stroke_width=2 if is_wrong else 1)
        )
    return pages.drawing(window.tolist(), "scene", *content), bool((window[2:] - window[:2] == size).all())
