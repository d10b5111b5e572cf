"""Scores against the number of coefficients."""

from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from eigencontour_d2.files import PathLike
from eigencontour_d2.viz.sheets import save_figure

Style = tuple[str, str]  # a colour, and matplotlib's marker and line format


def draw_curves(
    path: PathLike,
    dims: Sequence[int],
    panels: Mapping[str, Mapping[str, Sequence[float]]],
    styles: Mapping[str, Style],
) -> None:
    """`panels` maps each y axis's label to its named curves."""
    figure = Figure((3.7 * len(panels), 3), layout="constrained")
    for axes, (title, curves) in zip(
        figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True
    ):
        for rank, (name, values) in enumerate(curves.items()):
            colour, line = styles[name]
            axes.plot(dims, values, line, color=colour, label=name, lw=1.2, ms=2.8, zorder=10 - rank)
        axes.set(xlabel="coefficients, M", ylabel=title)
        axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
        axes.grid(color="#e6e6e6", lw=0.6)
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].legend(frameon=False, fontsize=8, loc="lower right")
    save_figure(figure, path)
