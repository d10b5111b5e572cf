"""Detections drawn on their image."""

import colorsys
from collections.abc import Sequence
from functools import cache

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from eigencontour_d2.shapes.outlines import Outlines

MIN_LONG_SIDE = 640  # a smaller image is enlarged, so that outlines do not hide its objects
MAX_LABELS = 30
SUBPIXEL_BITS = 4


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    from matplotlib import get_data_path  # its font has accents, Greek and Cyrillic; Pillow's own has not

    return ImageFont.truetype(f"{get_data_path()}/fonts/ttf/DejaVuSans.ttf", size)


def _colour(index: int) -> tuple[int, ...]:
    return tuple(round(255 * value) for value in colorsys.hsv_to_rgb((0.12 + 0.618 * index) % 1, 0.8, 1))


def draw_overlay(
    image: np.ndarray, shapes: Outlines, classes: np.ndarray, scores: np.ndarray, class_names: Sequence[str]
) -> Image.Image:
    """A colour for each class, or for each object if there is one class. The first shape lies on top."""
    scale = max(MIN_LONG_SIDE / max(image.shape[:2]), 1)
    picture = cv2.resize(image, None, fx=scale, fy=scale)
    shapes = shapes.with_vertices(shapes.vertices * scale)
    unit = max(round(max(picture.shape[:2]) / 800), 1)
    has_classes, has_labels = len(class_names) > 1, len(shapes) <= MAX_LABELS
    strokes = []
    for index in reversed(range(len(shapes))):
        rings = [((ring - 0.5) * 2**SUBPIXEL_BITS).round().astype(np.int32) for ring in shapes[index].rings()]
        strokes.append((rings, _colour(classes[index] if has_classes else index)))
    tinted = picture.copy()
    for rings, colour in strokes:
        cv2.fillPoly(tinted, rings, colour, shift=SUBPIXEL_BITS)
    picture = cv2.addWeighted(picture, 0.75, tinted, 0.25, 0)
    for rings, colour in strokes:
        cv2.polylines(picture, rings, True, colour, unit * (1 + has_labels), cv2.LINE_AA, SUBPIXEL_BITS)
    canvas = Image.fromarray(picture)
    pen, font = ImageDraw.Draw(canvas), _font(13 * unit)
    for index in np.flatnonzero(np.diff(shapes.shape_offsets)).tolist() if has_labels else []:
        name = class_names[classes[index]][:40] if has_classes else ""
        text = " ".join(f"{name} {scores[index]:.2f}".split())
        vertices = shapes[index].vertices
        x, y = vertices[vertices[:, 1] == vertices[:, 1].min()].mean(axis=0)
        half = pen.textlength(text, font) / 2
        place = (max(min(x, canvas.width - half), half), max(y - 2 * unit, 16 * unit))
        pen.text(place, text, "white", font, "md", stroke_width=unit, stroke_fill="black")
    return canvas
