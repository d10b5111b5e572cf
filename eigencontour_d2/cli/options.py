"""Argument types and options that several commands share."""

import argparse
import math
from collections.abc import Callable
from itertools import takewhile
from typing import Any

from eigencontour_d2.io.formats.names import READ_FORMATS

PICTURE_FORMATS = ("png", "pdf", "svg")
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


class Numbers(argparse.Action):
    """Takes `1 2` or `1,2`. The words from the first KEY on are left for the config's overrides."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, words: Any, option: Any = None) -> None:
        count = len(list(takewhile(lambda word: word.replace(",", "").isdecimal(), words)))
        if count == 0 or (words[count:] and "overrides" not in namespace):
            parser.error(f"{option} takes numbers, and not {words[count]!r}")
        setattr(
            namespace, self.dest, [int(text) for text in " ".join(words[:count]).replace(",", " ").split()]
        )
        if words[count:]:
            namespace.overrides = [*namespace.overrides, *words[count:]]


class Formats(argparse.Action):
    """One `--format` serves both a folder of labels and the pictures that a command draws."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, name: Any, option: Any = None) -> None:
        setattr(namespace, "picture_format" if name in PICTURE_FORMATS else "format", name)


def picture_format(args: argparse.Namespace) -> str:
    return getattr(args, "picture_format", PICTURE_FORMATS[0])


def add_dataset_options(add: Add, draws: bool = False) -> None:
    """The arguments of `read_dataset`. For a command that `draws`, see `Formats`."""
    add("--images", metavar="DIR", help="the folder of images (default: beside the labels)")
    text = "what a folder of labels holds, where that is in doubt"
    if draws:
        add(
            "--format",
            choices=PICTURE_FORMATS + READ_FORMATS,
            action=Formats,
            help=f"of the pictures; {text}",
        )
    else:
        add("--format", choices=READ_FORMATS, help=text)
    add("--class-property", metavar="NAME", help="the property of GeoJSON features that names their class")
    add("--crowds-as-objects", action="store_true", help="disregard iscrowd, which CVAT sets on brush masks")


def dataset_at(name: str, args: argparse.Namespace, *splits: str) -> Any:
    """Under those options, and without reading its images. It may be a folder from `predict`."""
    from eigencontour_d2.io.formats.found import labels_or_found
    from eigencontour_d2.io.formats.listing import Reading

    reading = Reading(args.images, args.crowds_as_objects, args.format, args.class_property)
    return labels_or_found(name, reading, *splits)


def add_command(commands: Commands, run: Callable[..., Any], output: str = "", has_json: bool = False) -> Add:
    """A command with the name and the docstring of `run`. With `output`, it needs a `-o` of that name."""
    parser = commands.add_parser(run.__name__, help=run.__doc__, description=run.__doc__)
    parser.set_defaults(run=run)
    if output:
        parser.add_argument("-o", "--output", required=True, metavar=output)
    if has_json:
        parser.add_argument("--json", action="store_true", help="print one JSON object")
    return parser.add_argument
