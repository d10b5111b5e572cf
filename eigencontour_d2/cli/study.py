"""The commands that study a data set's shapes."""

import json
import logging
from argparse import Namespace
from pathlib import Path

from eigencontour_d2.cli.options import (
    PICTURE_FORMATS,
    Add,
    Commands,
    add_command,
    add_dataset_options,
    dataset_at,
    picture_format,
    positive_int,
)
from eigencontour_d2.errors import InputError
from eigencontour_d2.files import check_folder

logger = logging.getLogger(__name__)
PICTURE_SUFFIXES = [f".{name}" for name in PICTURE_FORMATS]


def add_commands(commands: Commands) -> None:
    checking = add_command(commands, check, has_json=True)
    comparing = add_command(commands, compare, output="DIR", has_json=True)
    clustering = add_command(commands, cluster, output="DIR", has_json=True)
    drawing = add_command(commands, figures, output="DIR")

    for add in (checking, clustering, drawing):
        add("annotations", metavar="DATASET")
    for add in (comparing, clustering, drawing):
        add_dataset_options(add, draws=True)
    for add in (comparing, clustering):
        text = "score against the true masks (default), or as the authors' code does"
        add("--protocol", choices=["mask", "paper"], default="mask", help=text)
    for add in (clustering, drawing):
        add("--classes", nargs="+", default=[], metavar="NAME", help="only these classes")
        add("--dim", type=positive_int, default=16, help="coefficients a shape (default: 16)")
        _add_code_option(add, "paper", "default")

    checking("--val", metavar="VAL", help="also name the images that these labels share with it")
    add_dataset_options(checking)
    checking("-o", "--output", metavar="worst.png", help="draw the worst-held shapes (.png, .pdf or .svg)")
    _add_code_option(checking, "default", "paper")

    comparing("train", metavar="TRAIN", help="shapes to fit on")
    comparing("val", metavar="VAL", help="shapes to score, which may be of another data set")
    comparing("--dims", nargs="+", type=positive_int, metavar="M", help="default: 3 6 ... 60")
    comparing("--per-category", action="store_true", help="also score a basis for each class")
    _add_code_option(comparing, "paper", "default", "compact")

    clustering("-k", "--clusters", type=positive_int, default=500, metavar="K", help="default: 500")
    clustering("--seed", type=int, default=0, help="of k-means (default: 0)")
    drawing("--ids", nargs="+", default=[], metavar="ID", help="the annotations to show")


def _add_code_option(add: Add, *codes: str) -> None:
    add("--code", choices=codes, default=codes[0], help=f"the centre, frame and rays (default: {codes[0]})")


def check(args: Namespace) -> None:
    """List what a data set holds, all that is wrong with it, and how well contours can hold its shapes."""
    from eigencontour_d2.study.checking import check_dataset

    if args.output and Path(args.output).suffix.lower() not in PICTURE_SUFFIXES:
        raise InputError(f"{args.output} must end in one of {', '.join(PICTURE_SUFFIXES)}")
    kind = {"format": args.format, "class_property": args.class_property}
    checked = check_dataset(
        args.annotations, args.images, args.code, args.val, args.crowds_as_objects, **kind
    )
    print(json.dumps(checked.report) if args.json else checked.text())
    if args.output and checked.ceilings:
        checked.save_worst(args.output)
        logger.info("the worst-held shapes: %s", args.output)
    if problems := checked.report["problems"]:
        more = f" (and {len(problems) - 1:,} more)" if len(problems) > 1 else ""
        raise InputError(f"{args.annotations}: {problems[0]}{more}")


def compare(args: Namespace) -> None:
    """Compare eigencontours with other contour descriptors: F and IoU against the number of coefficients."""
    from eigencontour_d2.study.comparison import DIMS, FILES, compare_descriptors
    from eigencontour_d2.study.describing import checked_dims

    check_folder(args.output, FILES, args.train, args.val)
    dims = checked_dims(args.dims or DIMS)
    train = dataset_at(args.train, args, "train")
    val = train if args.val == train.source else dataset_at(args.val, args, "val", "test")
    comparison = compare_descriptors(train, val, dims, args.protocol, args.code, args.per_category)
    comparison.save(args.output, picture_format(args))
    print(json.dumps(comparison.report) if args.json else comparison.table())


def cluster(args: Namespace) -> None:
    """Cluster shapes by their coefficients, draw the centroids, and score them for each descriptor."""
    from eigencontour_d2.study.clustering import FILES, cluster_shapes
    from eigencontour_d2.study.protocols import Specimens

    check_folder(args.output, FILES, args.annotations)
    specimens = Specimens.of(dataset_at(args.annotations, args), args.protocol, args.code, args.classes)
    clustering = cluster_shapes(specimens, args.dim, args.clusters, args.seed)
    clustering.save(args.output, picture_format(args))
    print(json.dumps(clustering.report) if args.json else clustering.table())


def figures(args: Namespace) -> None:
    """Draw eigencontours, shapes at rising rank, varied coefficients, and descriptors side by side."""
    from eigencontour_d2.study.pictures import draw_figures
    from eigencontour_d2.study.protocols import Specimens

    check_folder(args.output)
    specimens = Specimens.of(dataset_at(args.annotations, args), code=args.code, classes=args.classes)
    print(*draw_figures(specimens, args.output, args.ids, args.dim, picture_format(args)), sep="\n")
