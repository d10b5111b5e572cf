"""Learn a basis of eigencontours from a COCO file's shapes."""

import argparse
import logging

from eigencontour_d2.cli.options import positive_int

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("annotations", metavar="ANN.json")
    parser.add_argument("-o", "--output", required=True, metavar="basis.npz")
    parser.add_argument("--dim", type=positive_int, default=20, help="coefficients a shape (default: 20)")
    parser.add_argument("--code", choices=["default", "paper", "compact"], default="default")
    parser.add_argument("--per-category", action="store_true", help="add a basis for each common class")


def run(args: argparse.Namespace) -> None:
    from eigencontour_d2.files import refuse_overwriting
    from eigencontour_d2.io.formats.coco import read_coco
    from eigencontour_d2.shapes.fitting import fit_code

    refuse_overwriting(args.output, args.annotations)
    outlines, names = read_coco(args.annotations).usable_shapes()
    code = fit_code(outlines, args.dim, args.code, classes=names if args.per_category else None)
    code.save(args.output)
    logger.info("fitted %d eigencontours on %d shapes: %s", code.dim, len(outlines), args.output)
