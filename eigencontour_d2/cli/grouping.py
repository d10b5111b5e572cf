"""Classify images by their contours, from a few examples of each class, and show why."""

import argparse
import json
import logging
from pathlib import Path

from eigencontour_d2.cli.options import Commands, add_command, positive_int
from eigencontour_d2.errors import InputError
from eigencontour_d2.files import safe_name

logger = logging.getLogger(__name__)

CLASSES_PRINTED = 5
CLASSES_DRAWN = 40
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".pdf", ".svg")


def add_commands(commands: Commands) -> None:
    parser = commands.add_parser("grouping", help=__doc__, description=__doc__)
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    learning = add_command(actions, learn, output="model.npz")
    classifying = add_command(actions, classify, has_json=True)
    evaluating = add_command(actions, evaluate, has_json=True)
    showing, drawing = add_command(actions, show), add_command(actions, pairs)

    for add in (learning, evaluating):
        add("folder", metavar="FOLDER", help="one subfolder of images a class")
        add("--preset", choices=("default", "paper"), default="default")
        add("--seed", type=int, default=0, help="for drawing the shots (default: 0)")
    learning("--shots", type=positive_int, metavar="N", help="images a class (default: all)")

    evaluating("--shots", type=positive_int, default=2, metavar="N", help="default: 2")
    evaluating("--folds", type=positive_int, default=5, metavar="N", help="default: 5")
    evaluating("--ablate", action="store_true", help="each descriptor and scale alone and left out")
    evaluating("--square", action="store_true", help="stretch every image to a square first")
    evaluating("-o", "--output", metavar="DIR", help="write the report, a table and figures here")

    for add in (classifying, drawing):
        add("model", metavar="MODEL", help="a file from `grouping learn`")
    classifying("inputs", nargs="+", metavar="INPUT", help="images, or folders of them")
    classifying("--explain", metavar="DIR", help="draw what decided each prediction")
    classifying("--top", type=positive_int, metavar="N", help="default: 5 classes; all with --json")

    showing("image", metavar="IMAGE")
    drawing("--classes", nargs="+", metavar="NAME", help=f"default: the first {CLASSES_DRAWN}")
    for add in (showing, drawing):
        add("-o", "--output", type=_picture_path, required=True, metavar="out.png")


def _picture_path(text: str) -> str:
    if Path(text).suffix.lower() not in PICTURE_SUFFIXES:
        raise argparse.ArgumentTypeError(f"{text!r} does not end in one of {' '.join(PICTURE_SUFFIXES)}")
    return text


def learn(args: argparse.Namespace) -> None:
    """Learn a classifier from one subfolder a class."""
    from eigencontour_d2.grouping import GroupingClassifier

    classifier = GroupingClassifier.from_folder(args.folder, args.shots, args.preset, args.seed)
    classifier.save(args.output)
    counts = len(classifier.class_names), len(classifier.fingerprints)
    logger.info("learned %d classes from %d images into %s", *counts, args.output)


def classify(args: argparse.Namespace) -> None:
    """Rank the classes for each image."""
    from eigencontour_d2.grouping import GroupingClassifier
    from eigencontour_d2.io.finding import find_images
    from eigencontour_d2.io.images import read_image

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
            explanations = report.setdefault("explanations", {})
            explanations[str(path)] = {"picture": str(picture), **explanation.to_json()}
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
