"""Argument types and options that several commands share."""

import argparse
import math
from collections.abc import Callable
from typing import Any

Commands = Any  # what `add_subparsers` gives
Add = Callable[..., Any]  # a parser's `add_argument`


def positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def positive_float(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")
    return float(text)


def fraction(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not between 0 and 1")
    return float(text)


def add_command(commands: Commands, run: Callable[..., Any], output: str = "", has_json: bool = False) -> Add:
    """A command with the name and the docstring of `run`. With `output`, it needs a `-o` of that name."""
    parser = commands.add_parser(run.__name__, help=run.__doc__, description=run.__doc__)
    parser.set_defaults(run=run)
    if output:
        parser.add_argument("-o", "--output", required=True, metavar=output)
    if has_json:
        parser.add_argument("--json", action="store_true", help="print one JSON object")
    return parser.add_argument
