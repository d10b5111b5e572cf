"""From image file to RLE at batch 1, for the runs that the `train` part has made."""

import math
import time
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import best_times, report, with_image_paths, yolo
from benchmarks.training import PEER, run_folder
from eigencontour_d2.api import export, load_predictor
from eigencontour_d2.inference.predictor import Predictor
from eigencontour_d2.inference.preprocessing import network_size
from eigencontour_d2.io.images import read_image

IMAGES, ROUNDS = 40, 5
FAST_ONNX = "fast on ONNX Runtime"
Job = Callable[[Path], Any]


def _rles(predictor: Predictor, path: Path) -> Any:
    return predictor(read_image(path)).rles()


def _yolo_job(run: Path, ours: Predictor, paths: list[Path]) -> Job:
    """At our input size and our count of detections."""
    sizes = {}
    for path in paths:
        size = network_size(np.array(read_image(path).shape[:2]), ours.manifest.scaling)
        sizes[path] = [32 * math.ceil(side / 32) for side in size]
    return yolo.onnx_job(run, sizes, {path: len(_rles(ours, path)) for path in paths})


def _seconds_an_image(jobs: dict[str, Job], paths: list[Path]) -> dict[str, float]:
    """The mean over the images of each one's best time. The models take turns."""
    times = np.zeros((ROUNDS, len(jobs), len(paths)))
    for one_round in times:
        for row, job in zip(one_round, jobs.values(), strict=True):
            time.sleep(0.3)  # the last model's threads spin for a while
            row[:] = best_times(*(partial(job, path) for path in paths), rounds=1)
    return dict(zip(jobs, times.min(axis=0).mean(axis=1), strict=True))


def run_predict(args: Namespace) -> None:
    for name in args.datasets:
        paths = with_image_paths(args.data / name / "val.json")[1][:IMAGES]
        runs = {config: run_folder(args, name, config, args.seeds[0]) for config in [PEER, *args.configs]}
        yolo_run, predictors = runs.pop(yolo.NAME, None), {}
        for config, run in runs.items():
            predictors[config] = load_predictor(run)
            if "rcnn" not in config:
                predictors[f"{config} on ONNX Runtime"] = load_predictor(export(run, run / "model.onnx"))
        jobs: dict[str, Job] = {label: partial(_rles, predictor) for label, predictor in predictors.items()}
        if yolo_run and (fast := predictors.get(FAST_ONNX)):
            jobs[yolo.NAME] = _yolo_job(yolo_run, fast, paths)
        times = _seconds_an_image(jobs, paths)
        for label, job in jobs.items():
            count = np.mean([len(job(path)) for path in paths])
            report(f"{name}, {label}, {count:.0f} detections", times[label], PEER, times[PEER], "ms")
        if yolo.NAME in times:
            report(f"{name}, {FAST_ONNX}", times[FAST_ONNX], yolo.NAME, times[yolo.NAME], "ms")
