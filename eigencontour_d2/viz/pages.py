"""Self-contained HTML pages. They are built as trees of elements, so users' names can only be text."""

import base64
import io
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any
from xml.etree.ElementTree import Element, tostring

import numpy as np

from eigencontour_d2.files import PathLike, write_text
from eigencontour_d2.io.own_files import PAGE_OPENING

if TYPE_CHECKING:
    from matplotlib.axes import Axes

POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: white; max-width: 1080px;
  margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere }
h1 { font-size: 1.6em; margin-bottom: 0 } h2 { font-size: 1.2em; margin: 2em 0 .3em }
p { max-width: 50em } .note, figcaption { color: #555; font-size: .9em }
.finding { border-left: 4px solid #0072b2; background: #f1f7fb; padding: .5em .8em }
.wide { overflow-x: auto } table { border-collapse: collapse; margin: .6em 0; overflow-wrap: break-word }
th, td { padding: .25em .7em; text-align: right; border-bottom: 1px solid #e3e3e3 }
th:first-child, td:first-child, .words { text-align: left } td { font-variant-numeric: tabular-nums }
.row { display: flex; flex-wrap: wrap; gap: 1em; align-items: flex-start } figure { margin: 0 }
.row figure { width: min-content } .row img { width: 500px; max-width: 90vw }
.scene { width: 520px; max-width: 90vw; max-height: 520px; background: #444 }
.shape { width: 104px; height: 84px; vertical-align: middle } .large { width: 240px; height: 190px }
.odd { width: 160px; height: 110px }
.gallery td, .gallery th { text-align: center; padding: .15em } .gallery .words { text-align: left }
.map { width: 100%; max-width: 900px }
.many th:not(:first-child) { writing-mode: vertical-rl; rotate: 180deg; text-align: left }
.key { margin-right: 1.2em; border-left: 1.1em solid; padding-left: .4em; display: inline-block }
path { vector-effect: non-scaling-stroke; stroke-linejoin: round; fill-rule: evenodd }
path:hover { stroke-width: 3 }
"""
Content = Element | str


def element(tag: str, *content: Content, **attributes: object) -> Element:
    """`class_` stands for `class`, and `fill_opacity` for `fill-opacity`."""
    node = Element(
        tag, {name.rstrip("_").replace("_", "-"): str(value) for name, value in attributes.items()}
    )
    for part in content:
        if isinstance(part, Element):
            node.append(part)
        elif len(node):
            node[-1].tail = (node[-1].tail or "") + part
        else:
            node.text = (node.text or "") + part
    return node


def note(*content: Content) -> Element:
    return element("p", *content, class_="note")


def finding(text: str) -> Element:
    return element("p", text, class_="finding")


def section(title: str, *content: Content) -> Element:
    return element("section", element("h2", title), *content)


def row(*content: Content) -> Element:
    return element("div", *content, class_="row")


def figure(picture: Element, caption: str) -> Element:
    return element("figure", picture, element("figcaption", caption))


def key(colours: Iterable[tuple[str, str]]) -> Element:
    return note(
        *(element("span", name, class_="key", style=f"border-color: {colour}") for name, colour in colours)
    )


def words(text: str) -> Element:
    """A table's cell of prose."""
    return element("td", text, class_="words")


def table(head: Sequence[Content], rows: Iterable[Sequence[Content]], class_: str = "") -> Element:
    def cell(tag: str, content: Content) -> Element:
        return content if isinstance(content, Element) and content.tag == "td" else element(tag, content)

    lines = [element("tr", *(cell("th", each) for each in head))] if head else []
    lines += [element("tr", *(cell("td", each) for each in line)) for line in rows]
    return element("div", element("table", *lines, class_=class_), class_="wide")


def decimal(value: float | None, sign: str = "-") -> str:
    return "-" if value is None else f"{round(value, 1) + 0:{sign}.1f}"  # adding 0 turns -0.0 into 0.0


def data_address(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def new_chart(x_label: str, y_label: str) -> "Axes":
    from matplotlib.figure import Figure

    axes = Figure((5.2, 3.1)).add_axes((0.13, 0.16, 0.84, 0.8), xlabel=x_label, ylabel=y_label)
    axes.grid(color="#e6e6e6", lw=0.6)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def chart(axes: Any, caption: str) -> Element:
    axes.figure.savefig(stream := io.BytesIO(), format="svg", metadata={"Date": None})
    return figure(
        element("img", src=data_address(stream.getvalue(), "svg+xml"), alt=axes.get_ylabel()), caption
    )


def outline(
    rings: Iterable[np.ndarray], colour: str, opacity: float, title: str = "", **style: object
) -> Element:
    """The `title` shows under the pointer."""
    steps = "".join(
        f"M{' '.join(f'{value:g}' for value in ring.round(1).ravel().tolist())}Z" for ring in rings
    )
    titles = [element("title", title)] if title else []
    return element("path", *titles, d=steps, stroke=colour, fill=colour, fill_opacity=opacity, **style)


def drawing(window: Sequence[float], class_: str, *content: Element) -> Element:
    """Of the window x0, y0, x1, y1."""
    x0, y0, x1, y1 = window
    return element("svg", *content, viewBox=f"{x0:g} {y0:g} {x1 - x0:g} {y1 - y0:g}", class_=class_)


def write_page(path: PathLike, title: str, *content: Element) -> None:
    head = [
        element("meta", charset="utf-8"),
        element("meta", http_equiv="Content-Security-Policy", content=POLICY),
        element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        element("title", title),
        element("style", STYLE),
    ]
    page = element("html", element("head", *head), element("body", element("h1", title), *content), lang="en")
    # A file's name may hold bytes that are no letters.
    text = re.sub("[\x00\ud800-\udfff]", "\ufffd", tostring(page, encoding="unicode", method="html"))
    write_text(path, PAGE_OPENING.decode() + text)
