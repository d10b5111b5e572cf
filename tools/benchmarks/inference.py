"""From image file to RLE at batch 1, for the runs that the `train` part has made."""

import os
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import best_times, report
from benchmarks.training import run_folder
from eigencontour_d2.engine.export import export_onnx
from eigencontour_d2.readers.coco import read_coco
from eigencontour_d2.readers.image_files import locate_images
from eigencontour_d2.runtime.images import read_image
from eigencontour_d2.runtime.onnx_predictor import OnnxPredictor
from eigencontour_d2.runtime.predicting import load_predictor
from eigencontour_d2.runtime.predictions import BasePredictor
from eigencontour_d2.runtime.sizing import network_scale
from eigencontour_d2.shapes.rle import bitmap_to_rle

IMAGES = 40
PEER = "mask_rcnn"


def _predict_all(predictor: BasePredictor, paths: list[Path]) -> list[int]:
    return [len(predictor(read_image(path)).rles() or []) for path in paths]


def _yolo_job(ours: OnnxPredictor, paths: list[Path], folder: Path) -> Callable[[], Any]:
    """YOLO11n-seg on ONNX Runtime, at our input size and our count of detections. Its weights are random."""
    settings = folder.absolute() / "ultralytics"
    (settings / "Ultralytics").mkdir(parents=True, exist_ok=True)
    (settings / "Ultralytics/Arial.ttf").touch()  # or it would download one
    os.environ.update(
        YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false", YOLO_CONFIG_DIR=str(settings)
    )
    from ultralytics import YOLO
    from ultralytics.nn.tasks import SegmentationModel

    model = YOLO("yolo11n-seg.yaml")
    model.model = SegmentationModel("yolo11n-seg.yaml", nc=len(ours.categories), verbose=False)
    model.model.args, model.model.task = {"imgsz": 320, "data": ""}, "segment"
    model.model.pt_path = str(settings / "yolo11n-seg.pt")  # the export is written beside it
    exported = YOLO(model.export(format="onnx", dynamic=True, simplify=False), task="segment")
    shapes = [read_image(path).shape[:2] for path in paths]
    sizes = [
        (32 * np.ceil(np.multiply(shape, network_scale(*shape, *ours.sizes)).round() / 32))
        .astype(int)
        .tolist()
        for shape in shapes
    ]
    counts = _predict_all(ours, paths)

    def job() -> None:
        for path, size, count in zip(paths, sizes, counts, strict=True):
            (found,) = exported.predict(path, imgsz=size, conf=0.0, max_det=max(count, 1), retina_masks=True)
            list(map(bitmap_to_rle, found.masks.data.numpy() if found.masks else []))

    return job


def run_predict(args: Namespace) -> None:
    for name in args.datasets:
        dataset = read_coco(args.data / name / "val.json")
        locate_images(dataset, decode=False)
        paths = [image.path for image in dataset.images[:IMAGES] if image.path]
        predictors = {}
        for config in dict.fromkeys([PEER, *args.configs]):
            run = run_folder(args, name, config, args.seeds[0])
            predictors[config] = load_predictor(run)
            if "rcnn" not in config:
                export_onnx(run, run / "model.onnx")
                predictors[f"{config} on ONNX Runtime"] = OnnxPredictor(run / "model.onnx")
        jobs = [partial(_predict_all, predictor, paths) for predictor in predictors.values()]
        times = dict(zip(predictors, best_times(*jobs, rounds=2), strict=True))
        for (label, time), job in zip(times.items(), jobs, strict=True):
            report(
                f"{name}, {label}, {np.mean(job()):.0f} detections",
                time / len(paths),
                PEER,
                times[PEER] / len(paths),
                "ms",
            )
        fast = predictors.get("fast on ONNX Runtime")
        if isinstance(fast, OnnxPredictor) and find_spec("ultralytics"):
            ours, theirs = best_times(
                partial(_predict_all, fast, paths), _yolo_job(fast, paths, args.runs), rounds=2
            )
            report(
                f"{name}, fast on ONNX Runtime", ours / len(paths), "YOLO11n-seg", theirs / len(paths), "ms"
            )
