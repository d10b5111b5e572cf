"""The `eigencontour` command.

Each command is a function, whose docstring is its help. Heavy imports happen inside it,
so that `--help` and the torch-free commands start quickly.
"""

import argparse
import atexit
import gc
import io
import logging
import os
import signal
import sys
import threading
import warnings
from collections.abc import Sequence

from eigencontour_d2 import __version__
from eigencontour_d2.cli import codes, compiling, grouping, models, study
from eigencontour_d2.errors import exit_status
from eigencontour_d2.memory import keep_freed_memory


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="eigencontour", description="Object outlines from images.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (models, study, codes, grouping):
        module.add_commands(commands)
    compiling.add_commands(commands, parse)
    return parser


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = build_parser()
    # Before Python 3.12.7, argparse leaves over the KEY VALUE pairs that follow options.
    args, rest = parser.parse_known_args(argv)
    if rest and ("overrides" not in args or any(word.startswith("--") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:
        args.overrides = [*args.overrides, *rest]
    return args


def tune_process() -> None:
    """Settings for the whole process, which a command may make and a library call may not."""
    # Importing torch makes many lasting objects, and going over them takes a third of a short command.
    gc.set_threshold(5000, 100)
    atexit.register(gc.freeze)
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # a scheduler's stop saves what Ctrl-C does
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the console lacks letters for
    keep_freed_memory()


def main(argv: Sequence[str] | None = None) -> int:
    args = parse(argv)
    # The libraries' own complaints about an image would come on top of our one message.
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    warnings.filterwarnings("ignore", module="PIL")
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    tune_process()
    logger = logging.getLogger("eigencontour_d2")
    logger.handlers, logger.propagate = [logging.StreamHandler()], False
    logger.setLevel(logging.INFO)
    return exit_status(lambda: args.run(args))
