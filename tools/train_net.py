#!/usr/bin/env python
"""Train or evaluate any config, with the flags of detectron2's script of the same name."""

import sys
from argparse import Namespace

from eigencontour_d2.cli import spare_the_collector
from eigencontour_d2.errors import exit_status


def main(args: Namespace) -> None:
    from eigencontour_d2.engine import jobs
    from eigencontour_d2.engine.grouping import run_grouping
    from eigencontour_d2.model_zoo import get_config

    cfg = get_config(args.config_file or "default", args.opts)
    if cfg.MODEL.META_ARCHITECTURE == "ContourGroupingClassifier":
        run_grouping(cfg, eval_only=args.eval_only, resume=args.resume)
    elif args.eval_only:
        jobs.evaluate(cfg, args.resume)
    else:
        jobs.train(cfg, args.resume, verbose=True)


def start() -> None:
    spare_the_collector()
    # Imported here, so that a missing detectron2 gets a plain message.
    from detectron2.engine import default_argument_parser

    from eigencontour_d2.engine.jobs import launch_processes

    parser = default_argument_parser()
    parser.add_argument("--minutes", type=float, help="fit the whole learning-rate schedule into this time")
    args = parser.parse_args()
    if args.minutes is not None:
        args.opts += ["SOLVER.MINUTES", args.minutes]
    launch_processes(main, args)


if __name__ == "__main__":
    sys.exit(exit_status(start))
