"""Generated scenes of overlapping shapes, with the visible part of each as its mask."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from eigencontour_d2.files import write_json
from eigencontour_d2.io.dataset import Category, ImageRecord, coco_annotation, coco_tables
from eigencontour_d2.io.images import write_image
from eigencontour_d2.shapes.mask_batch import MaskBatch
from eigencontour_d2.shapes.rle import bitmap_to_rle, polygons_to_rles, rles_to_bitmaps

ANGLES = np.linspace(0, 2 * np.pi, 180, endpoint=False)
MIN_VISIBLE_SHARE = 0.65


def _regular(corners: int) -> np.ndarray:
    half = np.pi / corners
    return np.cos(half) / np.cos(ANGLES % (2 * half) - half)


# Each class's radius at ANGLES, given a number from 0 to 1 that varies it.
PROFILES: dict[str, Callable[[float], np.ndarray]] = {
    "ellipse": lambda vary: 1 / np.hypot(np.cos(ANGLES), np.sin(ANGLES) / (0.55 + 0.4 * vary)),
    "triangle": lambda vary: _regular(3) * (1.1 + 0.1 * vary * np.cos(ANGLES)),
    "rectangle": lambda vary: (
        0.8 / np.maximum(np.abs(np.cos(ANGLES)), np.abs(np.sin(ANGLES)) / (0.55 + 0.4 * vary))
    ),
    "star": lambda vary: (
        1.1 / (1 + (0.8 + 0.5 * vary) * (1 - np.abs(ANGLES % (0.4 * np.pi) / (0.2 * np.pi) - 1)))
    ),
    "clover": lambda vary: 0.72 + (0.2 + 0.1 * vary) * np.cos(4 * ANGLES),
}


def _ring(vary: float) -> np.ndarray:
    """The outer circle, and then the inner one backward, which leaves a hole."""
    circle = np.exp(2j * np.pi * np.linspace(0, 1, 90))
    return np.concatenate([circle, (0.45 + 0.2 * vary) * circle[::-1]])


def _bend(vary: float) -> np.ndarray:
    arc = np.exp(1j * np.linspace(0, np.pi * (1 + 0.5 * vary), 90))
    half_widths = 0.2 * np.sin(np.linspace(0, np.pi, 90)) ** 0.3
    return np.concatenate([(0.9 + half_widths) * arc, ((0.9 - half_widths) * arc)[::-1]])


def _star(profile: Callable[[float], np.ndarray], vary: float) -> np.ndarray:
    return profile(vary) * np.exp(1j * ANGLES)


# Each class's outline as complex numbers, given the same number.
Shapes = dict[str, Callable[[float], np.ndarray]]
STAR_SHAPES: Shapes = {name: partial(_star, profile) for name, profile in PROFILES.items()}
ALL_SHAPES = STAR_SHAPES | {"ring": _ring, "bend": _bend}


def _smooth_noise(random: np.random.Generator, side: int, cells: int) -> np.ndarray:
    coarse = random.normal(size=(cells, cells, 3)).astype(np.float32)
    return cv2.resize(coarse, (side, side), interpolation=cv2.INTER_CUBIC)


def draw_scene(
    random: np.random.Generator, side: int, shapes: Shapes
) -> tuple[np.ndarray, list[np.ndarray], list[int]]:
    """An RGB image, and its objects' visible masks and class indices. Colour says nothing of the class."""
    image = random.uniform(50, 120) + 18 * _smooth_noise(random, side, 5)
    masks: list[np.ndarray] = []
    areas: list[int] = []
    classes = []
    for _ in range(random.integers(3, 9)):
        index = random.integers(len(shapes))
        size = side * random.uniform(0.08, 0.22)
        turn = random.uniform(0, 7)
        outline = size * np.exp(1j * turn) * list(shapes.values())[index](random.random())
        centre = random.uniform(0.7 * size, side - 0.7 * size, 2)
        polygon = centre + np.c_[outline.real, outline.imag]
        mask = rles_to_bitmaps(polygons_to_rles(polygon[None], side, side), side, side)[0]
        uncovered = [earlier & ~mask for earlier in masks]
        if any(rest.sum() < MIN_VISIBLE_SHARE * area for rest, area in zip(uncovered, areas, strict=True)):
            continue
        masks = [*uncovered, mask]
        areas.append(mask.sum())
        classes.append(int(index))
        colour = random.permutation(random.uniform((170, 20, 20), (250, 250, 170)))
        image[mask] = colour + 10 * _smooth_noise(random, side, 12)[mask]
    noisy = cv2.GaussianBlur(image, (3, 3), 0.6) + 4 * random.standard_normal(image.shape, np.float32)
    return noisy.clip(0, 255).astype(np.uint8), masks, classes


def write_scenes(
    folder: Path, split: str, count: int, seed: int, side: int = 192, shapes: Shapes = STAR_SHAPES
) -> Path:
    """Write `<split>.json` and its images below `folder`, and return the COCO file's path."""
    random = np.random.default_rng(seed)
    images: list[ImageRecord] = []
    annotations: list[dict[str, Any]] = []
    for image_id in range(1, count + 1):
        image, masks, classes = draw_scene(random, side, shapes)
        images.append(ImageRecord(image_id, f"{split}_{image_id:04}.jpg", side, side))
        write_image(folder / "images" / images[-1].file_name, image)
        rles = [bitmap_to_rle(mask) for mask in masks]
        measured = MaskBatch.from_rles(rles)
        for rle, index, box, area in zip(rles, classes, measured.boxes, measured.areas.tolist(), strict=True):
            annotations.append(coco_annotation(len(annotations) + 1, image_id, index + 1, rle, box, area))
    categories = [Category(id_, name) for id_, name in enumerate(shapes, start=1)]
    write_json(folder / f"{split}.json", coco_tables(images, categories) | {"annotations": annotations})
    return folder / f"{split}.json"
