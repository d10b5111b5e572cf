"""Accuracy after a fixed training time, through the command line."""

import subprocess
import sys
from argparse import Namespace
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks import yolo
from benchmarks.curves import write_curves
from eigencontour_d2 import evaluate, load_predictor
from eigencontour_d2.files import read_json, write_json

PEER = "mask_rcnn"
SHOWN = ("AP", "AP50", "AP75", "AP_F", "AP_boundary", "AP_box", "matching_accuracy", "count_error")
# The paper's Tables 3 and 4.
DESCRIPTOR_TRIALS = [("polarmask", 20), ("ese_seg", 20), *(("eigencontours", dim) for dim in (10, 20, 40))]


def run_once(run: Path, *words: object) -> None:
    if not ((run / "scores.json").exists() or (run / "model_final.pth").exists()):
        subprocess.run([sys.executable, "-m", "eigencontour_d2", *map(str, words)], check=True)


def held_back_scores(run: Path, labels: Path) -> dict[str, Any]:
    """On images that chose neither the run's state nor its threshold."""
    if not (stored := run / "test/scores.json").exists():
        write_json(stored, evaluate(labels, load_predictor(run)))
    return read_json(stored)


def _report(label: str, scores: list[dict[str, Any]]) -> None:
    """The runs' mean scores, and each one's AP."""
    means = ", ".join(f"{name} {fmean(each[name] for each in scores):.1f}" for name in SHOWN)
    by_seed = " ".join(f"{each['AP']:.1f}" for each in scores)
    print(f"{label}: {means}; AP by seed {by_seed}", flush=True)


def run_folder(args: Namespace, dataset: str, config: str, seed: int) -> Path:
    return args.runs / f"{dataset}-{config}-{args.minutes:g}min-seed{seed}"


def data_folder(args: Namespace, dataset: str) -> Path:
    """`curves` is generated beside the runs. The others lie below the data's root."""
    if dataset != "curves":
        return args.data / dataset
    if not (args.runs / "curves/val.json").exists():
        write_curves(args.runs / "curves")
    return args.runs / "curves"


def scored_file(data: Path) -> Path:
    return data / "test.json" if (data / "test.json").exists() else data / "val.json"


def _train_seeds(args: Namespace, dataset: str, label: str, *options: object) -> None:
    """Training holds out its own validation images, and never sees the data set's second file."""
    data, scores = data_folder(args, dataset), []
    for seed in args.seeds:
        run = run_folder(args, dataset, label, seed)
        if label == yolo.NAME and not (run / "scores.json").exists():
            yolo.train(data, run, args.minutes, seed)
        run_once(
            run,
            "train",
            data / "train.json",
            "-o",
            run,
            "--minutes",
            args.minutes,
            "--seed",
            seed,
            *options,
            *args.set,
        )
        is_ours = label != yolo.NAME
        scores.append(held_back_scores(run, scored_file(data)) if is_ours else read_json(run / "scores.json"))
    _report(f"{dataset}, {label}", scores)


def run_scenes(args: Namespace) -> None:
    folder = run_folder(args, "scenes", "paper_tiny", 0)
    run_once(folder / "run", "demo", "-o", folder, "--config", "paper_tiny", "--minutes", args.minutes)
    _report("scenes, paper_tiny", [read_json(folder / "run/scores.json")])


def run_train(args: Namespace) -> None:
    for config, dataset in product(args.configs, args.datasets):
        _train_seeds(args, dataset, config, "--config", config)


def run_descriptors(args: Namespace) -> None:
    """`default` with the paper's code and plain regression, so that only the descriptor differs."""
    for dataset, (descriptor, dim) in product(args.datasets, DESCRIPTOR_TRIALS):
        keys = {"CODE": "paper", "RAY_STEP.ENABLED": False, "DESCRIPTOR": descriptor, "DIM": dim}
        overrides = [word for key, value in keys.items() for word in (f"MODEL.CONTOURS.{key}", value)]
        _train_seeds(args, dataset, f"{descriptor}{dim}", *overrides)
