"""Measure each shape code's fit, and its encoding time against the OpenCV recipe.

python tools/benchmark_descriptors.py TRAIN.json VAL.json [--dim 20]
"""

import argparse
import time
from functools import partial

from benchmarks import best_times
from benchmarks.opencv_recipe import opencv_recipe

from eigencontour_d2.cli.options import positive_int
from eigencontour_d2.errors import exit_status
from eigencontour_d2.io.formats.coco import read_coco
from eigencontour_d2.parallel import core_count
from eigencontour_d2.shapes.code import RULES, ShapeCode
from eigencontour_d2.shapes.fitting import fit_code
from eigencontour_d2.study.comparison import mean_scores
from eigencontour_d2.study.protocols import Specimens


def round_trip_scores(code: ShapeCode, batch: Specimens) -> object:
    return batch.scores(code.decode(*code.encode(batch.outlines)))


def benchmark(args: argparse.Namespace) -> None:
    train, val = (Specimens.of(read_coco(path)) for path in (args.train, args.val))
    polygons = [val.outlines.polygons(index) for index in range(len(val))]
    (recipe,) = best_times(lambda: [opencv_recipe(parts) for parts in polygons])
    print(f"{len(val):,} shapes, M = {args.dim}, cores: {core_count()}")
    print(f"OpenCV recipe, a shape at a time: {1e6 * recipe / len(val):.0f} us a shape")
    print("code      mean IoU      F  fit (s)  encode (us a shape)  against OpenCV")
    for name in RULES:
        start = time.perf_counter()
        code = fit_code(train.outlines, args.dim, name)
        fitting = time.perf_counter() - start
        (encoding,) = best_times(partial(code.encode, val.outlines))
        _, _, f, iou = mean_scores(val, partial(round_trip_scores, code))
        each = 1e6 * encoding / len(val)
        print(f"{name:9}{iou:9.4f}{f:7.2f}{fitting:9.2f}{each:21.1f}{recipe / encoding:15.1f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("train", metavar="TRAIN.json")
    parser.add_argument("val", metavar="VAL.json")
    parser.add_argument("--dim", type=positive_int, default=20)
    raise SystemExit(exit_status(partial(benchmark, parser.parse_args())))
