"""Turn coefficients back into a COCO file of polygons."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("codes", metavar="codes.npz", help="from `eigencontour encode`")
    parser.add_argument("-o", "--output", required=True, metavar="shapes.json")


def run(args: argparse.Namespace) -> None:
    from eigencontour_d2.files import json_list_writer, refuse_overwriting
    from eigencontour_d2.io.formats.codes import decode_codes

    refuse_overwriting(args.output, args.codes)
    tables, batches = decode_codes(args.codes)
    with json_list_writer(args.output, tables, "annotations") as extend:
        for batch in batches:
            extend(batch)
