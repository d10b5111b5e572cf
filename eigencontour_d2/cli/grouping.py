"""Classify images by their contours, from a few examples of each class, and show why."""

import argparse
import json
import logging
from pathlib import Path

from eigencontour_d2.cli.options import add_json_option, positive_int
from eigencontour_d2.errors import InputError

logger = logging.getLogger(__name__)

CLASSES_PRINTED = 5
CLASSES_DRAWN = 40
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".pdf", ".svg")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    commands = []
    for action in (learn, classify, evaluate, show, pairs):
        commands.append(actions.add_parser(action.__name__, help=action.__doc__, description=action.__doc__))
        commands[-1].set_defaults(action=action)
    learning, classifying, evaluating, showing, drawing = commands

    for command in (learning, evaluating):
        command.add_argument("folder", metavar="FOLDER", help="one subfolder of images a class")
        command.add_argument("--preset", choices=("default", "paper"), default="default")
        command.add_argument("--seed", type=int, default=0, help="for drawing the shots (default: 0)")
    learning.add_argument("-o", "--output", required=True, metavar="model.npz")
    learning.add_argument("--shots", type=positive_int, metavar="N", help="images a class (default: all)")

    evaluating.add_argument("--shots", type=positive_int, default=2, metavar="N", help="default: 2")
    evaluating.add_argument("--folds", type=positive_int, default=5, metavar="N", help="default: 5")
    evaluating.add_argument(
        "--ablate", action="store_true", help="each descriptor and scale alone and left out"
    )
    evaluating.add_argument("--square", action="store_true", help="stretch every image to a square first")
    evaluating.add_argument(
        "-o", "--output", metavar="DIR", help="write the report, a table and figures here"
    )

    for command in (classifying, drawing):
        command.add_argument("model", metavar="MODEL", help="a file from `grouping learn`")
    classifying.add_argument("inputs", nargs="+", metavar="INPUT", help="images, or folders of them")
    classifying.add_argument("--explain", metavar="DIR", help="draw what decided each prediction")
    classifying.add_argument(
        "--top", type=positive_int, metavar="N", help="default: 5 classes; all with --json"
    )
    for command in (classifying, evaluating):
        add_json_option(command)

    showing.add_argument("image", metavar="IMAGE")
    drawing.add_argument("--classes", nargs="+", metavar="NAME", help=f"default: the first {CLASSES_DRAWN}")
    for command in (showing, drawing):
        command.add_argument("-o", "--output", type=_picture_path, required=True, metavar="out.png")


def _picture_path(text: str) -> str:
    if Path(text).suffix.lower() not in PICTURE_SUFFIXES:
        raise argparse.ArgumentTypeError(f"{text!r} does not end in one of {' '.join(PICTURE_SUFFIXES)}")
    return text


def run(args: argparse.Namespace) -> None:
    args.action(args)


def learn(args: argparse.Namespace) -> None:
    """Learn a classifier from one subfolder a class."""
    from eigencontour_d2.grouping import GroupingClassifier

    classifier = GroupingClassifier.from_folder(args.folder, args.shots, args.preset, args.seed)
    classifier.save(args.output)
    counts = len(classifier.class_names), len(classifier.fingerprints)
    logger.info("learned %d classes from %d images into %s", *counts, args.output)


def classify(args: argparse.Namespace) -> None:
    """Rank the classes for each image."""
    from eigencontour_d2.files import safe_name
    from eigencontour_d2.grouping import GroupingClassifier
    from eigencontour_d2.io.images import find_images, read_image

    classifier, paths = GroupingClassifier.load(args.model), find_images(args.inputs)
    if not paths:
        raise InputError(f"there are no images in {', '.join(args.inputs)}")
    top = args.top or (None if args.json else CLASSES_PRINTED)
    report: dict[str, dict] = {"predictions": {}, "scores": {}}
    for number, (path, (names, scores)) in enumerate(zip(paths, classifier.classify_all(paths), strict=True)):
        report["predictions"][str(path)], report["scores"][str(path)] = names[:top], scores[:top]
        if not args.json:
            print(f"{path}:", ", ".join(f"{n} ({s:.2f})" for n, s in zip(names[:top], scores, strict=False)))
        if args.explain:
            from eigencontour_d2.viz.grouping_images import explanation_figure
            from eigencontour_d2.viz.sheets import save_figure

            image = read_image(path)
            explanation = classifier.explain(image, names[0])
            # Numbered, because images in different folders often share a name.
            picture = Path(args.explain) / f"{number:04}_{safe_name(path.stem)}.png"
            save_figure(explanation_figure(image, explanation), picture)
            report.setdefault("explanations", {})[str(path)] = {
                "picture": str(picture)
            } | explanation.to_json()
    if args.json:
        print(json.dumps(report))


def evaluate(args: argparse.Namespace) -> None:
    """Learn from a few random images a class and test on the others, over several folds."""
    from eigencontour_d2 import grouping

    options = {"ablate": args.ablate, "square": args.square, "seed": args.seed}
    evaluation = grouping.evaluate(args.folder, args.shots, args.folds, args.preset, **options)
    report = evaluation.to_json()
    if args.json:
        print(json.dumps(report))
    else:
        print("{classes} classes, {shots} shots, {test_images} test images, {folds} folds".format(**report))
        print("accuracy  {accuracy:.1f}% (sd {accuracy_sd:.1f})".format(**report))
        print("mean rank {mean_rank:.1f} (sd {mean_rank_sd:.1f})".format(**report))
        for study, parts in report.get("ablation", {}).items():
            print(f"{study.replace('_', ' ')}:", ", ".join(f"{part}: {n:.1f}%" for part, n in parts.items()))
    if args.output:
        from eigencontour_d2.viz.grouping_report import write_report

        write_report(evaluation, args.output)


def show(args: argparse.Namespace) -> None:
    """Draw the segments, pairs, areas and clusters of one image."""
    from eigencontour_d2.grouping import decompose
    from eigencontour_d2.io.images import read_image
    from eigencontour_d2.viz.grouping_images import decomposition_figure
    from eigencontour_d2.viz.sheets import save_figure

    image = read_image(args.image)
    if Path(args.output).resolve() == Path(args.image).resolve():
        raise InputError(f"{args.output} is the image itself; name another file to write")
    save_figure(decomposition_figure(image, decompose(image)), args.output)


def pairs(args: argparse.Namespace) -> None:
    """Draw the contour pairs that a classifier holds for each class, by weight."""
    from eigencontour_d2.grouping import GroupingClassifier
    from eigencontour_d2.viz.grouping_images import class_pairs_figure
    from eigencontour_d2.viz.sheets import save_figure

    classifier = GroupingClassifier.load(args.model)
    names = args.classes or classifier.class_names[:CLASSES_DRAWN]
    save_figure(class_pairs_figure({name: classifier.class_pairs(name) for name in names}), args.output)
