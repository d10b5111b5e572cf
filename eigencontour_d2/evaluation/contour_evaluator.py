"""Box and mask AP, AP_F and Boundary AP for any detectron2 instance model."""

import logging
import math
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.evaluation import DatasetEvaluator
from detectron2.utils import comm

from eigencontour_d2.data.catalog import get_dataset
from eigencontour_d2.errors import InputError
from eigencontour_d2.files import PathLike, replacing, safe_name, write_json
from eigencontour_d2.inference.predictions import Predictions
from eigencontour_d2.io.fields import Id
from eigencontour_d2.io.formats.results import detections_from
from eigencontour_d2.io.images import write_image
from eigencontour_d2.io.own_files import RESULTS, SCORES
from eigencontour_d2.metrics.average_precision import BOX_METRICS, MASK_METRICS
from eigencontour_d2.metrics.report import score_table
from eigencontour_d2.metrics.review import Review
from eigencontour_d2.modeling.instances import to_predictions

logger = logging.getLogger(__name__)
OVERLAYS = 12
BY_CLASS = ("AP", "AP_F", "AP_boundary")


class ContourEvaluator(DatasetEvaluator):
    """Gives `{"bbox": {...}, "segm": {...}}` as `COCOEvaluator` does, with `AP_F` and `AP_boundary` added.

    A class's own scores have keys such as `AP_F-person`.

    Args:
        dataset_name: any registered instance data set.
        output_dir: gets `results.json`, `scores.json` and pictures of a few images.
        class_names: the model's, if their order may differ from the data set's.
        max_dets: the detections that count, for each image and class. By default COCO's 100, or enough
            for the busiest image.

    >>> from detectron2.data import DatasetCatalog
    >>> from detectron2.engine import DefaultPredictor
    >>> predictor = DefaultPredictor(get_config("demo", ["MODEL.WEIGHTS", "run/model_final.pth"]))
    >>> register_coco("scored", "val.json")
    >>> evaluator = ContourEvaluator("scored")
    >>> for record in DatasetCatalog.get("scored"):
    ...     evaluator.process([record], [predictor(read_image(record["file_name"])[:, :, ::-1])])
    >>> evaluator.evaluate()["segm"]["AP_F"] > 25
    True
    """

    def __init__(
        self,
        dataset_name: str,
        output_dir: PathLike | None = None,
        *,
        class_names: Sequence[str] | None = None,
        max_dets: int | None = None,
    ) -> None:
        dataset = self.dataset = get_dataset(dataset_name)
        self.class_names = class_names or dataset.class_names
        own_ids = [category.id for category in dataset.categories]
        self.category_ids = dataset.category_ids_of(class_names) if class_names else own_ids
        self.output_dir = Path(output_dir) if output_dir else None
        self.max_dets = max_dets
        self.threshold: float | None = None  # of objects; by default the best one for these images
        with_objects = np.unique(dataset.image_index)
        drawn = with_objects[:: max(len(with_objects) // OVERLAYS, 1)][:OVERLAYS]
        self.overlay_numbers = {dataset.images[index].id: number for number, index in enumerate(drawn, 1)}
        self.reset()

    def reset(self) -> None:
        self.results: list[dict[str, Any]] = []
        self.drawn: list[tuple[str, Predictions]] = []
        self.review: Review | None = None  # on the main process, once the images are scored

    def process(self, inputs: list[dict[str, Any]], outputs: list[dict[str, Any]]) -> None:
        for record, output in zip(inputs, outputs, strict=True):
            found = replace(to_predictions(output["instances"]), image=record["file_name"])
            self.add(record.get("image_id", record["file_name"]), found)

    def add(self, image_id: Id, found: Predictions) -> None:
        """`found.image` is the image's file."""
        if len(found) and found.classes.max() >= len(self.class_names):
            raise InputError(f"the model predicts more classes than {self.dataset.source} lists")
        found = found[np.array([self.category_ids[index] is not None for index in found.classes], bool)]
        self.results += found.to_coco(image_id, self.category_ids)
        if self.output_dir and image_id in self.overlay_numbers:
            name = f"{self.overlay_numbers[image_id]:02}-{safe_name(Path(str(found.image)).stem)}.jpg"
            self.drawn.append((name, found))

    def evaluate(self) -> dict[str, dict[str, float]]:
        results, drawn = (list(chain(*comm.gather(own))) for own in (self.results, self.drawn))
        if not comm.is_main_process():
            return {}
        self.review = Review(
            self.dataset, detections_from(results, self.dataset), self.threshold, self.max_dets
        )
        scores, threshold = self.review.scores, self.review.threshold
        logger.info("Scores on %s:\n%s", self.dataset.source, score_table(scores))
        if self.output_dir:
            write_json(self.output_dir / RESULTS, results)
            write_json(self.output_dir / SCORES, scores, indent=1)
            for name, found in drawn:
                picture = replace(found, class_names=self.class_names, threshold=threshold).plot()
                with replacing(self.output_dir / "overlays" / name) as scratch:
                    write_image(scratch, np.asarray(picture))
        return _by_task(scores)


def own_evaluator(evaluator: DatasetEvaluator) -> ContourEvaluator | None:
    """It may be one of several, as for a model with keypoints."""
    members = getattr(evaluator, "_evaluators", [evaluator])
    return next((each for each in members if isinstance(each, ContourEvaluator)), None)


def first_review(evaluators: Sequence[DatasetEvaluator]) -> Review | None:
    """Of the first validation set. Only the main process has one."""
    first = own_evaluator(evaluators[0]) if evaluators else None
    review = first.review if first else None
    return review if review and review.dataset.usable.any() else None


def _by_task(scores: dict[str, Any]) -> dict[str, dict[str, float]]:
    """`evaluate`'s scores in the form that detectron2's hooks and writers take."""
    tasks: dict[str, dict[str, float]] = {}
    for key in (key for key in scores if key in MASK_METRICS | BOX_METRICS):
        metric = key.removesuffix("_box")
        values = {metric: scores[key]}
        if metric in BY_CLASS:
            values |= {f"{metric}-{name}": row[key] for name, row in scores["per_class"].items()}
        task = tasks.setdefault("segm" if metric == key else "bbox", {})
        task |= {name: math.nan if value is None else value for name, value in values.items()}
    return OrderedDict(tasks)
