"""Score COCO results against ground truth: mask AP, AP_F, Boundary AP and box AP."""

import argparse
import json

from eigencontour_d2.cli.options import add_json_option, positive_int


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ground_truth", metavar="GT.json")
    parser.add_argument("results", metavar="RESULTS.json")
    parser.add_argument(
        "--max-dets", type=positive_int, default=100, help="detections an image and class (default: 100)"
    )
    add_json_option(parser)


def run(args: argparse.Namespace) -> None:
    from eigencontour_d2.metrics.average_precision import evaluate
    from eigencontour_d2.metrics.report import score_table

    scores = evaluate(args.ground_truth, args.results, args.max_dets)
    print(json.dumps(scores) if args.json else score_table(scores))
