"""The figures of an evaluation: the paper's Figures 3 to 5."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from eigencontour_d2.files import PathLike, write_csv, write_json
from eigencontour_d2.grouping import Evaluation
from eigencontour_d2.grouping.edges import SIGMAS
from eigencontour_d2.grouping.evaluation import SIMILAR_CLASSES
from eigencontour_d2.io.images import read_image
from eigencontour_d2.viz.grouping_images import show_image
from eigencontour_d2.viz.sheets import label, save_figure

EXTREME_CLASSES = 10  # the best and the worst, in Figure 5


def write_report(evaluation: Evaluation, folder: PathLike) -> None:
    folder, report = Path(folder), evaluation.to_json()
    write_json(folder / "report.json", report, indent=1)
    rows = [
        (name, row["accuracy"], row["mean_rank"], *row["similar"])
        for name, row in report["per_class"].items()
    ]
    similar = [f"similar_{place}" for place in range(1, len(rows[0]) - 2)]
    write_csv(folder / "classes.csv", [("class", "accuracy", "mean_rank", *similar), *rows])
    save_figure(ranks_and_weights_figure(evaluation), folder / "ranks_and_weights.png")
    save_figure(similar_classes_figure(evaluation), folder / "similar_classes.png")
    if evaluation.ablations:
        save_figure(ablation_figure(evaluation), folder / "ablation.png")


def ranks_and_weights_figure(evaluation: Evaluation) -> Figure:
    figure = Figure((11, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    order = np.argsort(evaluation.ranks.mean(axis=0))
    ranks, spread = evaluation.ranks.mean(axis=0)[order], evaluation.ranks.std(axis=0)[order]
    places = np.arange(1, len(order) + 1)
    left.plot(places, ranks, marker=".", label="mean over folds")
    left.fill_between(
        places, (ranks - spread).clip(1), ranks + spread, alpha=0.25, label="standard deviation"
    )
    left.axhline((len(evaluation.examples) + 1) / 2, color="0.4", linestyle="--", label="chance")
    left.set(xlabel="classes, best first", ylabel="rank of the true class", title="Rank by class")
    left.legend()

    kinds = list(dict.fromkeys(channel.kind for channel in evaluation.weights))
    for offset, sigma in enumerate(SIGMAS):
        channels = [channel for channel in evaluation.weights if channel.sigma == sigma]
        weights = np.array([evaluation.weights[channel] for channel in channels])
        positions = [kinds.index(channel.kind) + 0.2 * offset - 0.3 for channel in channels]
        right.bar(positions, weights.mean(axis=1), 0.2, yerr=weights.std(axis=1), label=f"sigma {sigma}")
    right.set_xticks(range(len(kinds)), kinds)
    right.set(ylabel="mean weight", title="Weight by descriptor and scale")
    right.margins(y=0.2)
    right.legend(ncols=len(SIGMAS), loc="upper center")
    return figure


def ablation_figure(evaluation: Evaluation) -> Figure:
    figure = Figure((10, 7), layout="constrained")
    panels = figure.subplots(2, 2, sharey=True).ravel()
    for axes, (study, parts) in zip(panels, evaluation.ablations.items(), strict=True):
        accuracies = np.array(list(parts.values()))
        names = [f"sigma {part}" if study.startswith("scale") else part for part in parts]
        axes.bar(names, accuracies.mean(axis=1), yerr=accuracies.std(axis=1))
        axes.axhline(evaluation.accuracy, color="0.3", linestyle="--")
        axes.set(title=study.replace("_", " ").capitalize(), ylabel="accuracy, % (dashed: all parts)")
    return figure


def similar_classes_figure(evaluation: Evaluation) -> Figure:
    """A row for each of the best and the worst classes, followed by the classes most like it."""
    ranks = evaluation.ranks.mean(axis=0)
    order = np.argsort(ranks, kind="stable")
    shown = [*order[:EXTREME_CLASSES], *order[EXTREME_CLASSES:][-EXTREME_CLASSES:]]
    columns = 1 + min(SIMILAR_CLASSES, len(evaluation.examples) - 1)
    figure = Figure((1.08 * columns + 0.3, 0.9 * len(shown)))
    # One canvas in units of cells: an Axes for each of 160 pictures would take seconds to lay out.
    canvas = figure.add_axes((0, 0, 1, 1))
    for row, index in enumerate(shown):
        name = evaluation.class_names[index]
        canvas.text(
            -0.1, row + 0.6, f"rank {ranks[index]:.1f}", size=7, rotation=90, ha="center", va="center"
        )
        for column, other in enumerate([name, *evaluation.similar[name]]):
            image = read_image(evaluation.examples[other])
            size = np.array([1, 1.2]) * image.shape[1::-1]
            size *= min(0.92 / size[0], 0.78 / size[1])
            show_image(canvas, image, (column + 0.5 - size[0] / 2, row + 0.2, *size))
            weight = "normal" if column else "bold"
            canvas.text(
                column + 0.5,
                row + 0.16,
                label(other, 16),
                ha="center",
                size=7,
                weight=weight,
                parse_math=False,
            )
    canvas.set(xlim=(-0.27, columns), ylim=(len(shown), 0), aspect="auto", frame_on=False)
    return figure
