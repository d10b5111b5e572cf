"""The commands that turn shapes into coefficients and back."""

import logging
from argparse import Namespace
from pathlib import Path
from typing import Any

from eigencontour_d2.cli.options import Commands, add_command, add_dataset_options, dataset_at, positive_int
from eigencontour_d2.errors import InputError
from eigencontour_d2.files import json_list_writer, refuse_overwriting, replacing

logger = logging.getLogger(__name__)


def add_commands(commands: Commands) -> None:
    add = add_command(commands, fit, output="basis.npz")
    add("annotations", metavar="DATASET")
    add_dataset_options(add)
    add("--dim", type=positive_int, default=20, help="coefficients a shape (default: 20)")
    add("--code", choices=["default", "paper", "compact"], default="default")
    add("--per-category", action="store_true", help="add a basis for each common class")

    add = add_command(commands, encode, output="codes.npz")
    add("annotations", metavar="DATASET")
    add_dataset_options(add)
    add("--basis", required=True, metavar="basis.npz", help="from `eigencontour fit`, or a run folder")

    add = add_command(commands, decode, output="shapes.json")
    add("codes", metavar="codes.npz", help="from `eigencontour encode`")


def fit(args: Namespace) -> None:
    """Learn a basis of eigencontours from a data set's shapes."""
    from eigencontour_d2.shapes.fitting import fit_code

    refuse_overwriting(args.output, args.annotations)
    outlines, names = dataset_at(args.annotations, args).usable_shapes()
    code = fit_code(outlines, args.dim, args.code, classes=names if args.per_category else None)
    code.save(args.output)
    logger.info("fitted %d eigencontours on %d shapes: %s", code.dim, len(outlines), args.output)


def _code_at(path: Path) -> Any:
    if path.is_dir() or path.suffix.lower() == ".pth":
        from eigencontour_d2.engine.models import shape_code_of
        from eigencontour_d2.engine.predictor import TorchPredictor
        from eigencontour_d2.model_zoo import get_config

        if code := shape_code_of(TorchPredictor(path, 0, get_config()).model):
            return code
        raise InputError(f"{path} has no contour head, and so no basis; make one with `eigencontour fit`")
    from eigencontour_d2.shapes.code import ShapeCode

    return ShapeCode.load(path)


def encode(args: Namespace) -> None:
    """Turn a data set's shapes into coefficients."""
    from eigencontour_d2.io.formats.codes import save_codes

    refuse_overwriting(args.output, args.annotations, args.basis)
    code, dataset = _code_at(Path(args.basis)), dataset_at(args.annotations, args)
    count = save_codes(args.output, dataset, code)
    logger.info("encoded %d shapes: %s", count, args.output)
    if count < len(dataset):
        logger.warning("left out %d crowd regions and objects without a mask", len(dataset) - count)


def decode(args: Namespace) -> None:
    """Turn coefficients back into a COCO file of polygons."""
    from eigencontour_d2.io.formats.codes import decode_codes

    refuse_overwriting(args.output, args.codes)
    tables, batches = decode_codes(args.codes)
    with replacing(args.output) as scratch, json_list_writer(scratch, tables, "annotations") as extend:
        for batch in batches:
            extend(batch)
