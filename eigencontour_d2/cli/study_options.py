"""Options that the commands of the descriptor study share."""

import argparse
from collections.abc import Iterable
from pathlib import Path

from eigencontour_d2.errors import InputError


def add_folder_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", required=True, metavar="DIR", help="the folder to write in")
    parser.add_argument("--format", choices=["png", "pdf", "svg"], default="png", help="of the pictures")


def add_code_option(parser: argparse.ArgumentParser, *codes: str) -> None:
    parser.add_argument(
        "--code", choices=codes, default=codes[0], help=f"the centre, frame and rays (default: {codes[0]})"
    )


def add_protocol_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--protocol",
        choices=["mask", "paper"],
        default="mask",
        help="score against the true masks (default), or as the authors' code does",
    )


def add_classes_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--classes", nargs="+", default=[], metavar="NAME", help="only these classes")


def check_folder(folder: str, names: Iterable[str] = (), *inputs: str) -> None:
    """Before any long work: the files can be written there, and would replace no input."""
    from eigencontour_d2.files import refuse_overwriting

    nearest = next(path for path in (Path(folder), *Path(folder).absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file; name a folder to write in")
    for name in names:
        refuse_overwriting(Path(folder, name), *inputs)
