"""Cluster shapes by their coefficients, draw the centroids, and score them for each descriptor."""

import argparse
import json

from eigencontour_d2.cli import study_options
from eigencontour_d2.cli.options import add_json_option, positive_int


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("annotations", metavar="ANN.json")
    study_options.add_folder_options(parser)
    parser.add_argument("--dim", type=positive_int, default=16, help="coefficients a shape (default: 16)")
    parser.add_argument("-k", "--clusters", type=positive_int, default=500, metavar="K", help="default: 500")
    study_options.add_protocol_option(parser)
    study_options.add_code_option(parser, "paper", "default")
    study_options.add_classes_option(parser)
    parser.add_argument("--seed", type=int, default=0, help="of k-means (default: 0)")
    add_json_option(parser)


def run(args: argparse.Namespace) -> None:
    from eigencontour_d2.io.formats.coco import read_coco
    from eigencontour_d2.study.clustering import FILES, cluster_shapes
    from eigencontour_d2.study.protocols import Specimens

    study_options.check_folder(args.output, FILES, args.annotations)
    specimens = Specimens.of(read_coco(args.annotations), args.protocol, args.code, args.classes)
    clustering = cluster_shapes(specimens, args.dim, args.clusters, args.seed)
    clustering.save(args.output, args.format)
    print(json.dumps(clustering.report) if args.json else clustering.table())
