"""Train a detector on a COCO file, score it, and draw its predictions."""

import argparse
import logging
from pathlib import Path

from eigencontour_d2.cli.options import fraction, positive_float
from eigencontour_d2.errors import InputError

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("annotations", metavar="TRAIN.json")
    validation = parser.add_mutually_exclusive_group()
    validation.add_argument("--val", metavar="VAL.json")
    validation.add_argument(
        "--val-fraction",
        type=fraction,
        default=0.1,
        metavar="F",
        help="hold out this share of the images (default: 0.1)",
    )
    parser.add_argument("--images", metavar="DIR", help="default: below the folder of each COCO file")
    parser.add_argument("-o", "--output", required=True, metavar="RUN")
    parser.add_argument(
        "--config", metavar="NAME", help="default, fast, paper, eigen_rcnn, mask_rcnn, or a .yaml file"
    )
    parser.add_argument("--minutes", type=positive_float, help="fit the whole schedule into this time")
    parser.add_argument("--weights", metavar="FILE", help="start from this checkpoint or run folder")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--resume", action="store_true", help="go on from the run's last checkpoint")
    parser.add_argument("overrides", nargs="*", metavar="KEY VALUE", help="config keys to change")


def run(args: argparse.Namespace) -> None:
    from eigencontour_d2.engine import jobs
    from eigencontour_d2.engine.checkpoints import last_checkpoint, read_checkpoint
    from eigencontour_d2.engine.models import stored_config
    from eigencontour_d2.engine.runs import refuse_used_folder
    from eigencontour_d2.io.splitting import split_files
    from eigencontour_d2.model_zoo import get_config, override

    folder = Path(args.output).absolute()
    refuse_used_folder(folder, args.resume)
    last = last_checkpoint(folder) if args.resume else None
    cfg = stored_config(read_checkpoint(last)) if last else get_config(args.config or "default")
    override(cfg, args.overrides)
    if cfg.MODEL.META_ARCHITECTURE == "ContourGroupingClassifier":
        raise InputError(
            "that config is a classifier's; use `eigencontour grouping learn` or tools/train_net.py"
        )
    for node, key, value in (
        (cfg.SOLVER, "MINUTES", args.minutes),
        (cfg.MODEL, "WEIGHTS", args.weights),
        (cfg, "SEED", args.seed),
    ):
        if value is not None:
            node[key] = value
    train, val, images = (
        path and Path(path).absolute() for path in (args.annotations, args.val, args.images)
    )
    if not val and args.val_fraction:
        train, val, images = split_files(train, images, args.val_fraction, folder / "split")
    cfg.DATASETS.TRAIN, cfg.DATASETS.TEST = (str(train),), (str(val),) if val else ()
    cfg.DATASETS.IMAGE_ROOT, cfg.OUTPUT_DIR = str(images or ""), str(folder)
    jobs.train(cfg, args.resume)
    logger.info("the model%s in %s", ", scores and overlays are" if val else " is", args.output)
