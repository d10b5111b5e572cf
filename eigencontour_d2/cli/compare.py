"""Compare eigencontours with other contour descriptors: F and IoU against the number of coefficients."""

import argparse
import json

from eigencontour_d2.cli.options import add_json_option, positive_int
from eigencontour_d2.cli.study_options import (
    add_code_option,
    add_folder_options,
    add_protocol_option,
    check_folder,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("train", metavar="TRAIN.json", help="shapes to fit on")
    parser.add_argument("val", metavar="VAL.json", help="shapes to score, which may be of another data set")
    add_folder_options(parser)
    add_protocol_option(parser)
    parser.add_argument("--dims", nargs="+", type=positive_int, metavar="M", help="default: 3 6 ... 60")
    add_code_option(parser, "paper", "default", "compact")
    parser.add_argument("--per-category", action="store_true", help="also score a basis for each class")
    add_json_option(parser)


def run(args: argparse.Namespace) -> None:
    from eigencontour_d2.io.formats.coco import read_coco
    from eigencontour_d2.study.comparison import DIMS, FILES, compare_descriptors
    from eigencontour_d2.study.describing import checked_dims

    check_folder(args.output, FILES, args.train, args.val)
    dims = checked_dims(args.dims or DIMS)
    train = read_coco(args.train)
    val = train if args.val == args.train else read_coco(args.val)
    comparison = compare_descriptors(train, val, dims, args.protocol, args.code, args.per_category)
    comparison.save(args.output, args.format)
    print(json.dumps(comparison.report) if args.json else comparison.table())
