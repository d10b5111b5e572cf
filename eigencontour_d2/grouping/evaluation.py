"""The paper's evaluation: accuracy and mean rank over seeded folds, and what each part contributes."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from eigencontour_d2.errors import InputError
from eigencontour_d2.files import PathLike
from eigencontour_d2.grouping.classifier import PRESETS, Model, check_training, map_images
from eigencontour_d2.grouping.description import Channel, Description, describe
from eigencontour_d2.grouping.framing import grey_image, working_image
from eigencontour_d2.io.class_folders import draw_shots, read_class_folders
from eigencontour_d2.parallel import across_cores

logger = logging.getLogger(__name__)

SIMILAR_CLASSES = 7


def true_class_ranks(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Where each image's own class comes, from 1. Ties go to the earlier class, as in a prediction."""
    return (np.argsort(-scores, axis=-1, kind="stable") == labels[:, None]).argmax(axis=-1) + 1


def class_means(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The mean over the last axis for each class that occurs, so that large classes count no more."""
    return np.stack([values[..., labels == label].mean(axis=-1) for label in np.unique(labels)], axis=-1)


@dataclass(frozen=True)
class Evaluation:
    """The first axis of every array is the fold. Accuracies are in percent."""

    settings: dict[str, Any]
    class_names: list[str]  # of the classes that had images left to test
    accuracies: np.ndarray  # by class
    ranks: np.ndarray  # by class
    weights: dict[Channel, np.ndarray]  # the mean weight of the stored descriptors
    ablations: dict[str, dict[str, np.ndarray]]  # "descriptor_alone", ... -> descriptor or sigma -> accuracy
    similar: dict[str, list[str]]  # the other classes that a class's images rank highest
    examples: dict[str, Path]  # an image of every class

    @property
    def accuracy(self) -> float:
        return float(self.accuracies.mean())

    @property
    def mean_rank(self) -> float:
        return float(self.ranks.mean())

    def to_json(self) -> dict[str, Any]:
        by_class = zip(self.class_names, self.accuracies.mean(axis=0), self.ranks.mean(axis=0), strict=True)
        report = {
            "accuracy": self.accuracy,
            "accuracy_sd": self.accuracies.mean(axis=1).std(),
            "mean_rank": self.mean_rank,
            "mean_rank_sd": self.ranks.mean(axis=1).std(),
            **self.settings,
            "per_class": {
                name: {"accuracy": accuracy, "mean_rank": rank, "similar": self.similar[name]}
                for name, accuracy, rank in by_class
            },
            "mean_weights": {str(channel): weights.mean() for channel, weights in self.weights.items()},
        }
        if self.ablations:
            report["ablation"] = {
                study: {part: accuracies.mean() for part, accuracies in parts.items()}
                for study, parts in self.ablations.items()
            }
        return report


def evaluate(
    folder: PathLike,
    shots: int = 2,
    folds: int = 5,
    preset: str = "default",
    *,
    ablate: bool = False,
    square: bool = False,
    seed: int = 0,
) -> Evaluation:
    """In each fold, learn from `shots` random images of each class and test on all the others.

    `ablate` also scores each descriptor and each scale alone and knocked out. `square` stretches every
    image to a square first, so that its proportions cannot give its class away.
    """
    if folds < 1:
        raise InputError(f"folds must be 1 or more; got {folds}")
    names, paths, labels = read_class_folders(folder)
    draws = [draw_shots(labels, shots, seed, fold) for fold in range(folds)]
    check_training(preset, len(names), int(draws[0].sum()), folder)
    test_labels = labels[~draws[0]]  # the same in every fold
    tested = np.unique(test_labels)
    if not len(tested):
        raise InputError(f"no class in {folder} has more than {shots} images, so none is left to test")
    if untested := [name for label, name in enumerate(names) if label not in tested]:
        logger.warning("learned but not scored, having no image left to test: %s", ", ".join(untested))

    def describe_image(image: np.ndarray) -> Description:
        stretched = working_image(grey_image(image), square=True) if square else image
        return describe(stretched, PRESETS[preset].trims_margins)

    descriptions, channels = map_images(describe_image, paths), PRESETS[preset].channels
    selections = _selections(channels) if ablate else {}
    ranks, weights, confusions = [], [], np.zeros((len(tested), len(names)))
    for drawn in tqdm(draws, "folds", leave=False, disable=None, delay=1):
        training, testing = ([descriptions[i] for i in np.flatnonzero(mask)] for mask in (drawn, ~drawn))
        model = PRESETS[preset].learn(training, labels[drawn])
        scores = _score_variants(model, training, testing, list(selections.values()))
        ranks.append(true_class_ranks(scores, test_labels))
        weights.append([w.mean(dtype=float) if len(w) else 0.0 for _, w in map(model.weights, channels)])
        confusions += class_means(np.argsort(np.argsort(-scores[0])).T, test_labels).T

    accuracies = class_means(100.0 * (np.array(ranks) == 1), test_labels)
    ablations: dict[str, dict[str, np.ndarray]] = {}
    for variant, (study, part) in enumerate(selections, start=1):
        ablations.setdefault(study, {})[part] = accuracies[:, variant].mean(axis=1)
    return Evaluation(
        {"preset": preset, "shots": shots, "folds": folds, "seed": seed, "square": square}
        | {"classes": len(names), "test_images": len(test_labels)},
        [names[label] for label in tested],
        accuracies[:, 0],
        class_means(np.array(ranks)[:, 0], test_labels),
        dict(zip(channels, np.transpose(weights), strict=True)),
        ablations,
        {
            names[label]: [names[other] for other in np.argsort(row) if other != label][:SIMILAR_CLASSES]
            for label, row in zip(tested, confusions, strict=True)
        },
        {names[labels[i]]: paths[i] for i in np.flatnonzero(draws[0])},
    )


def _selections(channels: Sequence[Channel]) -> dict[tuple[str, str], np.ndarray]:
    """For each study and each part studied, a mask of the channels that stay."""
    selections = {}
    for aspect, values in zip(("descriptor", "scale"), zip(*channels, strict=True), strict=True):
        for value in dict.fromkeys(values):
            selections[f"{aspect}_alone", str(value)] = np.array(values) == value
            selections[f"{aspect}_knocked_out", str(value)] = np.array(values) != value
    return selections


def _score_variants(
    model: Model, training: list[Description], testing: list[Description], selections: list[np.ndarray]
) -> np.ndarray:
    """(The whole model, then each selection) x images x classes. An image is matched once for them all."""
    variants = [model]
    if selections:
        training_matches = np.array(list(across_cores(model.match, training)))
        variants += [model.restricted(enabled, training_matches) for enabled in selections]

    def score(description: Description) -> list[np.ndarray]:
        matches = model.match(description)
        return [variant.score(matches) for variant in variants]

    return np.array(list(across_cores(score, testing))).swapaxes(0, 1)
