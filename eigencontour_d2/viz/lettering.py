"""Users' names in pictures, in any script."""

from functools import cache

from anyascii import anyascii
from PIL import ImageFont

PLACEHOLDER_FONT = "LastResort"  # matplotlib's font of boxes, which claims every letter


@cache
def usual_font() -> str:
    from matplotlib import get_data_path  # its font has accents, Greek and Cyrillic; Pillow's own has not

    return f"{get_data_path()}/fonts/ttf/DejaVuSans.ttf"


@cache
def _letters(path: str) -> frozenset[str]:
    from matplotlib.ft2font import FT2Font

    try:
        font = FT2Font(path)
    except (OSError, RuntimeError):
        return frozenset()
    return frozenset(map(chr, font.get_charmap()) if font.scalable else ())


def in_usual_font(text: str) -> str:
    """On one line, and with Latin letters for those that the font lacks."""
    line = "".join(letter if letter.isprintable() else " " for letter in text)
    if line.isascii():
        return line
    return "".join(letter if letter in _letters(usual_font()) else anyascii(letter) for letter in line)


@cache
def lettering(text: str) -> tuple[str, str]:
    """The text as it can be drawn, and the file of a font for it: one of the system's, if it needs that."""
    plain = in_usual_font(text)
    if plain != text:
        from matplotlib.font_manager import findSystemFonts

        for path in sorted(findSystemFonts()):
            if PLACEHOLDER_FONT not in path and _letters(path) >= {*text, *"0123456789."}:
                return text, path
    return plain, usual_font()


@cache
def font(path: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, size)
