"""Draw eigencontours, shapes at rising rank, varied coefficients, and descriptors side by side."""

import argparse

from eigencontour_d2.cli import study_options
from eigencontour_d2.cli.options import positive_int


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("annotations", metavar="ANN.json")
    study_options.add_folder_options(parser)
    study_options.add_code_option(parser, "paper", "default")
    study_options.add_classes_option(parser)
    parser.add_argument("--ids", nargs="+", default=[], metavar="ID", help="the annotations to show")
    parser.add_argument("--dim", type=positive_int, default=16, help="of the rival descriptors (default: 16)")


def run(args: argparse.Namespace) -> None:
    from eigencontour_d2.io.formats.coco import read_coco
    from eigencontour_d2.study.pictures import draw_figures
    from eigencontour_d2.study.protocols import Specimens

    study_options.check_folder(args.output)
    specimens = Specimens.of(read_coco(args.annotations), code=args.code, classes=args.classes)
    print(*draw_figures(specimens, args.output, args.ids, args.dim, args.format), sep="\n")
