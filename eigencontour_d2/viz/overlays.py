"""Detections drawn on their image."""

import colorsys
from collections.abc import Sequence
from functools import cache

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from eigencontour_d2.inference.predictions import Predictions
from eigencontour_d2.inference.preprocessing import scaled_image
from eigencontour_d2.io.fields import coco_box

MIN_LONG_SIDE = 640  # a smaller image is enlarged, so that outlines do not hide its objects
DEFAULT_MIN_SCORE = 0.4
SAME_OBJECT_IOU = 0.75
MAX_LABELS = 30
SUBPIXEL_BITS = 4


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    from matplotlib import get_data_path  # its font has accents, Greek and Cyrillic; Pillow's own has not

    return ImageFont.truetype(f"{get_data_path()}/fonts/ttf/DejaVuSans.ttf", size)


def _colour(index: int) -> tuple[int, ...]:
    return tuple(round(255 * value) for value in colorsys.hsv_to_rgb((0.12 + 0.618 * index) % 1, 0.8, 1))


def draw_overlay(
    image: np.ndarray, found: Predictions, class_names: Sequence[str], min_score: float = DEFAULT_MIN_SCORE
) -> np.ndarray:
    """An RGB picture, with a colour for each class, or for each object if there is one class."""
    found = found[found.scores >= min_score]
    # An object may be listed under several classes; drawing all would stack their labels.
    boxes = list(map(coco_box, found.boxes))
    found = found[np.array(cv2.dnn.NMSBoxes(boxes, found.scores.tolist(), 0, SAME_OBJECT_IOU), np.int64)]
    scale = max(MIN_LONG_SIDE / max(image.shape[:2]), 1)
    picture = scaled_image(image, scale)
    unit = max(round(max(picture.shape[:2]) / 800), 1)
    polygons = found.outlines() * scale
    colours = [_colour(index) for index in (found.classes if len(class_names) > 1 else range(len(found)))]
    points = ((polygons - 0.5) * 2**SUBPIXEL_BITS).round().astype(np.int32)
    tinted, has_labels = picture.copy(), len(found) <= MAX_LABELS
    for ring, colour in zip(points[::-1], colours[::-1], strict=True):
        cv2.fillPoly(tinted, [ring], colour, shift=SUBPIXEL_BITS)
    picture = cv2.addWeighted(picture, 0.75, tinted, 0.25, 0)
    for ring, colour in zip(points[::-1], colours[::-1], strict=True):
        cv2.polylines(picture, [ring], True, colour, unit * (1 + has_labels), cv2.LINE_AA, SUBPIXEL_BITS)
    if not has_labels:
        return picture
    canvas = Image.fromarray(picture)
    pen, font = ImageDraw.Draw(canvas), _font(13 * unit)
    for polygon, index, score in zip(polygons, found.classes, found.scores, strict=True):
        text = " ".join(f"{class_names[index][:40] * (len(class_names) > 1)} {score:.2f}".split())
        x, y = polygon[polygon[:, 1].argmin()]
        half = pen.textlength(text, font) / 2
        place = (max(min(x, canvas.width - half), half), max(y - 2 * unit, 16 * unit))
        pen.text(place, text, "white", font, "md", stroke_width=unit, stroke_fill="black")
    return np.asarray(canvas)
