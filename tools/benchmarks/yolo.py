"""Ultralytics YOLO11n-seg as a peer. It starts from random weights, so that nothing is downloaded."""

import os
from collections.abc import Callable, Iterator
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
from eigencontour_d2.shapes.rle import bitmap_to_rle

NAME = "yolo11n-seg"
BATCH = 4  # as in our configs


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


def train(data: Path, run: Path, minutes: float, seed: int) -> None:
    """Leaves `weights/last.pt` and `scores.json` in `run`."""
    (dataset, paths), (val, val_paths) = (
        with_image_paths(data / name) for name in ("train.json", "val.json")
    )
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
    write_json(run / "scores.json", evaluate(data / "val.json", run / "results.json"))


def onnx_job(run: Path, sizes: dict[Path, list[int]], counts: dict[Path, int]) -> Callable[[Path], Any]:
    """From a file to RLE on ONNX Runtime, at each file's given input size and count of detections."""
    with _ultralytics(run) as yolo:
        exported = yolo(run / "weights/last.pt").export(format="onnx", dynamic=True, simplify=False)
        model = yolo(exported, task="segment")

        def job(path: Path) -> Any:
            options = {"imgsz": sizes[path], "conf": 1e-3, "max_det": max(counts[path], 1)}
            (found,) = model.predict(path, retina_masks=True, **options)
            return list(map(bitmap_to_rle, found.masks.data.numpy() if found.masks else []))

        job(next(iter(sizes)))  # the first call sets the model up
    return job
