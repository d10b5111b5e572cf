"""A scatter plot whose marks are the shapes themselves."""

from collections.abc import Callable
from xml.etree.ElementTree import Element

import numpy as np

from eigencontour_d2.viz import pages
from eigencontour_d2.viz.pages import element

WIDTH, HEIGHT, MARGIN = 900, 600, 36
CELL, RADIUS = (34, 24), 18  # one shape is drawn for each cell, so that they can be told apart
MAX_DOTS, MAX_TICKS = 2000, 12


def _text(words: str, x: float, y: float, **style: object) -> Element:
    return element("text", words, x=round(x), y=round(y), text_anchor="middle", font_size=13, **style)


def _ticks(low: float, high: float) -> list[int]:
    return list(range(int(np.ceil(low)), int(np.ceil(high)), int(np.ceil((high - low) / MAX_TICKS))))


def shape_map(
    scores: np.ndarray, colour_of: Callable[[int], str], shape_of: Callable[[int], tuple[np.ndarray, str]]
) -> Element:
    """`scores` are (shapes, 2), in random order. `shape_of` gives a contour of radius 1, and its name."""
    least, most = np.quantile(scores, [0.001, 0.999], axis=0, method="nearest")
    low, high = least - 0.3, most + 0.3
    steps = np.array([WIDTH - 2 * MARGIN, 2 * MARGIN - HEIGHT]) / (high - low)
    origin = np.array([MARGIN + RADIUS, HEIGHT - MARGIN - RADIUS]) - low * steps
    content = [_text("mode 1, standard deviations", WIDTH / 2, HEIGHT - 4)]
    content.append(_text("mode 2", -HEIGHT / 2, 12, transform="rotate(-90)"))
    for tick in _ticks(low[0], high[0]):
        x = origin[0] + tick * steps[0]
        line = element("path", d=f"M{x:.0f} 0V{HEIGHT - MARGIN}", stroke="#e6e6e6")
        content += [line, _text(str(tick), x, HEIGHT - 22)]
    for tick in _ticks(low[1], high[1]):
        y = origin[1] + tick * steps[1]
        line = element("path", d=f"M{MARGIN} {y:.0f}H{WIDTH}", stroke="#e6e6e6")
        content += [line, _text(str(tick), 26, y + 4)]
    shown, places = np.flatnonzero(((scores >= low) & (scores <= high)).all(axis=1)), origin + scores * steps
    for index in shown[:MAX_DOTS].tolist():
        x, y = places[index].round(1).tolist()
        content.append(element("circle", cx=x, cy=y, r=1.6, fill=colour_of(index), opacity=0.3))
    for index in shown[np.unique(places[shown] // CELL, axis=0, return_index=True)[1]].tolist():
        contour, name = shape_of(index)
        content.append(pages.outline([contour * RADIUS + places[index]], colour_of(index), 0.35, name))
    return pages.drawing((0, 0, WIDTH, HEIGHT), "map", *content)
