#!/usr/bin/env python
"""Time the contour-grouping classifier, one image at a time. Pin it to one core: `taskset -c 0 ...`."""

import argparse
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import cv2

from eigencontour_d2.errors import exit_status
from eigencontour_d2.grouping import GroupingClassifier
from eigencontour_d2.io.class_folders import read_class_folders
from eigencontour_d2.io.images import read_image

SAMPLE = 200


def milliseconds_each(function: Callable[[Any], Any], items: Sequence[Any]) -> float:
    function(items[0])
    start = time.perf_counter()
    for item in items:
        function(item)
    return 1000 * (time.perf_counter() - start) / len(items)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="one subfolder of images a class")
    folder = parser.parse_args().folder
    paths = read_class_folders(folder).paths
    images = [read_image(path) for path in paths[:: max(1, len(paths) // SAMPLE)]]
    large = [cv2.resize(image, (4000, 3000)) for image in images[:10]]
    print("| preset | shots | describe | describe, 12 megapixels | match | explain |\n" + "| --- " * 6 + "|")
    for preset in ("default", "paper"):
        for shots in (2, 5):
            classifier = GroupingClassifier.from_folder(folder, shots, preset)
            times = [
                milliseconds_each(classifier.describe, images),
                milliseconds_each(classifier.describe, large),
                milliseconds_each(classifier.classify, [classifier.describe(image) for image in images]),
                milliseconds_each(classifier.explain, images[:20]),
            ]
            print(f"| `{preset}` | {shots} |", *(f"{each:.1f} ms |" for each in times))


if __name__ == "__main__":
    sys.exit(exit_status(main))
