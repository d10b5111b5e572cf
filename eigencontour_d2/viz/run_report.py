"""The page that says how good a list of results is, and what to mend."""

from contextlib import suppress
from xml.etree.ElementTree import Element

import numpy as np

from eigencontour_d2.errors import InputError
from eigencontour_d2.files import PathLike
from eigencontour_d2.io.image_files import ImageFolder, image_root_of
from eigencontour_d2.io.images import USUAL_RULE
from eigencontour_d2.io.intensity import PixelRule
from eigencontour_d2.metrics.learning import Learning
from eigencontour_d2.metrics.review import Review
from eigencontour_d2.metrics.thresholds import THRESHOLDS, counts_by_threshold
from eigencontour_d2.viz import mistakes, pages
from eigencontour_d2.viz.pages import decimal, element, finding, note, section, words
from eigencontour_d2.viz.sheets import BLUE, GREEN, GREY, INK, RED

WORST_IMAGES = 8
MAX_CONFUSED = 15  # classes in the matrix
IOUS = np.arange(10, 100, 5) / 100
SCORES = {
    "precision": ("Precision", "The share of the found objects that are right."),
    "recall": ("Recall", "The share of the true objects that are found."),
    "F1": ("F1", "The harmonic mean of precision and recall."),
    "count_error": ("Count error", "How far the total count is over or under the true one."),
    "matching_accuracy": ("Matching accuracy", "Right finds over right finds, wrong finds and misses."),
    "AP": (
        "Mask AP",
        "Precision over all thresholds, classes and IoUs from 0.5 to 0.95. Papers report this.",
    ),
    "AP50": ("AP50", "The same at an IoU of 0.5: are the objects found at all?"),
    "AP75": ("AP75", "The same at an IoU of 0.75: are their outlines close?"),
    "AP_F": ("AP_F", "AP in which a match needs its boundary to lie near the true one."),
    "AP_boundary": ("Boundary AP", "AP that also compares a band along each outline."),
    "AP_box": ("Box AP", "AP of the boxes alone."),
}
# What each error is, and what tends to mend it.
ERRORS = {
    "poor outline": (
        "The class is right, but the IoU is under 0.95.",
        "A larger input size and outlines that are labelled in one way tend to help.",
    ),
    "wrong class": (
        "The outline fits an object of another class.",
        "Label more of the confused classes, or merge them.",
    ),
    "duplicate": (
        "The object has been found already.",
        "Look for objects that are labelled in parts.",
    ),
    "false": (
        "No labelled object is there.",
        "Look for real objects that lack a label, and add images with such background.",
    ),
    "missed": (
        "Nothing is found there, at any score.",
        "Label more such objects. Small ones need a larger size.",
    ),
}


def largest_losses(losses: dict[str, float]) -> list[str]:
    """A sentence for each of the two that matter most, with advice."""
    if sum(losses.values()) > 99:  # the model finds next to nothing, and its errors say no more than that
        return []
    names = sorted((name for name in losses if losses[name] >= 1), key=lambda name: -losses[name])
    return [f"{losses[name]:.1f} points of AP go to '{name}'. {ERRORS[name][1]}" for name in names[:2]]


def write_report(
    path: PathLike, review: Review | None, learning: Learning | None = None, rule: PixelRule | None = None
) -> None:
    """A run with no validation images has no `review`, and a mere results file no `learning`."""
    parts = [_learning(learning)] if learning else []
    if review:
        dataset = review.dataset
        source = (
            f"Scored on {dataset.source}: {len(dataset.images):,} images, {dataset.usable.sum():,} objects."
        )
        details = [_losses(review), _curves(review), *_classes(review), _worst(review, rule or USUAL_RULE)]
        parts = [note(source), _scores(review), *parts, *details]
    pages.write_page(path, "Training report" if learning else "Evaluation report", *parts)


def _scores(review: Review) -> Element:
    scores, counts = review.scores, review.counts_by_image()
    summary = (
        f"From a score of {review.threshold:g}, {scores['count']:,} objects are found, and "
        f"{scores['true_count']:,} are labelled. {counts['missed'].sum():,} are missed, and "
        f"{counts['wrong'].sum():,} finds are wrong. An image's count is off by "
        f"{abs(counts['found'] - counts['true']).mean():.1f} on average."
    )
    region = "box" if review.detections.masks is None else "mask"
    terms = (
        f"A find is right if its class is, and its {region} has an IoU (overlap over union) of at least 0.5 "
        "with a true object. All scores are in percent."
    )
    if review.is_threshold_chosen:
        terms += (
            " The threshold was chosen on these images, so the first five may be a little worse on others."
        )
    rows = [
        (name, decimal(scores[key], "+" if key == "count_error" else "-"), words(meaning))
        for key, (name, meaning) in SCORES.items()
        if key in scores
    ]
    return section("Scores", finding(summary), pages.table([], rows), note(terms))


def _learning(learning: Learning) -> Element:
    loss = pages.new_chart("step", "training loss")
    loss.plot(
        list(learning.losses),
        list(learning.losses.values()),
        color=BLUE,
        marker="." * (len(learning.losses) < 30),
    )
    loss.set_ylim(bottom=0)
    caption = f"The loss over {learning.steps:,} steps, which took {learning.minutes:.1f} minutes."
    charts = [pages.chart(loss, caption)]
    if len(learning.probes) > 1:
        steps, aps = zip(*learning.probes, strict=True)
        validation = pages.new_chart("step", "validation AP")
        validation.plot(steps, aps, "o-", color=GREEN)
        validation.set(xlim=(0, None), ylim=(0, 1.1 * max(*aps, 1)))
        if learning.chosen_step:
            validation.axvline(learning.chosen_step, color=INK, linestyle="--")
        caption = f"AP on the same {learning.probed_images:,} validation images each time."
        charts.append(pages.chart(validation, caption))
    return section("Learning", finding(learning.advice), pages.row(*charts))


def _losses(review: Review) -> Element:
    losses, rows = review.lost_ap, []
    for name, points in losses.items():
        length = 120 * points / max(*losses.values(), 1)
        bar = element("div", style=f"background: {RED}; height: .8em; width: {length:.0f}px")
        rows.append((name, decimal(points), bar, words(ERRORS[name][0])))
    method = (
        "Each row is the AP that mending that error would gain, after those above it. With the AP, they add "
        "up to 100. All detections count here, whatever their score."
    )
    return section(
        "Where the AP goes", *map(finding, largest_losses(losses)), pages.table([], rows), note(method)
    )


def _curves(review: Review) -> Element:
    (found, right), true = counts_by_threshold(review.candidates), review.true_counts.sum()
    by_score = pages.new_chart("threshold", "percent")
    by_score.plot(THRESHOLDS, 200 * right / (found + true), color=INK, lw=2, label="F1")
    by_score.plot(
        THRESHOLDS[found > 0], 100 * right[found > 0] / found[found > 0], color=BLUE, label="precision"
    )
    by_score.plot(THRESHOLDS, 100 * right / true, color=RED, label="recall")
    by_score.axvline(review.threshold, color=INK, linestyle="--", lw=0.8)
    by_score.set(xlim=(0, 1), ylim=(0, 102))
    by_score.legend(frameon=False)
    by_iou = pages.new_chart("IoU that a match needs", "matching accuracy")
    by_iou.plot(IOUS, list(map(review.matching_accuracy, IOUS)), ".-", color=GREEN)
    by_iou.set(xlim=(0, 1), ylim=(0, 102))
    charts = (
        pages.chart(
            by_score, "A higher threshold gives fewer wrong finds and more misses. The dashed one is used."
        ),
        pages.chart(by_iou, "As StarDist defines it. The later it falls, the closer the outlines are."),
    )
    return section("Threshold and overlap", pages.row(*charts))


def _classes(review: Review) -> list[Element]:
    per_class = review.scores["per_class"]
    keys = ["precision", "recall", "F1", *(["AP_box"] if review.detections.masks is None else ["AP", "AP50"])]
    rows = [
        (name, f"{row['true_count']:,}", f"{row['count']:,}", *(decimal(row[key]) for key in keys))
        for name, row in sorted(per_class.items(), key=lambda item: -item[1]["true_count"])
        if row["true_count"] or row["count"]
    ]
    table = pages.table(["Class", "True objects", "Found", *(SCORES[key][0] for key in keys)], rows)
    return [section("Classes", table), _confusions(review)]


def _confusions(review: Review) -> Element:
    pairs, names = review.confusions(), review.dataset.class_names
    present = np.unique(pairs[pairs >= 0])
    mistaken = pairs[:, pairs[0] != pairs[1]]
    errors = np.bincount(mistaken[mistaken >= 0], minlength=len(names))
    shown = np.sort(present[np.argsort(-errors[present], kind="stable")[:MAX_CONFUSED]])
    labels = [names[index] for index in shown] + ["(others)"] * (len(shown) < len(present)) + ["(nothing)"]
    places = np.full(len(names) + 1, len(shown))
    places[shown], places[-1] = np.arange(len(shown)), len(labels) - 1
    matrix = np.zeros((len(labels), len(labels)), int)
    np.add.at(matrix, tuple(places[pairs]), 1)

    def cell(true: int, found: int) -> Element:
        count, colour = matrix[true, found], GREEN if true == found else RED
        if true == found >= len(shown):  # the others may be confused among themselves
            colour = GREY
        opacity = round(150 * np.sqrt(count / max(matrix[true].sum(), 1)))
        return element("td", f"{count:,}" if count else "", style=f"background: {colour}{opacity:02x}")

    rows = [[name, *(cell(true, found) for found in range(len(labels)))] for true, name in enumerate(labels)]
    meaning = "A row is a true class, and a column the class that was found there, at an IoU of at least 0.5."
    return section(
        "Confusion matrix",
        pages.table(["True \\ found", *labels], rows, "many" * (len(labels) > 6)),
        note(meaning),
    )


def _worst(review: Review, rule: PixelRule) -> Element:
    dataset, counts = review.dataset, review.counts_by_image()
    errors = counts["missed"] + counts["wrong"]
    # By the count alone, the busiest images would always lead, and by the share, those with one object.
    badness = errors / np.sqrt(counts["true"] + counts["found"] + 1)
    worst = [index for index in np.argsort(-badness, kind="stable")[:WORST_IMAGES] if errors[index]]
    if not worst:
        return section("The worst images", note("No image has a mistake."))
    figures, folder = [], ImageFolder(image_root_of(dataset))
    for index in worst:
        image = dataset.images[index]
        with suppress(InputError):
            image.path = image.path or (None if dataset.has_only_masks else folder.find(image.file_name))
        picture, is_whole = mistakes.marked_image(review.objects, index, rule)
        tally = ", ".join(f"{each[index]:,} {name}" for name, each in counts.items())
        remark = "" if is_whole else " Its worst part is shown."
        remark += "" if picture.find("image") is not None else " Its pixels could not be read; try --images."
        figures.append(pages.figure(picture, f"{image.file_name}: {tally}.{remark}"))
    hint = note("Labels are dashed and finds are solid. Point at one for its class and score.")
    return section("The worst images", pages.key(mistakes.KEY), hint, pages.row(*figures))
