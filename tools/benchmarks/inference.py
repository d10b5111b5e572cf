"""From an image's file to its masks at batch 1, for the runs that the `train` part has made."""

import math
import time
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from benchmarks import best_times, report, star_dist, with_image_paths, yolo
from benchmarks.training import OUTSIDERS, PEER, data_folder, run_folder, scored_file
from eigencontour_d2 import evaluate, export, load_predictor
from eigencontour_d2.inference.predictor import Predictor
from eigencontour_d2.inference.preprocessing import network_input
from eigencontour_d2.io.images import read_image

IMAGES, ROUNDS = 40, 5
FAST = "fast on ONNX Runtime"
Job = Callable[[Path], Any]


def _rles(predictor: Predictor, path: Path) -> Any:
    return predictor(path).rles()


def _seconds_an_image(jobs: dict[str, Job], paths: list[Path]) -> dict[str, float]:
    """The mean over the images of each one's best time. The models take turns."""
    times = np.zeros((ROUNDS, len(jobs), len(paths)))
    for one_round in times:
        for row, job in zip(one_round, jobs.values(), strict=True):
            time.sleep(0.3)  # the last model's threads spin for a while
            row[:] = best_times(*(partial(job, path) for path in paths), rounds=1)
    return dict(zip(jobs, times.min(axis=0).mean(axis=1), strict=True))


def _our_predictors(runs: dict[str, Path], labels: Path) -> dict[str, Predictor]:
    """Each run in torch, and exported if it can be. It prints what the export costs in AP."""
    predictors = {}
    for config, run in runs.items():
        predictors[config] = load_predictor(run)
        if "rcnn" not in config:
            exported = load_predictor(export(run, run / "model.onnx"))
            predictors[f"{config} on ONNX Runtime"] = exported
            before, after = (evaluate(labels, each)["AP"] for each in (predictors[config], exported))
            print(f"{config}: AP {before:.2f} in torch, and {after:.2f} on ONNX Runtime")
    return predictors


def _time_ours(predictors: dict[str, Predictor], paths: list[Path]) -> None:
    """Against `mask_rcnn`, if that is one of them."""
    jobs: dict[str, Job] = {label: partial(_rles, predictor) for label, predictor in predictors.items()}
    times = _seconds_an_image(jobs, paths)
    for label, job in jobs.items():
        what = f"{label}, {fmean(len(job(path)) for path in paths):.0f} detections, to RLE"
        if PEER in times:
            report(what, times[label], PEER, times[PEER], "ms")
        else:
            print(f"{what}: {1000 * times[label]:.1f} ms", flush=True)


def _against_stardist(ours: Predictor, run: Path, paths: list[Path]) -> None:
    jobs = {FAST: lambda path: ours(path).label_image(), star_dist.NAME: star_dist.label_job(run)}
    times = _seconds_an_image(jobs, paths)
    report(f"{FAST}, to a label image", times[FAST], star_dist.NAME, times[star_dist.NAME], "ms")


def _against_yolo(ours: Any, run: Path, paths: list[Path]) -> None:
    """At our input size and our count of detections."""
    pixels = {path: network_input(read_image(path), ours.manifest.scaling) for path in paths}
    sizes = {path: [32 * math.ceil(side / 32) for side in pixels[path].shape[:2]] for path in paths}
    counts = {path: len(ours(path)) for path in paths}
    peers = {
        f"{yolo.NAME} on {name}": yolo.Exported(run, engine, sizes, counts)
        for engine, name in yolo.ENGINES.items()
    }
    jobs: dict[str, Job] = {
        FAST: partial(_rles, ours),
        "graph": lambda path: ours.session.run(None, {"image": pixels[path]}),
        **peers,
    }
    times = _seconds_an_image(jobs, paths)
    for label, peer in peers.items():
        report(f"{FAST}, to RLE", times[FAST], label, times[label], "ms")
        report("  the graphs alone", times["graph"], label, fmean(peer.network_seconds.values()), "ms")


def run_predict(args: Namespace) -> None:
    for name in args.datasets:
        print(f"{name}:")
        labels = scored_file(data_folder(args, name))
        paths = with_image_paths(labels)[1][:IMAGES]
        runs = {config: run_folder(args, name, config, args.seeds[0]) for config in args.configs}
        predictors = _our_predictors({key: runs[key] for key in runs if key not in OUTSIDERS}, labels)
        _time_ours(predictors, paths)
        for peer, compare in ((star_dist.NAME, _against_stardist), (yolo.NAME, _against_yolo)):
            if FAST in predictors and peer in runs:
                compare(predictors[FAST], runs[peer], paths)
