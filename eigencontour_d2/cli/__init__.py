"""The `eigencontour` command.

Each command is a module with `add_arguments(parser)` and `run(args)`, whose docstring is its help.
Heavy imports happen inside `run`, so that `--help` and the torch-free commands start quickly.
"""

import argparse
import atexit
import gc
import logging
import os
import warnings
from collections.abc import Sequence
from importlib import import_module

from eigencontour_d2.errors import exit_status

COMMANDS = (
    "check",
    "fit",
    "encode",
    "decode",
    "compare",
    "cluster",
    "figures",
    "train",
    "predict",
    "evaluate",
    "export",
    "demo",
    "grouping",
)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="eigencontour", description="Object outlines from images.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in COMMANDS:
        module = import_module(f"{__name__}.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def spare_the_collector() -> None:
    """Importing torch makes many lasting objects, and going over them takes a third of a short command."""
    gc.set_threshold(5000, 100)
    atexit.register(gc.freeze)


def main(argv: Sequence[str] | None = None) -> int:
    parser = build_parser()
    # Before Python 3.12.7, argparse leaves over the KEY VALUE pairs that follow options.
    args, rest = parser.parse_known_args(argv)
    if rest and ("overrides" not in args or any(word.startswith("--") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    args.overrides = [*getattr(args, "overrides", []), *rest]
    # The libraries' own complaints about an image would come on top of our one message.
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    warnings.filterwarnings("ignore", module="PIL")
    spare_the_collector()
    logger = logging.getLogger("eigencontour_d2")
    logger.handlers, logger.propagate = [logging.StreamHandler()], False
    logger.setLevel(logging.INFO)
    return exit_status(lambda: args.run(args))
