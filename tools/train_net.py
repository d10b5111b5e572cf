#!/usr/bin/env python
"""Train or evaluate any config, with the flags of detectron2's script of the same name."""

import sys
from argparse import Namespace
from typing import Any

from eigencontour_d2.cli import tune_process
from eigencontour_d2.errors import exit_status


def main(args: Namespace) -> None:
    from eigencontour_d2.engine import jobs
    from eigencontour_d2.engine.grouping import run_grouping
    from eigencontour_d2.engine.models import builds
    from eigencontour_d2.modeling.grouping import ContourGroupingClassifier

    tune_process()  # again, for a process that was spawned
    cfg = config_of(args)
    if builds(cfg, ContourGroupingClassifier):
        run_grouping(cfg, eval_only=args.eval_only, resume=args.resume)
    elif args.eval_only:
        jobs.evaluate(cfg, args.resume)
    else:
        jobs.train(cfg, args.resume, verbose=True)


def config_of(args: Namespace) -> Any:
    from eigencontour_d2.engine.arguments import set_arguments
    from eigencontour_d2.model_zoo import get_config

    goes_on = args.resume and not args.eval_only
    cfg = get_config(args.config_file or (None if goes_on else "default"), args.opts)
    set_arguments(cfg, {"SOLVER.MINUTES": getattr(args, "minutes", None)})
    return cfg


def start() -> None:
    tune_process()
    # Imported here, so that a missing detectron2 gets a plain message.
    from detectron2.engine import default_argument_parser

    from eigencontour_d2.engine.processes import launch_processes

    parser = default_argument_parser()
    parser.add_argument("--minutes", type=float, help="fit the whole learning-rate schedule into this time")
    args = parser.parse_args()
    launch_processes(main, args, config_of(args).MODEL.DEVICE)


if __name__ == "__main__":
    sys.exit(exit_status(start))
