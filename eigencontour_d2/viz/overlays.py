"""Objects drawn on their image."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageDraw

from eigencontour_d2.io.dataset import class_colour
from eigencontour_d2.io.images import Picture
from eigencontour_d2.parallel import one_opencv_thread
from eigencontour_d2.shapes.outlines import Outlines
from eigencontour_d2.viz.lettering import font, lettering, usual_font

LONG_SIDES = (640, 8192)  # a smaller image is enlarged, so that outlines do not hide its objects
MAX_CAPTIONS = 30  # more objects get only their numbers
MIN_NUMBERED = 8  # pixels across; a number would hide a smaller object
SUBPIXEL_BITS = 4
TINT = 0.25


class Mark(NamedTuple):
    top: np.ndarray  # x and y of the shape's highest point
    box: np.ndarray
    class_index: int
    score: float


class Overlay:
    """A colour for each class, or for each object if there is one class. Objects are numbered in turn."""

    @one_opencv_thread()
    def __init__(
        self, picture: Picture, size: tuple[int, int], class_names: Sequence[str], is_video: bool = False
    ) -> None:
        """`size` is the height and width that the shapes will assume. A video's colours are the classes'."""
        shrinking = math.ceil(max(picture.size) / LONG_SIDES[1])
        pixels = picture.whole() if shrinking == 1 else picture.shrunk(shrinking)
        enlargement = max(LONG_SIDES[0] / max(pixels.shape[:2]), 1)
        self.canvas = cv2.resize(pixels, None, fx=enlargement, fy=enlargement)
        self.scales = np.divide(self.canvas.shape[:2], size)[::-1]
        self.class_names = class_names
        self.colours_classes = is_video or len(class_names) > 1
        self.marks: list[Mark] = []

    def _unit(self, count: int) -> int:
        """The width of a thin line. A slide is looked at closely, and a photo as a whole."""
        return max(round(max(self.canvas.shape[:2]) / 900), 1) if count <= MAX_CAPTIONS else 1

    @one_opencv_thread()
    def add(self, shapes: Outlines, classes: np.ndarray, scores: np.ndarray) -> None:
        """None of the shapes may be empty. The first lies on top."""
        if len(shapes) == 0:
            return
        shapes = shapes.with_vertices(shapes.vertices * self.scales)
        boxes, strokes = shapes.boxes(), []
        top = max(int(boxes[:, 1].min()) - 8, 0)
        rows = self.canvas[top : int(boxes[:, 3].max()) + 8]
        for index, box in enumerate(boxes):
            shape = shapes[index : index + 1]
            rings = [
                ((ring - (0.5, 0.5 + top)) * 2**SUBPIXEL_BITS).round().astype(np.int32)
                for ring in shape.rings()
            ]
            strokes.append((rings, class_colour(classes[index] if self.colours_classes else len(self.marks))))
            highest = shape.vertices[shape.vertices[:, 1] == box[1]].mean(axis=0)
            self.marks.append(Mark(highest, box, classes[index], scores[index]))
        tinted = rows.copy()
        for rings, colour in reversed(strokes):
            cv2.fillPoly(tinted, rings, colour, shift=SUBPIXEL_BITS)
        cv2.addWeighted(rows, 1 - TINT, tinted, TINT, 0, rows)
        width = 2 * self._unit(len(self.marks)) if len(self.marks) <= MAX_CAPTIONS else 1
        for rings, colour in reversed(strokes):
            cv2.polylines(rows, rings, True, colour, width, cv2.LINE_AA, SUBPIXEL_BITS)

    def finished(self) -> Image.Image:
        image = Image.fromarray(self.canvas)
        pen, unit = ImageDraw.Draw(image), self._unit(len(self.marks))
        has_captions = len(self.marks) <= MAX_CAPTIONS
        for number, mark in enumerate(self.marks, 1):
            if has_captions:
                name = self.class_names[mark.class_index][:40] if len(self.class_names) > 1 else ""
                name, path = lettering(name)
                text, face = " ".join(f"#{number} {name} {mark.score:.2f}".split()), font(path, 14 * unit)
            elif (mark.box[2:] - mark.box[:2]).max() >= MIN_NUMBERED:
                text, face = str(number), font(usual_font(), 10)
            else:
                continue
            half = pen.textlength(text, face) / 2
            x, y = mark.top
            y += -2 * unit if has_captions else 4
            place = (max(min(x, image.width - half), half), max(y, 1.2 * face.size))
            pen.text(place, text, "white", face, "md", stroke_width=unit, stroke_fill="black")
        return image
