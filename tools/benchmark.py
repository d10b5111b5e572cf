#!/usr/bin/env python
"""The figures of docs/benchmarks.md. Each speed is a ratio to a peer that is timed in the same run."""

import argparse
import os
from importlib import import_module
from pathlib import Path

PARTS = {
    "rays": "shapes",
    "codes": "shapes",
    "fit": "shapes",
    "boundary": "scoring",
    "evaluate": "scoring",
    "head": "parts",
    "mapper": "parts",
    "growth": "growth",
    "interfaces": "interfaces",
    "scenes": "training",
    "train": "training",
    "descriptors": "training",
    "predict": "inference",
    "defaults": "defaults",
    "slides": "defaults",
    "huge": "defaults",
    "formats": "labels",
    "prelabels": "labels",
    "reading": "labels",
    "measures": "analysis",
    "analysis": "analysis",
    "grouping": "grouping",
}
USUAL_DATASETS = ["people", "worms", "nuclei", "dsb2018"]
OWN_DATASETS = {
    "mapper": ["nuclei", "people"],
    "descriptors": ["people"],
    "defaults": ["dsb2018", "worms", "fruits_nuts"],
    "prelabels": ["people"],
}
CONFIGS = ["default", "accurate", "fast", "mask_rcnn", "eigen_rcnn", "stardist", "yolo26n-seg"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--data", type=Path, default=os.environ.get("DETECTRON2_DATASETS", "datasets"))
    parser.add_argument("--runs", type=Path, default="output/benchmark", help="finished runs here are reused")
    parser.add_argument("--datasets", nargs="+", help="by default, those of the part's table")
    parser.add_argument("--configs", nargs="+", default=CONFIGS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--minutes", type=float, default=5.0)
    parser.add_argument(
        "--set", nargs="+", default=[], metavar="KEY VALUE", help="for each run; use new --runs"
    )
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    for part in args.parts or PARTS:
        datasets = args.datasets or OWN_DATASETS.get(part, USUAL_DATASETS)
        run = getattr(import_module(f"benchmarks.{PARTS[part]}"), f"run_{part}")
        run(argparse.Namespace(**vars(args) | {"datasets": datasets}))


if __name__ == "__main__":
    main()
