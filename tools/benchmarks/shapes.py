"""Rays from polygons, and fitting a basis on a very large file."""

import json
import tempfile
from argparse import Namespace
from pathlib import Path

import cv2

from benchmarks import best_times, report, time_and_memory
from benchmarks.opencv_recipe import opencv_recipe
from eigencontour_d2.io.formats.coco import read_coco
from eigencontour_d2.shapes.code import RULES

LARGE_FILE_SHAPES = 850_000


def run_rays(args: Namespace) -> None:
    cv2.setNumThreads(1)
    dataset = read_coco(args.data / "coco_shapes/val.json")
    outlines = dataset.polygons[dataset.usable]
    polygons = [outlines.polygons(index) for index in range(len(outlines))]
    ours, theirs = best_times(
        lambda: RULES["paper"].profiles(outlines), lambda: list(map(opencv_recipe, polygons))
    )
    report("polygon to inner centre and radii", ours / len(outlines), "OpenCV", theirs / len(outlines), "us")
    cv2.setNumThreads(-1)


def run_fit(args: Namespace) -> None:
    content = json.loads((args.data / "coco_shapes/train.json").read_bytes())
    sample = content.pop("annotations")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "large.json"
        texts = [
            json.dumps({key: value for key, value in entry.items() if key != "id"})[1:] for entry in sample
        ]
        with path.open("w") as stream:
            stream.write(json.dumps(content)[:-1] + ', "annotations": [')
            stream.writelines(
                f'{"," * (n > 0)}{{"id": {n}, {texts[n % len(texts)]}' for n in range(LARGE_FILE_SHAPES)
            )
            stream.write("]}")
        # It leaves without freeing the objects, which is no part of parsing.
        theirs, their_memory = time_and_memory(
            "-c", "import json, os, sys; _ = json.loads(open(sys.argv[1], 'rb').read()); os._exit(0)", path
        )
        ours, memory = time_and_memory(
            "-m", "eigencontour_d2", "fit", path, "--code", "paper", "-o", Path(folder) / "basis.npz"
        )
    report(f"fit on {LARGE_FILE_SHAPES:,} shapes", ours, "json.loads", theirs)
    print(f"  peak memory {memory:.2f} GB; json.loads {their_memory:.2f} GB")
