"""Write a trained detector as one ONNX file."""

import argparse

from eigencontour_d2.cli.options import fraction


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="RUN", help="a run folder or a checkpoint")
    parser.add_argument("-o", "--output", required=True, metavar="model.onnx")
    parser.add_argument(
        "--min-score", type=fraction, default=0.05, help="keep scores under the usual 0.05 too"
    )


def run(args: argparse.Namespace) -> None:
    from eigencontour_d2.errors import InputError

    if not args.output.lower().endswith(".onnx"):
        raise InputError(f"{args.output}: the output's name must end in .onnx")
    from eigencontour_d2.engine.export import export_onnx

    export_onnx(args.model, args.output, args.min_score)
