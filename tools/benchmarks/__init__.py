"""The parts of `tools/benchmark.py`, and how they time and report."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from eigencontour_d2.io.dataset import CocoDataset
from eigencontour_d2.io.formats.coco import read_coco
from eigencontour_d2.io.image_files import located


def with_image_paths(path: Path) -> tuple[CocoDataset, list[Path]]:
    dataset = located(read_coco(path), decode=False)
    return dataset, [image.path for image in dataset.images if image.path]


def best_times(*jobs: Callable[[], Any], rounds: int = 3) -> list[float]:
    """Seconds for each job. They take turns, so that a busy moment does not favour one."""
    times = [float("inf")] * len(jobs)
    for _ in range(rounds):
        for index, job in enumerate(jobs):
            start = time.perf_counter()
            job()
            times[index] = min(times[index], time.perf_counter() - start)
    return times


def time_and_memory(*words: object) -> tuple[float, float]:
    """Seconds and peak gigabytes of a Python process."""
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen([sys.executable, *map(str, words)]).pid, 0)
    if status:
        raise SystemExit(f"{words} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 2**20


def report(what: str, ours: float, peer: str, theirs: float, unit: str = "s") -> None:
    scale = {"s": 1, "ms": 1e3, "us": 1e6}[unit]
    print(
        f"{what}: {ours * scale:.1f} {unit}; {peer} {theirs * scale:.1f} {unit}; {theirs / ours:.2f}x",
        flush=True,
    )
