"""Pictures of contours and pairs: one image's decomposition, a class's pairs, and a prediction's reasons."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from eigencontour_d2.grouping import Decomposition, Explanation, WeightedPair
from eigencontour_d2.grouping.framing import WORKING_SIDE, grey_image
from eigencontour_d2.grouping.segments import ARC, STRAIGHT
from eigencontour_d2.viz.sheets import label

SHOWN_SIDE = 700  # pixels; a larger image would only be slower to draw


def show_image(axes: Axes, image: np.ndarray, box: Sequence[float], fade: float = 0.0) -> None:
    """Fill (left, top, width, height) with an 8-bit image, faded toward white so that lines stand out."""
    left, top, width, height = box
    zoom = min(1, SHOWN_SIDE / max(image.shape[:2]))
    shown = cv2.resize(
        image, [max(1, round(zoom * n)) for n in image.shape[1::-1]], interpolation=cv2.INTER_AREA
    )
    shown = cv2.convertScaleAbs(shown, alpha=1 - fade, beta=255 * fade)
    axes.imshow(shown, extent=(left, left + width, top + height, top), cmap="gray", vmin=0, vmax=255)
    axes.set(xticks=[], yticks=[], xlim=(left, left + width), ylim=(top + height, top))


def decomposition_figure(image: np.ndarray, scales: Sequence[Decomposition]) -> Figure:
    """The paper's Figure 1, with the pairs and the areas beside it, and a row for each scale."""
    height, width = scales[0].edges.lines.shape
    row_height = 2.9 * np.clip(height / width, 0.3, 1.3) + 0.35
    figure = Figure((12, row_height * len(scales) + 0.4), layout="constrained")
    for row, scale in zip(figure.subplots(len(scales), 4, squeeze=False), scales, strict=True):
        for axes in row:
            show_image(axes, image, (0, 0, width, height), fade=0.7)
        row[0].set_ylabel(f"sigma {scale.sigma}")
        _draw_scale(row, scale)
    legend = [
        entry for axes in figure.axes[:4] for entry in zip(*axes.get_legend_handles_labels(), strict=True)
    ]
    figure.legend(*zip(*legend, strict=True), loc="outside lower center", ncols=len(legend), frameon=False)
    return figure


def _draw_scale(row: Sequence[Axes], scale: Decomposition) -> None:
    segments, areas = scale.segments, scale.areas
    lines = [segments.points[start:stop] + 0.5 for start, stop in segments.spans]
    marks = segments.sample(3) + 0.5

    def draw(axes: Axes, chosen: np.ndarray, **style: object) -> None:
        axes.add_collection(LineCollection([lines[i] for i in np.flatnonzero(chosen)])).set(**style)

    for axes in (row[0], row[3]):
        draw(axes, segments.kinds >= 0, color="0.35", linewidth=0.6)
    row[0].scatter(marks[:, ::2, 0], marks[:, ::2, 1], s=2, color="black", label="segment end")
    for kind, name, marker, colour in ((STRAIGHT, "straight", "s", "tab:blue"), (ARC, "arc", "o", "magenta")):
        chosen = segments.kinds == kind
        x, y = marks[chosen, 1].T
        row[0].scatter(
            x, y, segments.lengths[chosen], "none", marker=marker, edgecolors=colour, linewidths=0.6
        )
        draw(row[1], chosen, color=colour, linewidth=1.5, label=name)
    draw(row[2], np.isin(np.arange(len(lines)), scale.pairs), color="0.2", linewidth=1)
    links = list(marks[scale.pairs, 1])
    row[2].add_collection(LineCollection(links, color="tab:orange", linewidth=0.8, label="pair"))
    axis_lines = [areas.points[start:stop] + 0.5 for start, stop in areas.spans]
    row[3].add_collection(
        LineCollection(axis_lines, color="tab:green", linewidth=1.3, label="symmetric axis")
    )
    row[3].scatter(*scale.cluster_centres.T, marker="+", color="tab:red", label="cluster")
    titles = (
        f"{len(lines)} segments",
        f"{(segments.kinds <= ARC).sum()} smooth",
        f"{len(scale.pairs)} pairs",
        f"{len(areas.spans)} areas, {len(scale.cluster_centres)} clusters",
    )
    for axes, title in zip(row, titles, strict=True):
        axes.set_title(title, fontsize=10)


def _draw_pairs(axes: Axes, pairs: Sequence[WeightedPair], thickest: float) -> None:
    """A colour for each pair, a dotted line between its segments, and thickness by weight."""
    if not pairs:
        return
    weights = np.array([pair.weight for pair in pairs])
    # Spread over their own range, since the heaviest pairs differ little.
    widths = thickest * (1 - 0.7 * (weights.max() - weights) / (np.ptp(weights) or 1))
    colours = [f"C{index}" for index in range(len(pairs))]
    strokes = np.array([pair.segments for pair in pairs])[::-1]
    links = list(strokes[:, :, strokes.shape[2] // 2])
    axes.add_collection(LineCollection(links, colors=colours[::-1], linewidths=thickest / 4, linestyles=":"))
    for side in (0, 1):
        axes.add_collection(
            LineCollection(list(strokes[:, side]), colors=colours[::-1], linewidths=widths[::-1])
        )


def class_pairs_figure(pairs_by_class: Mapping[str, Sequence[WeightedPair]]) -> Figure:
    """The paper's Figure 2."""
    columns = min(8, len(pairs_by_class))
    rows = -(-len(pairs_by_class) // columns)
    figure = Figure((1.5 * columns, 1.7 * rows))
    figure.subplots_adjust(0, 0, 1, 1, wspace=0.05, hspace=0.15)
    for index, (name, pairs) in enumerate(pairs_by_class.items(), start=1):
        axes = figure.add_subplot(rows, columns, index)
        _draw_pairs(axes, pairs, thickest=2)
        axes.set(xticks=[], yticks=[], xlim=(0, WORKING_SIDE), ylim=(WORKING_SIDE, 0), aspect="equal")
        axes.set_title(label(name, 20), fontsize=9, parse_math=False)
    return figure


def explanation_figure(image: np.ndarray, explanation: Explanation) -> Figure:
    """The pairs that spoke most for the class, where its contexts did, and each descriptor's part."""
    grey = grey_image(image)  # the marks would be lost on colours like their own
    height, width = grey.shape
    pictures = 1 if explanation.contexts is None else 2
    figure = Figure((3.5 * pictures + 2.5, 3.4 * np.clip(height / width, 0.5, 1.2) + 0.5))
    figure.subplots_adjust(0, 0, 0.9, 0.82, wspace=0.06)
    *panels, bars = figure.subplots(1, pictures + 1, width_ratios=[2.2] * pictures + [1])
    figure.suptitle(label(explanation.class_name, 60), weight="bold", parse_math=False)
    for axes in panels:
        show_image(axes, grey, (0, 0, width, height), fade=0.4)
    _draw_pairs(panels[0], explanation.pairs, thickest=3.2)
    panels[0].set_title("deciding pairs (thicker: more)" if explanation.pairs else "no pair speaks for it")
    if explanation.contexts is not None:
        x, y, evidence = explanation.contexts.T
        sizes = 110 * abs(evidence) / (abs(evidence).max() or 1)
        colours = np.where(evidence > 0, "tab:orange", "tab:blue")
        panels[1].scatter(x, y, sizes, list(colours), alpha=0.75, linewidths=0)
        panels[1].set_title("contexts: orange for, blue against")
    bars.barh(list(explanation.by_kind), list(explanation.by_kind.values()), color="tab:orange")
    bars.set_title("evidence")
    bars.invert_yaxis()
    bars.yaxis.tick_right()
    return figure
