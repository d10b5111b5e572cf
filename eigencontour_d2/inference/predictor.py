"""What predicting does on every engine."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, islice
from typing import Any, NamedTuple

import numpy as np

from eigencontour_d2.inference.predictions import Predictions
from eigencontour_d2.inference.preprocessing import network_input
from eigencontour_d2.io.images import ImageLike, as_rgb
from eigencontour_d2.manifest import Manifest

BATCH_PIXELS = 1_000_000  # images of one size share a batch up to this much
MAX_BATCH = 4


class View(NamedTuple):
    """An image as a network takes it."""

    pixels: np.ndarray
    size: tuple[int, int]  # the original's height and width
    path: str | None


class Predictor:
    """A trained model, from `load_predictor` or `train`. Call it with an image to get `Predictions`.

    An image is a path, a PIL image, or a grey, RGB or RGBA array of any depth.

    Args:
        manifest: the model's classes, shape code, layers, preprocessing and threshold.
        min_score: detections under it are left out.

    >>> predictor = load_predictor("run")
    >>> predictor.class_names[:2]
    ['ellipse', 'triangle']
    >>> [found.width for found in predictor.predict_stream(["photo.jpg", read_image("photo.jpg")[:, :50, 0]])]
    [64, 50]
    """

    scores: dict[str, Any] | None = None  # a run's validation scores, as `evaluate` gives them

    def __init__(self, manifest: Manifest, min_score: float) -> None:
        self.manifest, self.min_score = manifest, min_score
        self.class_names = manifest.class_names

    def __call__(self, image: ImageLike) -> Predictions:
        return self.predict_batch([image])[0]

    def predict_batch(self, images: Sequence[ImageLike]) -> list[Predictions]:
        return self._predict(list(map(self._view, images)))

    def predict_stream(self, images: Iterable[ImageLike]) -> Iterator[Predictions]:
        """For many images, in the way that gets through them soonest. It reads only a few ahead."""
        for (height, width), alike in groupby(map(self._view, images), key=lambda view: view.size):
            count = np.clip(BATCH_PIXELS // (height * width), 1, MAX_BATCH)
            while batch := list(islice(alike, count)):
                yield from self._predict(batch)

    def _view(self, image: ImageLike) -> View:
        pixels = as_rgb(image)
        path = os.path.realpath(image) if isinstance(image, str | os.PathLike) else None
        return View(network_input(pixels, self.manifest.sizes), pixels.shape[:2], path)

    def _predict(self, views: Sequence[View]) -> list[Predictions]:
        """Run the engine, and pass each result through `_finished`."""
        raise NotImplementedError

    def _finished(self, found: Predictions, view: View) -> Predictions:
        is_listed = found.scores >= self.min_score
        found = found if is_listed.all() else found[is_listed]
        # Not the original pixels, or a list of results would hold every image in memory.
        image = view.path or view.pixels
        return replace(found, class_names=self.class_names, threshold=self.manifest.threshold, image=image)
