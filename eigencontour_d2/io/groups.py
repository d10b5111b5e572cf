"""The table that says which group each image is in."""

import csv
import logging
import re
from collections.abc import Sequence
from itertools import dropwhile, pairwise
from pathlib import Path
from typing import NamedTuple

from eigencontour_d2.errors import InputError
from eigencontour_d2.files import PathLike, read_text
from eigencontour_d2.io.fields import first_few, shown
from eigencontour_d2.io.finding import NameIndex

NEEDED = ("file_name", "group")
logger = logging.getLogger(__name__)


class Membership(NamedTuple):
    group: str
    sample: str  # what is independent: an image, unless several are of one well or animal


def file_of(frame_name: str) -> str:
    """`clip.mp4` for `clip.mp4#7`."""
    return re.sub(r"#\d+$", "", frame_name)


def _column_name(cell: str) -> str:
    return re.sub(r"^file[ _]?name$", "file_name", cell.strip().lower())


def _rows(path: Path) -> list[dict[str, str]]:
    """Those below the first line that names both columns."""
    lines = read_text(path).splitlines(keepends=True)
    lines = list(dropwhile(lambda line: not re.match(r"(?i)(?=.*file[ _]?name)(?=.*group)", line), lines))
    # Where the comma is the decimal mark, spreadsheets write semicolons.
    delimiter = max(",;\t", key=(lines or [""])[0].count)
    try:
        head, *rows = [*csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)] or [[]]
    except csv.Error as error:
        raise InputError(f"{path} is not a valid CSV file: {error}") from None
    names = list(map(_column_name, head))
    if any(names.count(name) != 1 for name in NEEDED):
        raise InputError(f"{path} needs one column that is headed `file_name`, and one headed `group`")
    if longer := [row for row in rows if any(cell.strip() for cell in row[len(names) :])]:
        raise InputError(f"{path} has more cells than columns in the row {shown(longer[0])}")
    return [dict.fromkeys(NEEDED, "") | dict(zip(names, map(_text, row), strict=False)) for row in rows]


def _text(cell: str) -> str:
    """Without the apostrophe that keeps a name in `summary.csv` from being run as a formula."""
    return re.sub(r"^'(?=[=+@-])", "", cell.strip())


def read_groups(path: PathLike, file_names: Sequence[str]) -> list[Membership | None]:
    """For each image, its row. A row may leave out folders, the suffix or a frame's number."""
    rows = [row for row in _rows(Path(path)) if row["file_name"] and row["group"]]
    index = NameIndex([row["file_name"] for row in rows])
    memberships: list[Membership | None] = []
    claims: dict[int, str] = {}
    for name in file_names:
        file = file_of(name)
        spellings = (name, file, re.sub(r"(\.ome)?\.\w+$", "", file, flags=re.IGNORECASE))
        places = next(filter(None, map(index.matches, spellings)), [])
        fitting = {Membership(rows[place]["group"], rows[place].get("sample", "")) for place in places}
        if len(fitting) > 1:
            groups = " and ".join(shown(" ".join(each).strip()) for each in sorted(fitting)[:2])
            raise InputError(f"{path} puts {shown(name)} in both {groups}")
        if not places:
            memberships.append(None)
            continue
        if (other := claims.setdefault(places[0], file)) != file:
            row = shown(rows[places[0]]["file_name"])
            raise InputError(
                f"{path}: {row} fits both {shown(other)} and {shown(file)}; give their whole names"
            )
        group, sample = fitting.pop()
        memberships.append(Membership(group, f"sample {sample}" if sample else f"row {places[0]}"))
    if not claims:
        raise InputError(f"{path} gives a group to none of the images, such as {shown(file_names[0])}")
    names = sorted({each.group for each in memberships if each}, key=str.casefold)
    for first, second in pairwise(names):
        if first.casefold() == second.casefold():
            logger.warning("%s has both %s and %s, which are two groups", path, shown(first), shown(second))
    if strays := [name for name, each in zip(file_names, memberships, strict=True) if each is None]:
        logger.warning(
            "%s gives no group to these images, so they are not compared: %s", path, first_few(strays)
        )
    return memberships
