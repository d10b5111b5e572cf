"""The commands that train and use a detector. Their options are the arguments of the API's functions."""

import json
import logging
from argparse import Namespace
from pathlib import Path
from typing import Any

from eigencontour_d2.cli.options import (
    Add,
    Commands,
    Numbers,
    add_command,
    add_dataset_options,
    fraction,
    positive_float,
    positive_int,
)
from eigencontour_d2.io.formats.names import WRITTEN_FORMATS

logger = logging.getLogger(__name__)


def add_commands(commands: Commands) -> None:
    add = add_command(commands, train, output="RUN")
    add("data", nargs="?", metavar="DATASET", help="labels in any format; --resume needs none")
    add("--val", metavar="DATASET")
    add("--val-fraction", type=fraction, metavar="F", help="the share of images to hold out (default: 0.1)")
    add("--config", metavar="NAME", help="default, accurate, fast, eigen_rcnn, ..., or a .yaml file")
    add("--minutes", type=positive_float, help="fit the whole schedule into this time")
    add("--weights", metavar="FILE", help="start from this checkpoint or run folder")
    add("--seed", type=int)
    add("--resume", action="store_true", help="go on from the last checkpoint, with the run's own settings")
    _add_channels(add)
    add_dataset_options(add)
    add("overrides", nargs="*", default=[], metavar="KEY VALUE", help="config keys to change")

    add = add_command(commands, predict, output="DIR", has_json=True)
    add("model", metavar="MODEL", help="a run folder, a checkpoint or an .onnx file")
    add("inputs", nargs="+", metavar="INPUT")
    add("--images", metavar="DIR", help="the images of a file of labels (default: beside it)")
    add("--min-score", type=fraction, default=0.05, help="default: 0.05")
    add("--threshold", type=fraction, metavar="T", help="the score of an object (default: the model's)")
    _add_channels(add)
    add("--whole", action="store_true", help="scale every image to the network's size, however large")
    text = "see every image at the trained magnification, in tiles"
    add("--tile", type=positive_int, nargs="?", const=0, metavar="SIDE", help=text)
    extra = {"dest": "extras", "action": "append_const", "default": []}
    add("--overlays", const="overlays", help="draw the outlines on each image", **extra)
    add("--polygons", const="polygons", help="write a GeoJSON file for each image", **extra)
    add("--csv", const="csv", help="write each object's measurements and coefficients", **extra)
    text = "in micrometres, for measurements (default: what the image's file says)"
    add("--pixel-size", type=positive_float, metavar="UM", help=text)
    text = "write the objects as labels to correct, in a folder for each format"
    add(
        "--to",
        nargs="+",
        action="extend",
        default=[],
        choices=WRITTEN_FORMATS,
        metavar="FORMAT",
        help=f"{text}: %(choices)s",
    )

    add = add_command(commands, evaluate, has_json=True)
    add("ground_truth", metavar="DATASET")
    add("results", metavar="RESULTS.json")
    add("--max-dets", type=positive_int, help="detections an image and class (default: 100, or enough)")
    text = "the score of an object (default: the model's, or else the best one)"
    add("--threshold", type=fraction, metavar="T", help=text)
    add("--report", metavar="FILE.html", help="write a page with curves, kinds of error and the worst images")
    add_dataset_options(add)

    add = add_command(commands, analyze, output="DIR", has_json=True)
    add("data", metavar="DATASET|FOUND", help="labels in any format, or a folder from `predict`")
    add(
        "--groups", metavar="FILE.csv", help="each image's `file_name` and `group` (default: compare classes)"
    )
    add("--classes", nargs="+", default=[], metavar="NAME", help="only these classes")
    text = "what should count as shape too"
    add("--keep", nargs="+", action="extend", default=[], choices=["size", "pose", "handedness"], help=text)
    add("--modes", type=positive_int, metavar="M", help="default: 20")
    add("--space", metavar="space.npz", help="apply an earlier analysis's shape space")
    add("-k", "--clusters", type=positive_int, default=6, metavar="K", help="default: 6")
    add("--seed", type=int, default=0)
    add_dataset_options(add)

    add = add_command(commands, convert, output="OUT", has_json=True)
    add("data", metavar="DATASET", help="COCO, YOLO, LabelMe, label images or GeoJSON")
    add("--to", required=True, choices=WRITTEN_FORMATS, help="OUT is a file for coco, and otherwise a folder")
    add_dataset_options(add)
    _add_channels(add)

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
    """Train a detector on your labels, score it, and draw its predictions."""
    if args.data and args.data.isupper() and len(args.overrides) % 2:  # there is no file, and it is a KEY
        args.data, args.overrides = None, [args.data, *args.overrides]
    _call_api(args)


def predict(args: Namespace) -> int:
    """Find objects and their outlines in images, folders, videos or a data set's images."""
    from eigencontour_d2.io.fields import shown

    report = _call_api(args)
    for name, losses in report["losses"].items():
        _say_losses(name, losses)
    failures = report["failures"]
    unread = f"; {len(failures)} inputs could not be read in full" if failures else ""
    counts = "{objects:,} objects in {images:,} images, from a score of {threshold:g}".format(**report)
    logger.info("%s%s", counts, unread)
    if len(report["per_class"]) > 1 and report["objects"]:
        ranked = sorted(report["per_class"].items(), key=lambda item: -item[1])
        logger.info(
            "by class: %s", ", ".join(f"{count:,} {shown(name)}" for name, count in ranked[:10] if count)
        )
    _say_what_to_open(Path(args.output), args.extras)
    if args.json:
        print(json.dumps(report))
    return 2 if failures else 0


def _say_what_to_open(folder: Path, extras: list[str]) -> None:
    logger.info("each image's counts are in %s", folder / "summary.csv")
    for extra, name, what in (("csv", "objects.csv", "measurements"), ("overlays", "overlays", "pictures")):
        logger.info(f"{what} are in {folder / name}" if extra in extras else f"--{extra} adds {what}")
    logger.info("to compare their shapes, give %s to `eigencontour analyze`", folder)


def _say_losses(format_name: str, losses: dict[str, int]) -> None:
    for fact, count in losses.items():
        logger.warning("as %s, %s %s", format_name, f"{count:,}", fact)


def convert(args: Namespace) -> None:
    """Write labels in another format, and count what that format cannot hold."""
    report = _call_api(args)
    _say_losses(args.to, report["losses"])
    logger.info("%s: %s", "{objects:,} objects in {images:,} images".format(**report), args.output)
    if args.json:
        print(json.dumps(report))


def evaluate(args: Namespace) -> None:
    """Score COCO results against ground truth: the APs, precision, recall, F1 and counts."""
    from eigencontour_d2.metrics.report import score_table

    scores = _call_api(args)
    print(json.dumps(scores) if args.json else score_table(scores))


def analyze(args: Namespace) -> None:
    """Find the ways in which shapes vary, their clusters and the oddest, and test whether groups differ."""
    report = _call_api(args)
    if args.json:
        print(json.dumps(report))


def export(args: Namespace) -> None:
    """Write a trained detector as one ONNX file."""
    _call_api(args)


def demo(args: Namespace) -> None:
    """Generate scenes of overlapping shapes, then train on them, score and draw. It downloads nothing."""
    _call_api(args)
