"""The commands that train and use a detector. Their options are the arguments of the API's functions."""

import json
import logging
from argparse import Namespace
from typing import Any

from eigencontour_d2.cli.options import (
    Add,
    Commands,
    Numbers,
    add_command,
    add_crowds_option,
    fraction,
    positive_float,
    positive_int,
)

logger = logging.getLogger(__name__)


def add_commands(commands: Commands) -> None:
    add = add_command(commands, train, output="RUN")
    add("data", nargs="?", metavar="TRAIN.json", help="--resume needs none")
    add("--val", metavar="VAL.json")
    add("--val-fraction", type=fraction, metavar="F", help="the share of images to hold out (default: 0.1)")
    add("--images", metavar="DIR", help="default: below the folder of each COCO file")
    add("--config", metavar="NAME", help="default, fast, paper, eigen_rcnn, mask_rcnn, or a .yaml file")
    add("--minutes", type=positive_float, help="fit the whole schedule into this time")
    add("--weights", metavar="FILE", help="start from this checkpoint or run folder")
    add("--seed", type=int)
    add("--resume", action="store_true", help="go on from the last checkpoint, with the run's own settings")
    _add_channels(add)
    add_crowds_option(add)
    add("overrides", nargs="*", default=[], metavar="KEY VALUE", help="config keys to change")

    add = add_command(commands, predict, output="DIR", has_json=True)
    add("model", metavar="MODEL", help="a run folder, a checkpoint or an .onnx file")
    add("inputs", nargs="+", metavar="INPUT")
    add("--images", metavar="DIR", help="a COCO file's images (default: below its folder)")
    add("--min-score", type=fraction, default=0.05, help="default: 0.05")
    add("--threshold", type=fraction, metavar="T", help="the score of an object (default: the model's)")
    _add_channels(add)
    add("--whole", action="store_true", help="scale every image to the network's size, however large")
    text = "see every image at the trained magnification, in tiles"
    add("--tile", type=positive_int, nargs="?", const=0, metavar="SIDE", help=text)
    extra = {"dest": "extras", "action": "append_const", "default": []}
    add("--overlays", const="overlays", help="draw the outlines on each image", **extra)
    add("--polygons", const="polygons", help="write a GeoJSON file for each image", **extra)
    add("--csv", const="csv", help="write each object's area, perimeter and coefficients", **extra)

    add = add_command(commands, evaluate, has_json=True)
    add("ground_truth", metavar="GT.json")
    add("results", metavar="RESULTS.json")
    add("--max-dets", type=positive_int, help="detections an image and class (default: 100, or enough)")
    add_crowds_option(add)

    add = add_command(commands, export, output="model.onnx")
    add("model", metavar="RUN", help="a run folder or a checkpoint")
    add("--min-score", type=fraction, default=0.05, help="keep scores under the usual 0.05 too")

    add = add_command(commands, demo)
    add("-o", "--output", metavar="DIR", help="default: a new folder in output/")
    add("--minutes", type=positive_float, default=3.0, help="of training (default: 3)")
    add("--config", default="demo", metavar="NAME")
    add("--scenes", type=positive_int, default=1000, help="to train on; a tenth as many are scored")


def _add_channels(add: Add) -> None:
    text = "up to three of an instrument's channels, counted from 1"
    add("--channels", nargs="+", action=Numbers, metavar="N", help=text)


def _call_api(args: Namespace) -> Any:
    from eigencontour_d2 import api

    arguments = {name: value for name, value in vars(args).items() if name not in ("run", "json")}
    return getattr(api, args.run.__name__)(**arguments)


def train(args: Namespace) -> None:
    """Train a detector on a COCO file, score it, and draw its predictions."""
    if args.data and args.data.isupper() and len(args.overrides) % 2:  # there is no file, and it is a KEY
        args.data, args.overrides = None, [args.data, *args.overrides]
    _call_api(args)


def predict(args: Namespace) -> int:
    """Find objects and their outlines in images, folders, videos or a COCO file's images."""
    report = _call_api(args)
    failures = report["failures"]
    unread = f"; {len(failures)} inputs could not be read in full" if failures else ""
    counts = "{objects:,} objects in {images:,} images, from a score of {threshold:g}".format(**report)
    logger.info("%s; results are in %s%s", counts, args.output, unread)
    if args.json:
        print(json.dumps(report))
    return 2 if failures else 0


def evaluate(args: Namespace) -> None:
    """Score COCO results against ground truth: mask AP, AP_F, Boundary AP and box AP."""
    from eigencontour_d2.metrics.report import score_table

    scores = _call_api(args)
    print(json.dumps(scores) if args.json else score_table(scores))


def export(args: Namespace) -> None:
    """Write a trained detector as one ONNX file."""
    _call_api(args)


def demo(args: Namespace) -> None:
    """Generate scenes of overlapping shapes, then train on them, score and draw. It downloads nothing."""
    _call_api(args)
