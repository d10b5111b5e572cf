"""Ultralytics YOLO26n-seg as a peer. It starts from random weights, so that nothing is downloaded."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from benchmarks import with_image_paths
from eigencontour_d2 import evaluate, get_config
from eigencontour_d2.engine.plan import Statistics, plan
from eigencontour_d2.files import write_json, write_text
from eigencontour_d2.inference.predictions import Predictions
from eigencontour_d2.io.dataset import CocoDataset
from eigencontour_d2.shapes.outlines import Outlines
from eigencontour_d2.shapes.polygons import mask_polygons
from eigencontour_d2.shapes.rle import Rle, bitmap_to_rle

NAME = "yolo26n-seg"
ENGINES = {"onnx": "ONNX Runtime", "openvino": "OpenVINO"}
BATCH = 4  # as in our configs
THRESHOLD = 0.25  # its own default


@contextmanager
def _ultralytics(run: Path) -> Iterator[Any]:
    """Its `YOLO` class. It lowers torch's and OpenCV's thread counts, which other models must not inherit."""
    settings = run.absolute() / "settings"
    (settings / "Ultralytics").mkdir(parents=True, exist_ok=True)
    (settings / "Ultralytics/Arial.ttf").touch()  # or it would download one
    environment, threads = dict(os.environ), (torch.get_num_threads(), cv2.getNumThreads())
    os.environ.update(
        YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false", YOLO_CONFIG_DIR=str(settings)
    )
    from ultralytics import YOLO

    try:
        yield YOLO
    finally:
        os.environ.clear()
        os.environ.update(environment)
        torch.set_num_threads(threads[0])
        cv2.setNumThreads(threads[1])


def _write_labels(dataset: CocoDataset, paths: list[Path], folder: Path) -> Path:
    """The data set in YOLO's layout, with one polygon an object. It returns the file that describes it."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    polygons = mask_polygons(dataset.outlines) / dataset.frame_sizes()[:, None]
    for index, path in enumerate(paths):
        link = folder / "images" / f"{index}{path.suffix}"
        link.unlink(missing_ok=True)
        link.symlink_to(path.absolute())
        rows = np.flatnonzero(dataset.usable & (dataset.image_index == index))
        lines = (" ".join(map(str, [dataset.class_index[row], *polygons[row].ravel()])) for row in rows)
        write_text(folder / f"labels/{index}.txt", "\n".join(lines))
    write_text(folder / "one.txt", str(link))  # it always validates at the end, which we do ourselves
    layout = {"path": str(folder), "train": "images", "val": "one.txt", "names": dataset.class_names}
    write_json(folder / "data.yaml", layout)
    return folder / "data.yaml"


def _predictions(model: Any, path: Path, **options: Any) -> Predictions:
    (found,) = model.predict(path, retina_masks=True, **options)
    boxes = found.boxes.numpy()
    shapes = Outlines.from_bitmaps(found.masks.data.numpy() if found.masks else [])
    height, width = found.orig_shape
    return Predictions(height, width, boxes.xyxy, boxes.conf, boxes.cls.astype(int), shapes)


def train(labels: Path, scored: Path, run: Path, minutes: float, seed: int) -> dict[str, Any]:
    """It leaves `weights/last.pt` in `run`, and gives the scores on `scored`."""
    dataset, paths = with_image_paths(labels)
    val, val_paths = with_image_paths(scored)
    run, cores = run.absolute(), torch.get_num_threads()
    by_frame = get_config("default", {"INPUT.SCALE": 0.0})  # Ultralytics knows no fixed scale
    size = plan(by_frame, Statistics.of(dataset), None).INPUT.MIN_SIZE_TEST
    with _ultralytics(run) as yolo:
        model = yolo(f"{NAME}.yaml")
        model.add_callback("on_train_start", lambda _: torch.set_num_threads(cores))
        model.train(
            data=_write_labels(dataset, paths, run / "data"),
            time=minutes / 60,
            imgsz=size,
            batch=BATCH,
            nbs=BATCH,  # or it would step once in 64 images, which is too seldom for minutes
            amp=False,
            pretrained=False,
            val=False,
            plots=False,
            cache="ram",
            device="cpu",
            seed=seed,
            project=run.parent,
            name=run.name,
            exist_ok=True,
        )
        ids, results = [category.id for category in val.categories], []
        for image, path in zip(val.images, val_paths, strict=True):
            found = _predictions(model, path, imgsz=size, conf=0.01, max_det=100)
            results += found.to_coco(image.id, ids)
    write_json(run / "results.json", results)
    return evaluate(scored, run / "results.json", threshold=THRESHOLD)


class Exported:
    """From a file to RLE on one of `ENGINES`, at each file's given input size and count of detections."""

    def __init__(self, run: Path, engine: str, sizes: dict[Path, list[int]], counts: dict[Path, int]) -> None:
        self.sizes, self.counts = sizes, counts
        self.network_seconds = dict.fromkeys(sizes, math.inf)  # the best that it has reported itself
        options = {"simplify": False} if engine == "onnx" else {}
        with _ultralytics(run) as yolo:
            exported = yolo(run / "weights/last.pt").export(format=engine, dynamic=True, **options)
            self.model = yolo(exported, task="segment")
            self(next(iter(sizes)))  # the first call sets the model up

    def __call__(self, path: Path) -> list[Rle]:
        options = {"imgsz": self.sizes[path], "conf": 1e-9, "max_det": max(self.counts[path], 1)}
        (found,) = self.model.predict(path, retina_masks=True, **options)
        self.network_seconds[path] = min(self.network_seconds[path], found.speed["inference"] / 1000)
        return list(map(bitmap_to_rle, found.masks.data.numpy() if found.masks else []))
