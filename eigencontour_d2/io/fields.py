"""Single JSON values, in the spellings that labelling tools use."""

import math
import re
from collections.abc import Sequence
from typing import Any

Id = int | str
NAMED = 3  # of many things in a message
_WHOLE_NUMBER = re.compile(r"\s*(-?\d{1,40})(\.0*)?\s*")
_FLAGS = dict.fromkeys(["", "none", "false", "0", "0.0"], False) | dict.fromkeys(["true", "1", "1.0"], True)


def id_key(value: Any) -> Id | None:
    """What an id is compared by: 7, 7.0 and "7" are the same. None if the value is no id."""
    if type(value) is int:
        return value
    if not isinstance(value, str | float):
        return None
    match = _WHOLE_NUMBER.fullmatch(str(value))
    return int(match[1]) if match else str(value)


def id_order(value: Any) -> tuple[bool, Any]:
    key = id_key(value)
    return isinstance(key, str), key


def number(value: Any) -> float | None:
    """A finite number, or None."""
    try:
        result = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return result if math.isfinite(result) else None


def flag(value: Any) -> bool | None:
    return _FLAGS.get(str(value).strip().lower())


def corners(box: Any) -> list[float] | None:
    """x0, y0, x1, y1 from COCO's x, y, width, height, if that is a box with some area."""
    values = [value for value in map(number, box) if value is not None] if isinstance(box, list) else []
    if len(values) != 4 or min(values[2:]) <= 0:
        return None
    x, y, width, height = values
    return [x, y, x + width, y + height]


def coco_box(box: Any) -> list[float]:
    """COCO's x, y, width, height from corners."""
    x0, y0, x1, y1 = map(float, box)
    return [round(value, 3) for value in (x0, y0, x1 - x0, y1 - y0)]


def first_few(items: Sequence[object], separator: str = ", ") -> str:
    more = f" and {len(items) - NAMED:,} more" if len(items) > NAMED else ""
    return separator.join(map(str, items[:NAMED])) + more


def shown(value: Any) -> str:
    """A user's value, short enough for a message."""
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."
