"""Figures that are a grid of outlines. All cells share one axes, so that hundreds draw quickly."""

from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure

from eigencontour_d2.files import PathLike, replacing
from eigencontour_d2.shapes.outlines import Outlines
from eigencontour_d2.viz.lettering import in_usual_font

# Okabe and Ito's colours, which colour-blind readers can tell apart.
RED, BLUE, GREEN, PINK, ORANGE = COLOURS = ("#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00")
GREY, INK = "#d4d4d4", "#333333"
DPI = 200
MAX_LABEL = 28
FILLED = 0.8  # of a cell's side; the rest is for its caption


def save_figure(figure: Figure, path: PathLike) -> None:
    """In the format that the suffix names. PDF fonts are TrueType, as publishers ask."""
    with replacing(path) as scratch, mpl.rc_context({"pdf.fonttype": 42}):
        figure.savefig(scratch, dpi=DPI, bbox_inches="tight", pad_inches=0.05, facecolor="white")


def label(text: object, limit: int = MAX_LABEL) -> str:
    """A user's name or id, cut to one printable line."""
    line = in_usual_font(str(text))
    return line if len(line) <= limit else line[: limit - 1] + "…"


class Sheet:
    """Cell (row, column) is the unit square whose corner is at (column, row); y points down, as in images."""

    def __init__(self, rows: int, columns: int, inches: float = 1.0) -> None:
        self.figure = Figure((columns * inches, rows * inches))
        self.axes = self.figure.add_axes((0, 0, 1, 1), xlim=(0, columns), ylim=(rows, 0))
        self.axes.set_axis_off()
        self._polygons: list[np.ndarray] = []
        self._faces: list[Any] = []
        self._edges: list[str] = []

    def cell(self, row: int, column: int, *extent: np.ndarray) -> "Cell":
        """A cell that is scaled, alike along x and y, to hold all these arrays of points."""
        points = np.concatenate([np.reshape(part, (-1, 2)) for part in extent])
        low, high = points.min(axis=0), points.max(axis=0)
        scale = FILLED / max((high - low).max(), 1e-9)
        return Cell(self, row, column, scale, (column + 0.5, row + 0.45) - scale * (low + high) / 2)

    def add(self, polygon: np.ndarray, face: Any, edge: str) -> None:
        self._polygons.append(polygon)
        self._faces.append(face)
        self._edges.append(edge)

    def text(self, x: float, y: float, text: str, size: float = 8, **style: Any) -> None:
        self.axes.text(x, y, text, size=size, color=INK, parse_math=False, usetex=False, **style)

    def head_columns(self, titles: Sequence[str]) -> None:
        for column, title in enumerate(titles):
            self.text(column + 0.5, -0.02, title, ha="center", va="bottom")

    def head_rows(self, titles: Sequence[str]) -> None:
        for row, title in enumerate(titles):
            self.text(-0.05, row + 0.45, title, ha="right", va="center")

    def footnote(self, text: str) -> None:
        self.text(0.05, self.axes.get_ylim()[0] + 0.1, text, size=7, va="top")

    def save(self, path: PathLike) -> None:
        shapes = PolyCollection(
            self._polygons, facecolors=self._faces, edgecolors=self._edges, linewidths=0.8
        )
        self.axes.add_collection(shapes, autolim=False)
        save_figure(self.figure, path)


class Cell:
    def __init__(self, sheet: Sheet, row: int, column: int, scale: float, shift: np.ndarray) -> None:
        self.sheet, self.row, self.column, self.scale, self.shift = sheet, row, column, scale, shift

    def silhouette(self, shape: Outlines) -> None:
        rings = np.split(shape.vertices * self.scale + self.shift, shape.ring_offsets[1:-1])
        for ring, is_hole in zip(rings, shape.holes, strict=True):
            self.sheet.add(ring, "white" if is_hole else GREY, "none")

    def contour(self, polygon: np.ndarray, colour: str = RED, opacity: float = 0.0) -> None:
        self.sheet.add(polygon * self.scale + self.shift, to_rgba(colour, opacity), colour)

    def caption(self, text: str, size: float = 6.5) -> None:
        self.sheet.text(self.column + 0.5, self.row + 0.93, text, size, ha="center", va="center")
