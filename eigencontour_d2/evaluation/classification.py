"""Accuracy and mean rank of a whole-image classifier."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import numpy as np
from detectron2.evaluation import DatasetEvaluator
from detectron2.utils import comm

from eigencontour_d2.data.class_folders import labelled_images
from eigencontour_d2.errors import InputError
from eigencontour_d2.grouping.evaluation import class_means, true_class_ranks
from eigencontour_d2.io.dataset import Category, ids_by_name


class ClassificationEvaluator(DatasetEvaluator):
    """Scores outputs that hold `scores`, one for each of `model_classes`. Classes are matched by name.

    Accuracy and rank are means over classes. An output with `is_training_image` set is not scored.
    """

    def __init__(self, dataset_name: str, model_classes: Sequence[str]) -> None:
        _, class_names = labelled_images(dataset_name)
        learned = [Category(index, name) for index, name in enumerate(model_classes)]
        self._labels = ids_by_name(learned, class_names)
        if unknown := [name for name, label in zip(class_names, self._labels, strict=True) if label is None]:
            names = ", ".join(unknown)
            raise InputError(f"{dataset_name} has classes that the classifier has not learned: {names}")
        self._dataset_name, self._model_classes = dataset_name, model_classes
        self.reset()

    def reset(self) -> None:
        self._rows: list[tuple[Any, int]] = []

    def process(self, inputs: list[dict[str, Any]], outputs: list[dict[str, Any]]) -> None:
        for record, output in zip(inputs, outputs, strict=True):
            if not output.get("is_training_image"):
                label = self._labels[record["category_id"]]
                (rank,) = true_class_ranks(output["scores"].cpu().numpy(), np.array([label]))
                self._rows.append((label, rank))

    def evaluate(self) -> dict[str, dict[str, float]]:
        rows = [row for part in comm.gather(self._rows) for row in part]
        if not comm.is_main_process():
            return {}
        if not rows:
            raise InputError(f"{self._dataset_name} has no image to score that was not learned from")
        labels, ranks = np.transpose(rows)
        accuracies = class_means(100.0 * (ranks == 1), labels)
        mean_rank = class_means(ranks, labels).mean()
        scores = {"accuracy": accuracies.mean(), "mean_rank": mean_rank, "images": len(rows)}
        for label, accuracy in zip(np.unique(labels), accuracies, strict=True):
            scores[f"accuracy-{self._model_classes[label]}"] = accuracy
        return OrderedDict(classification={key: float(value) for key, value in scores.items()})
