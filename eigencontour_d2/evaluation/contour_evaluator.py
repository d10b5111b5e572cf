"""Box and mask AP, AP_F and Boundary AP for any detectron2 instance model."""

import logging
import math
from collections import OrderedDict
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from detectron2.evaluation import DatasetEvaluator
from detectron2.utils import comm

from eigencontour_d2.data.catalog import get_dataset
from eigencontour_d2.errors import InputError
from eigencontour_d2.files import PathLike, safe_name, write_json
from eigencontour_d2.io.formats.results import detections_from
from eigencontour_d2.io.images import read_image, write_image
from eigencontour_d2.metrics.average_precision import score_detections
from eigencontour_d2.metrics.report import score_table
from eigencontour_d2.modeling.instances import to_predictions
from eigencontour_d2.viz.overlays import draw_overlay

logger = logging.getLogger(__name__)
BY_CLASS = ("AP", "AP_F", "AP_boundary")


class ContourEvaluator(DatasetEvaluator):
    """Gives `{"bbox": {...}, "segm": {...}}` as `COCOEvaluator` does, with `AP_F` and `AP_boundary` added.

    A class's own scores have keys such as `AP_F-person`.
    """

    def __init__(
        self,
        dataset_name: str,
        output_dir: PathLike | None = None,
        *,
        class_names: Sequence[str] | None = None,
        max_dets: int = 100,
        overlays: int = 12,
    ) -> None:
        """`output_dir` gets `results.json`, `scores.json` and pictures of `overlays` images.

        `class_names` are the model's, if their order may differ from the data set's.
        """
        self.dataset = get_dataset(dataset_name)
        self.class_names = class_names or self.dataset.class_names
        self.category_ids = (
            self.dataset.category_ids_of(self.class_names)
            if class_names
            else [id_ for id_, _ in self.dataset.categories]
        )
        self.output_dir = Path(output_dir) if output_dir else None
        self.max_dets = max_dets
        with_objects = [
            self.dataset.images[index].id for index in sorted(set(self.dataset.image_index.tolist()))
        ]
        shown = with_objects[:: max(len(with_objects) // max(overlays, 1), 1)][:overlays]
        self.overlay_numbers = {image_id: number for number, image_id in enumerate(shown, start=1)}
        self.reset()

    def reset(self) -> None:
        self.results: list[dict[str, Any]] = []

    def process(self, inputs: list[dict[str, Any]], outputs: list[dict[str, Any]]) -> None:
        for record, output in zip(inputs, outputs, strict=True):
            found, image_id = to_predictions(output["instances"]), record.get("image_id", record["file_name"])
            if len(found) and found.classes.max() >= len(self.class_names):
                raise InputError(f"the model predicts more classes than {self.dataset.source} lists")
            self.results += found.to_coco(image_id, self.category_ids)
            if self.output_dir and image_id in self.overlay_numbers:
                name = f"{self.overlay_numbers[image_id]:02}-{safe_name(Path(record['file_name']).stem)}.jpg"
                picture = draw_overlay(read_image(record["file_name"]), found, self.class_names)
                write_image(self.output_dir / "overlays" / name, picture)

    def evaluate(self) -> dict[str, dict[str, float]]:
        results = list(chain.from_iterable(comm.gather(self.results)))
        if not comm.is_main_process():
            return {}
        scores = score_detections(self.dataset, detections_from(results, self.dataset), self.max_dets)
        logger.info("Scores on %s:\n%s", self.dataset.source, score_table(scores))
        if self.output_dir:
            write_json(self.output_dir / "results.json", results)
            write_json(self.output_dir / "scores.json", scores, indent=1)
        tasks: dict[str, dict[str, float]] = OrderedDict()
        for suffix, row in [("", scores), *((f"-{name}", row) for name, row in scores["per_class"].items())]:
            for key, value in row.items():
                task, metric = ("bbox", key.removesuffix("_box")) if key.endswith("_box") else ("segm", key)
                if key != "per_class" and (not suffix or metric in BY_CLASS):
                    tasks.setdefault(task, {})[metric + suffix] = math.nan if value is None else value
        return tasks
