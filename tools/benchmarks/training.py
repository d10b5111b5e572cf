"""Accuracy after a fixed training time, through the command line."""

import subprocess
import sys
from argparse import Namespace
from itertools import product
from pathlib import Path

from eigencontour_d2.files import read_json

SHOWN = ("AP", "AP50", "AP75", "AP_F", "AP_boundary", "AP_box")
# The paper's Tables 3 and 4.
DESCRIPTOR_TRIALS = [("polarmask", 20), ("ese_seg", 20), *(("eigencontours", dim) for dim in (10, 20, 40))]


def _run_and_report(run: Path, *words: object) -> None:
    if not (run / "scores.json").exists():
        subprocess.run([sys.executable, "-m", "eigencontour_d2", *map(str, words)], check=True)
    scores, steps = (
        read_json(run / "scores.json"),
        (run / "metrics.json").read_text().rsplit('"iteration": ', 1)[1],
    )
    figures = ", ".join(f"{name} {scores[name]:.1f}" for name in SHOWN)
    print(f"{run}: {figures}; {steps.split(',')[0]} steps", flush=True)


def run_folder(args: Namespace, dataset: str, config: str, seed: int) -> Path:
    return args.runs / f"{dataset}-{config}-{args.minutes:g}min-seed{seed}"


def _train(args: Namespace, run: Path, dataset: str, *options: object) -> None:
    folder = args.data / dataset
    _run_and_report(
        run,
        "train",
        folder / "train.json",
        "--val",
        folder / "val.json",
        "-o",
        run,
        "--minutes",
        args.minutes,
        *options,
    )


def run_scenes(args: Namespace) -> None:
    folder = run_folder(args, "scenes", "paper_tiny", 0)
    _run_and_report(folder / "run", "demo", "-o", folder, "--config", "paper_tiny", "--minutes", args.minutes)


def run_train(args: Namespace) -> None:
    for seed, config, dataset in product(args.seeds, args.configs, args.datasets):
        _train(args, run_folder(args, dataset, config, seed), dataset, "--config", config, "--seed", seed)


def run_descriptors(args: Namespace) -> None:
    """`default` with the paper's code and plain regression, so that only the descriptor differs."""
    for seed, dataset, (descriptor, dim) in product(args.seeds, args.datasets, DESCRIPTOR_TRIALS):
        keys = {"CODE": "paper", "RAY_STEP.ENABLED": False, "DESCRIPTOR": descriptor, "DIM": dim}
        overrides = [word for key, value in keys.items() for word in (f"MODEL.CONTOURS.{key}", value)]
        _train(
            args, run_folder(args, dataset, f"{descriptor}{dim}", seed), dataset, "--seed", seed, *overrides
        )
