"""Turn a COCO file's shapes into coefficients."""

import argparse
import logging

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("annotations", metavar="ANN.json")
    parser.add_argument("--basis", required=True, metavar="basis.npz", help="from `eigencontour fit`")
    parser.add_argument("-o", "--output", required=True, metavar="codes.npz")


def run(args: argparse.Namespace) -> None:
    from eigencontour_d2.files import refuse_overwriting
    from eigencontour_d2.io.formats.coco import read_coco
    from eigencontour_d2.io.formats.codes import save_codes
    from eigencontour_d2.shapes.code import ShapeCode

    refuse_overwriting(args.output, args.annotations, args.basis)
    code = ShapeCode.load(args.basis)
    dataset = read_coco(args.annotations)
    count = save_codes(args.output, dataset, code)
    logger.info("encoded %d shapes: %s", count, args.output)
    if count < len(dataset):
        logger.warning("left out %d crowd regions and objects without a mask", len(dataset) - count)
