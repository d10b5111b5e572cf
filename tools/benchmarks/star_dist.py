"""StarDist as a peer, from random weights and on grey images, with the network of its 2D example."""

import random
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import Any

import cv2
import numpy as np

from benchmarks import with_image_paths
from eigencontour_d2 import evaluate
from eigencontour_d2.files import write_json
from eigencontour_d2.io.dataset import CocoDataset
from eigencontour_d2.shapes.label_images import label_masks, paint_labels

NAME = "stardist"
HELD_OUT_SHARE = 0.1  # for its threshold search, as in our runs
# With its own 256 px and 0.0003, it takes 200 steps in 5 minutes, and finds next to nothing.
SCHEDULE = {"train_patch_size": (96, 96), "train_learning_rate": 0.001}
STEPS = 100_000  # the clock ends the one epoch long before


def _normalised(path: Path) -> np.ndarray:
    from csbdeep.utils import normalize

    return normalize(cv2.imread(str(path), cv2.IMREAD_GRAYSCALE), 1, 99.8)


def _label_image(dataset: CocoDataset, index: int) -> np.ndarray:
    image = dataset.images[index]
    shapes = dataset.outlines[np.flatnonzero(dataset.usable & (dataset.image_index == index))]
    labels = np.zeros((image.height, image.width), np.int32)
    paint_labels(shapes, np.arange(1, len(shapes) + 1), (0, 0, image.width, image.height), labels)
    return labels


def _augmented(image: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    turns, step = random.randrange(4), random.choice([-1, 1])
    image, labels = (np.rot90(each, turns)[::step] for each in (image, labels))
    noise = np.random.normal(random.uniform(-0.2, 0.2), random.uniform(0, 0.02), image.shape)
    return image * random.uniform(0.6, 2) + noise, labels


def _clock(model: Any, minutes: float) -> Any:
    """A callback that stops training. As in our runs, the time starts after the first step."""
    from keras.callbacks import LambdaCallback

    times = []

    def check(batch: int, logs: Any) -> None:
        times.append(perf_counter())
        model.keras_model.stop_training = times[-1] - times[0] > 60 * minutes

    return LambdaCallback(on_train_batch_end=check)


def _results(model: Any, scored: Path) -> list[dict[str, Any]]:
    dataset, paths = with_image_paths(scored)
    results = []
    for image, path in zip(dataset.images, paths, strict=True):
        labels, details = model.predict_instances(_normalised(path))
        masks = label_masks(labels.T)
        ids = {"image_id": image.id, "category_id": dataset.categories[0].id}
        for score, rle in zip(details["prob"][masks.ids - 1].tolist(), masks.rles, strict=True):
            results.append({**ids, "score": score, "segmentation": rle})
    return results


def train(labels: Path, scored: Path, run: Path, minutes: float, seed: int) -> dict[str, Any]:
    """It leaves the model in `run`, and gives the scores on `scored`, at thresholds that it chose."""
    from keras.utils import set_random_seed
    from stardist.models import Config2D, StarDist2D

    set_random_seed(seed)
    dataset, paths = with_image_paths(labels)
    order = np.random.default_rng(0).permutation(len(paths))
    images = [_normalised(paths[index]) for index in order]
    truth = [_label_image(dataset, index) for index in order]
    count = round(HELD_OUT_SHARE * len(order))
    held_out = (images[:count], truth[:count])
    config = Config2D(n_rays=32, grid=(2, 2), train_tensorboard=False, **SCHEDULE)
    model = StarDist2D(config, run.name, run.parent)
    model.prepare_for_training()
    model.callbacks.append(_clock(model, minutes))
    model.train(
        images[count:], truth[count:], held_out, augmenter=_augmented, epochs=1, steps_per_epoch=STEPS
    )
    model.optimize_thresholds(*held_out)
    write_json(run / "results.json", _results(model, scored))
    return evaluate(scored, run / "results.json", threshold=0)


def label_job(run: Path) -> Callable[[Path], np.ndarray]:
    """From a file to a label image."""
    from stardist.models import StarDist2D

    model = StarDist2D(None, run.name, run.parent)
    return lambda path: model.predict_instances(_normalised(path))[0]
