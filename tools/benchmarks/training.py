"""Accuracy after a fixed training time, through the command line."""

import subprocess
import sys
from argparse import Namespace
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks import star_dist, yolo
from benchmarks.curves import write_curves
from eigencontour_d2 import evaluate, load_predictor
from eigencontour_d2.files import read_json, write_json

PEER = "mask_rcnn"
OUTSIDERS = {peer.NAME: peer.train for peer in (star_dist, yolo)}
SHOWN = ("AP", "AP50", "AP75", "AP_F", "AP_boundary", "AP_box", "matching_accuracy", "count_error")
# The paper's Tables 3 and 4.
DESCRIPTOR_TRIALS = [("polarmask", 20), ("ese_seg", 20), *(("eigencontours", dim) for dim in (10, 20, 40))]


def run_once(run: Path, *words: object) -> None:
    if not ((run / "scores.json").exists() or (run / "model_final.pth").exists()):
        subprocess.run([sys.executable, "-m", "eigencontour_d2", *map(str, words)], check=True)


def _report(label: str, scores: list[dict[str, Any]]) -> None:
    """The runs' mean scores, and two of them for each run."""
    means = ", ".join(f"{name} {fmean(each[name] for each in scores):.1f}" for name in SHOWN)
    by_seed = " ".join(f"{each['AP']:.1f}/{each['matching_accuracy']:.1f}" for each in scores)
    print(f"{label}: {means}; AP/matching_accuracy by seed {by_seed}", flush=True)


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


def _scores(args: Namespace, dataset: str, label: str, seed: int, *options: object) -> dict[str, Any]:
    """On the data set's second file, whose images choose neither the run's state nor its threshold."""
    data, run = data_folder(args, dataset), run_folder(args, dataset, label, seed)
    if label in OUTSIDERS:
        return OUTSIDERS[label](data / "train.json", scored_file(data), run, args.minutes, seed)
    schedule = ["--minutes", args.minutes, "--seed", seed]
    run_once(run, "train", data / "train.json", "-o", run, *schedule, *options, *args.set)
    return evaluate(scored_file(data), load_predictor(run))


def _train_seeds(args: Namespace, dataset: str, label: str, *options: object) -> None:
    files = {seed: run_folder(args, dataset, label, seed) / "test/scores.json" for seed in args.seeds}
    for seed, file in files.items():
        if not file.exists():
            write_json(file, _scores(args, dataset, label, seed, *options))
    _report(f"{dataset}, {label}", list(map(read_json, files.values())))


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
