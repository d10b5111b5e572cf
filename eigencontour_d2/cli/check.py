"""List what a COCO file holds, all that is wrong with it, and how well contours can hold its shapes."""

import argparse
import json
import logging
from pathlib import Path

from eigencontour_d2.cli import study_options
from eigencontour_d2.cli.options import add_json_option
from eigencontour_d2.errors import InputError

logger = logging.getLogger(__name__)
PICTURE_SUFFIXES = (".png", ".pdf", ".svg")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("annotations", metavar="ANN.json")
    parser.add_argument("--images", metavar="DIR", help="also find and read every image")
    parser.add_argument(
        "-o", "--output", metavar="worst.png", help="draw the worst-held shapes (.png, .pdf or .svg)"
    )
    study_options.add_code_option(parser, "default", "paper")
    add_json_option(parser)


def run(args: argparse.Namespace) -> None:
    from eigencontour_d2.study.checking import check_dataset

    if args.output and Path(args.output).suffix.lower() not in PICTURE_SUFFIXES:
        raise InputError(f"{args.output} must end in one of {', '.join(PICTURE_SUFFIXES)}")
    check = check_dataset(args.annotations, args.images, args.code)
    print(json.dumps(check.report) if args.json else check.text())
    if args.output and check.ceilings:
        check.save_worst(args.output)
        logger.info("the worst-held shapes: %s", args.output)
    if problems := check.report["problems"]:
        more = f" (and {len(problems) - 1:,} more)" if len(problems) > 1 else ""
        raise InputError(f"{args.annotations}: {problems[0]}{more}")
