"""The contour-grouping classifier, one image at a time."""

from argparse import Namespace
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import cv2

from benchmarks import best_times
from eigencontour_d2.grouping import GroupingClassifier
from eigencontour_d2.io.class_folders import read_class_folders
from eigencontour_d2.io.images import read_image

SAMPLE = 200


def _milliseconds_each(function: Callable[[Any], Any], items: Sequence[Any]) -> float:
    (seconds,) = best_times(lambda: list(map(function, items)), rounds=2)
    return 1000 * seconds / len(items)


def run_grouping(args: Namespace) -> None:
    folder = args.data / "caltech101"
    paths = read_class_folders(folder).paths
    images = [read_image(path) for path in paths[:: max(1, len(paths) // SAMPLE)]]
    large = [cv2.resize(image, (4000, 3000)) for image in images[:10]]
    for preset, shots in product(("default", "paper"), (2, 5)):
        classifier = GroupingClassifier.from_folder(folder, shots, preset)
        times = {
            "describe": _milliseconds_each(classifier.describe, images),
            "describe 12 megapixels": _milliseconds_each(classifier.describe, large),
            "match": _milliseconds_each(classifier.classify, list(map(classifier.describe, images))),
            "explain": _milliseconds_each(classifier.explain, images[:20]),
        }
        listed = ", ".join(f"{name} {each:.1f} ms" for name, each in times.items())
        print(f"{preset}, {shots} shots: {listed}", flush=True)
