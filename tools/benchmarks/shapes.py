"""Rays from polygons, the shape codes, and fitting a basis on a very large file."""

import json
import tempfile
from argparse import Namespace
from functools import partial
from pathlib import Path

import cv2

from benchmarks import best_times, report, time_and_memory
from benchmarks.opencv_recipe import opencv_recipe
from eigencontour_d2.io.formats.coco import read_coco
from eigencontour_d2.shapes.code import RULES, ShapeCode
from eigencontour_d2.shapes.fitting import fit_code
from eigencontour_d2.study.comparison import mean_scores
from eigencontour_d2.study.protocols import Specimens

LARGE_FILE_SHAPES = 850_000
DIM = 20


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


def _round_trip_scores(code: ShapeCode, batch: Specimens) -> object:
    return batch.scores(code.decode(*code.encode(batch.outlines)))


def run_codes(args: Namespace) -> None:
    train, val = (
        Specimens.of(read_coco(args.data / f"coco_shapes/{name}.json")) for name in ("train", "val")
    )
    polygons = [val.outlines.polygons(index) for index in range(len(val))]
    for name in RULES:
        code = fit_code(train.outlines, DIM, name)  # also compiles the kernels, so it is not timed
        (fitting,) = best_times(partial(fit_code, train.outlines, DIM, name), rounds=1)
        ours, theirs = best_times(
            partial(code.encode, val.outlines), lambda: list(map(opencv_recipe, polygons))
        )
        _, _, f, iou = mean_scores(val, partial(_round_trip_scores, code))
        label = f"{name}: IoU {iou:.3f}, F {f:.1f}, fit {fitting:.1f} s, encoding a shape"
        report(label, ours / len(val), "OpenCV", theirs / len(val), "us")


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
