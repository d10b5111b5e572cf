"""Generated curves, 50 times as long as wide, that cross each other."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
import shapely

from eigencontour_d2.files import write_json
from eigencontour_d2.io.dataset import Category, ImageRecord, coco_annotation, coco_tables
from eigencontour_d2.io.images import write_image
from eigencontour_d2.shapes.rle import polygons_to_rles, rles_to_bitmaps

SIDE = 256
SLENDERNESS = 50
SPLITS = {"train": 400, "val": 60}


def _curve(random: np.random.Generator) -> np.ndarray:
    """The outline of a stroke of 3 to 4 pixels, whose curvature changes smoothly. It lies in the image."""
    width, along = random.uniform(3, 4), np.linspace(0, 1, 60)
    bend, wave, phase = random.uniform(-1.5, 1.5), random.uniform(0, 0.7), random.uniform(0, 2 * np.pi)
    angles = random.uniform(0, 2 * np.pi) + bend * along + wave * np.sin(2 * np.pi * along + phase)
    line = (
        np.cumsum(np.column_stack([np.cos(angles), np.sin(angles)]), axis=0)
        * SLENDERNESS
        * width
        / len(along)
    )
    line += random.uniform(width - line.min(axis=0), SIDE - width - line.max(axis=0))
    return shapely.get_coordinates(shapely.LineString(line).buffer(width / 2, cap_style="flat").exterior)


def write_curves(folder: Path) -> None:
    """Each image has 3 to 6 light curves on a dark ground. A mask goes on under the curves that cross it."""
    for seed, (split, count) in enumerate(SPLITS.items()):
        random = np.random.default_rng(seed)
        images = [ImageRecord(number, f"{split}_{number}.png", SIDE, SIDE) for number in range(count)]
        annotations: list[dict[str, Any]] = []
        for record in images:
            image = np.full((SIDE, SIDE), random.uniform(20, 70))
            for _ in range(random.integers(3, 7)):
                outline = _curve(random)
                (rle,) = polygons_to_rles(outline[None], SIDE, SIDE)
                (mask,) = rles_to_bitmaps([rle], SIDE, SIDE)
                image[mask] = random.uniform(140, 240)
                box = (*outline.min(axis=0), *outline.max(axis=0))
                annotations.append(
                    coco_annotation(len(annotations) + 1, record.id, 1, rle, box, int(mask.sum()))
                )
            grey = (cv2.GaussianBlur(image, (3, 3), 0.6) + random.normal(0, 5, image.shape)).clip(0, 255)
            write_image(folder / "images" / record.file_name, np.dstack([grey.astype(np.uint8)] * 3))
        content = coco_tables(images, [Category(1, "curve")]) | {"annotations": annotations}
        write_json(folder / f"{split}.json", content)
