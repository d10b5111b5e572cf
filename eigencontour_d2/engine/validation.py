"""Validation along the way, in a small share of the time. It remembers the best state that it saw."""

import json
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from detectron2.engine import HookBase
from detectron2.evaluation import inference_context
from torch import Tensor

from eigencontour_d2.engine.hooks import Schedule
from eigencontour_d2.inference.predicting import coco_results, predictions_on
from eigencontour_d2.inference.predictor import Predictor
from eigencontour_d2.io.dataset import CocoDataset
from eigencontour_d2.io.formats.results import Detections, detections_from
from eigencontour_d2.metrics.average_precision import main_ap
from eigencontour_d2.metrics.learning import Learning, Probe, clear_margin
from eigencontour_d2.metrics.review import Review

PARTS = 5  # of the schedule; a probe follows each but the last
SHARE = 0.04  # of the training time
MIN_SECONDS = 20  # a shorter run is not probed
Weights = dict[str, Tensor]


def copied_weights(model: Any) -> Weights:
    weights = model.state_dict()  # not a new dict, which would lack the layers' versions
    weights.update({name: value.to("cpu", copy=True) for name, value in weights.items()})
    return weights


class Validation(HookBase):
    """The first probe takes as many images as its time allows, and the later ones take the same."""

    def __init__(self, schedule: Schedule, dataset: CocoDataset, predictor: Predictor) -> None:
        self.schedule, self.dataset, self.predictor = schedule, dataset, predictor
        self.order = np.random.default_rng(0).permutation(np.unique(dataset.image_index[dataset.usable]))
        self.count = 0
        self.spent = 0.0
        self.probes: list[Probe] = []
        self.best: Weights | None = None

    def before_step(self) -> None:
        self.part = int(self.schedule.progress * PARTS)

    def after_step(self) -> None:
        progress = self.schedule.progress
        seconds = self.schedule.elapsed / max(progress, 1e-9)  # that the whole run will take
        is_due = self.part < int(progress * PARTS) < PARTS and seconds >= MIN_SECONDS
        if is_due and len(self.order) and self.spent <= SHARE * seconds:  # one slide may take it all
            ap = self._probe(SHARE * seconds / (PARTS - 1))
            if ap > max((probe.ap for probe in self.probes), default=0):
                self.best = copied_weights(self.trainer.model)
            self.probes.append(Probe(self.trainer.iter + 1, ap))
            self.trainer.storage.put_scalar("validation_AP", ap, smoothing_hint=False)

    def _probe(self, seconds: float) -> float:
        predictor, times = self.predictor, [perf_counter()]
        category_ids = self.dataset.category_ids_of(predictor.class_names)
        images, results = [self.dataset.images[index] for index in self.order[: self.count or None]], []
        with inference_context(self.trainer.model):
            for image, found in zip(images, predictions_on(predictor, images), strict=True):
                results += found.to_coco(image.id, category_ids)
                times.append(perf_counter())
                if not self.count and times[-1] - times[1] > seconds:  # the first image compiles kernels
                    break
        self.spent += times[-1] - times[0 if self.count else 1]
        self.count = len(times) - 1
        return self._ap_of(detections_from(results, self.dataset))

    def _ap_of(self, detections: Detections) -> float:
        """On the probed images alone."""
        images = np.sort(self.order[: self.count or None])
        found = detections[np.flatnonzero(np.isin(detections.image_index, images))]
        found.image_index = np.searchsorted(images, found.image_index)
        return main_ap(self.dataset.with_images(images), found)

    def conclude(self, last: Review, learning: Learning) -> Weights | None:
        """Add the probes to `learning`. It gives an earlier state that is clearly better on all images."""
        probes = [probe for probe in self.probes if probe.step < learning.steps]
        final = Probe(learning.steps, self._ap_of(last.detections))
        learning.probes, learning.probed_images = [*probes, final], self.count
        best = max(probes, key=lambda probe: probe.ap, default=final)
        if self.best is None or best.ap <= final.ap + clear_margin(self.dataset.usable.sum()) / 2:
            return None
        model = self.trainer.model
        last_weights = copied_weights(model)
        model.load_state_dict(self.best)
        with inference_context(model):
            detections = detections_from(coco_results(self.predictor, self.dataset), self.dataset)
        model.load_state_dict(last_weights)
        gain = main_ap(self.dataset, detections) - main_ap(self.dataset, last.detections)
        if gain <= clear_margin(self.dataset.usable.sum()):
            return None
        learning.chosen_step = best.step
        return self.best

    def state_dict(self) -> dict[str, Any]:
        probes = list(map(tuple, self.probes))
        is_finished = self.schedule.progress >= 1  # the final checkpoint holds one model
        best = None if is_finished else self.best
        return {"count": self.count, "spent": self.spent, "probes": probes, "best": best}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.count, self.spent, self.best = state["count"], state["spent"], state["best"]
        self.probes = [Probe(*values) for values in state["probes"]]


def learning_of(folder: Path, steps: int, seconds: float) -> Learning:
    """With the losses in `metrics.json`, which goes on through resuming."""
    lines = (folder / "metrics.json").read_text().splitlines() if (folder / "metrics.json").exists() else []
    # A killed run may have left half a line.
    entries = [json.loads(line[line.rindex("{") :]) for line in lines if line.endswith("}")]
    losses = {entry["iteration"] + 1: entry["total_loss"] for entry in entries if "total_loss" in entry}
    return Learning(steps, seconds / 60, dict(sorted(losses.items())))
