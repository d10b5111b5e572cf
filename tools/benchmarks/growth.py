"""Time and memory of whole commands at a usual size and at ten times that."""

import tempfile
from argparse import Namespace
from pathlib import Path

import numpy as np

from benchmarks import time_and_memory
from eigencontour_d2.files import write_json
from eigencontour_d2.io.images import write_image

SIDE, CELL = 512, 16
STEPS = 10


def _write_grid(folder: Path, images: int, objects: int, classes: int) -> Path:
    """A data set in which each image is the same grid of squares."""
    corners = CELL * np.stack(np.divmod(np.arange(objects), SIDE // CELL), axis=1) + 2
    picture = np.zeros((SIDE, SIDE, 3), np.uint8)
    for x, y in corners:
        picture[y : y + 12, x : x + 12] = 255
    write_image(folder / "grid.png", picture)
    squares = (corners[:, None] + [[0, 0], [12, 0], [12, 12], [0, 12]]).reshape(objects, 1, 8).tolist()
    content = {
        "images": [{"id": index, "file_name": "grid.png"} for index in range(images)],
        "categories": [{"id": index, "name": f"class {index}"} for index in range(classes)],
        "annotations": [
            {"image_id": n // objects, "category_id": n % classes, "segmentation": squares[n % objects]}
            for n in range(images * objects)
        ],
    }
    write_json(folder / f"{images}-{objects}-{classes}.json", content)
    return folder / f"{images}-{objects}-{classes}.json"


def _measure(label: str, *words: object) -> None:
    seconds, memory = time_and_memory("-m", "eigencontour_d2", *words)
    print(f"{label}: {seconds:.1f} s, {memory:.2f} GB", flush=True)


def run_growth(args: Namespace) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # With no threshold, an untrained model fills its quota of detections.
        keys = [
            "SOLVER.MAX_ITER",
            STEPS,
            "MODEL.YOLO.SCORE_THRESH_TEST",
            0,
            "--config",
            "quick_schedules/detector",
        ]
        for objects, classes in ((100, 1), (1000, 1), (100, 120), (100, 1200)):
            data, run = _write_grid(folder, 12, objects, classes), folder / f"run-{objects}-{classes}"
            _measure(
                f"train and score, {objects} objects an image, {classes} classes",
                "train",
                data,
                "--val",
                data,
                "-o",
                run,
                *keys,
            )
        small = ["INPUT.MIN_SIZE_TEST", 64, "TEST.DETECTIONS_PER_IMAGE", 20]
        time_and_memory(
            "-m",
            "eigencontour_d2",
            "train",
            _write_grid(folder, 12, 9, 1),
            "-o",
            folder / "small",
            *small,
            *keys,
        )
        for images in (500, 5000):
            listing = _write_grid(folder, images, 1, 1)
            _measure(
                f"predict, {images} images",
                "predict",
                folder / "small",
                listing,
                "-o",
                folder / "found",
                "--min-score",
                0,
                "--csv",
            )
