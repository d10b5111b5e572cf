"""Find objects and their outlines in images, folders, videos or a COCO file's images."""

import argparse
import logging
from pathlib import Path

from eigencontour_d2.cli.options import fraction, positive_int

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a run folder, a checkpoint or an .onnx file")
    parser.add_argument("inputs", nargs="+", metavar="INPUT")
    parser.add_argument("-o", "--output", required=True, metavar="DIR")
    parser.add_argument("--images", metavar="DIR", help="a COCO file's images (default: below its folder)")
    parser.add_argument("--min-score", type=fraction, default=0.05, help="default: 0.05")
    parser.add_argument(
        "--tile",
        type=positive_int,
        nargs="?",
        const=0,
        metavar="SIDE",
        help="cut large images into tiles (default side: the training images')",
    )
    for name, text in (
        ("overlays", "draw the outlines on each image"),
        ("polygons", "write a GeoJSON file for each image"),
        ("csv", "write each object's area, perimeter and coefficients"),
    ):
        parser.add_argument(f"--{name}", dest="extras", action="append_const", const=name, help=text)


def run(args: argparse.Namespace) -> int:
    from eigencontour_d2.errors import InputError
    from eigencontour_d2.files import refuse_overwriting
    from eigencontour_d2.inference.predicting import load_predictor, predict_source
    from eigencontour_d2.io.sources import open_source

    folder = Path(args.output)
    if (folder / "last_checkpoint").exists():
        raise InputError(f"{folder} is a run folder, with results of its own; choose another output folder")
    for name in ("images.json", "results.json"):
        refuse_overwriting(folder / name, *args.inputs)
    source = open_source(args.inputs, args.images, skip=folder / "overlays")
    failures = predict_source(
        load_predictor(args.model, args.min_score), source, folder, args.extras or [], args.tile
    )
    logger.info(
        "results are in %s%s", folder, f"; {len(failures)} inputs could not be read" if failures else ""
    )
    return 2 if failures else 0
