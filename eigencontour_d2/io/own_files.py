"""Telling this plugin's own outputs from a user's files, so that they are not taken for input."""

from pathlib import Path

from eigencontour_d2.errors import InputError
from eigencontour_d2.files import LOCK
from eigencontour_d2.io.formats.names import WRITTEN_FORMATS

IMAGES, RESULTS, SCORES = "images.json", "results.json", "scores.json"
OWN_OPENING = b'{"info": {}, "categories": '  # of the first of those
PAGE_OPENING = b"<!DOCTYPE html><!-- from eigencontour -->\n"
REPORT = "report.html"
UNFINISHED = ".unfinished"  # the folder that a job fills before its files take their places


def starts_with(path: Path, opening: bytes) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return opening in stream.read(len(opening) + 3)  # after any byte-order mark


def refuse_foreign(path: Path, opening: bytes) -> None:
    """A file that a command names by itself may replace only that command's own."""
    if path.exists() and not starts_with(path, opening):
        raise InputError(f"{path} is not from this command; move it, or choose another folder")


def holds_predictions(folder: Path) -> bool:
    return starts_with(folder / IMAGES, OWN_OPENING)


def holds_run(folder: Path) -> bool:
    return (folder / "last_checkpoint").is_file() or (folder / SCORES).is_file()


def is_job_folder(folder: Path) -> bool:
    """Whether `train` or `predict` has filled this folder."""
    return holds_run(folder) or holds_predictions(folder)


def was_written_into(folder: Path) -> bool:
    """Also by `convert`. Images in such a folder are mostly copies."""
    return (folder / LOCK).exists() or is_job_folder(folder)


def is_own_output(folder: Path) -> bool:
    """Whether this is a folder of pictures that `predict` or `train` made."""
    if folder.name in ("split", "overlays") and holds_run(folder.parent):
        return True
    return folder.name in ("overlays", "polygons", *WRITTEN_FORMATS) and holds_predictions(folder.parent)
