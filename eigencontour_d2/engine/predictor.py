"""Prediction with torch, from a run folder or a checkpoint."""

import math
from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import nn

from eigencontour_d2.data.mapper import image_tensor
from eigencontour_d2.engine.checkpoints import read_checkpoint
from eigencontour_d2.engine.models import builds, trained_model
from eigencontour_d2.engine.settings import Config
from eigencontour_d2.errors import InputError
from eigencontour_d2.files import PathLike
from eigencontour_d2.inference.predictions import Predictions
from eigencontour_d2.inference.predictor import Predictor, View, batches
from eigencontour_d2.manifest import USUAL_MIN_SCORE, Manifest
from eigencontour_d2.modeling.grouping import ContourGroupingClassifier
from eigencontour_d2.modeling.instances import to_predictions
from eigencontour_d2.parallel import thread_map

MAX_WORKERS = 4  # each holds a batch's feature maps, and takes its turn in Python


class ModelPredictor(Predictor):
    """Around any detectron2 instance model that is ready to predict."""

    def __init__(self, model: nn.Module, manifest: Manifest, min_score: float) -> None:
        super().__init__(manifest, min_score)
        self.model = model

    @torch.no_grad()
    def _predict(self, views: Sequence[View]) -> list[Predictions]:
        inputs = [
            {
                "image": image_tensor(pixels, self.manifest.image_format),
                "height": height,
                "width": width,
                "is_scaled": True,
            }
            for pixels, (height, width) in views
        ]
        return [to_predictions(output["instances"]) for output in self.model(inputs)]


class TorchPredictor(ModelPredictor):
    def __init__(self, path: PathLike, min_score: float, cfg: Config) -> None:
        """`cfg` holds the defaults and the device. The manifest's settings are written into it."""
        checkpoint = read_checkpoint(path)
        manifest = checkpoint.manifest()
        cfg.put(manifest.settings)
        if builds(cfg, ContourGroupingClassifier):
            raise InputError(f"{path} is a classifier; give its .npz to `eigencontour grouping classify`")
        # The ray step can raise a score, so a high threshold acts only at the end.
        for node in (cfg.MODEL.YOLO, cfg.MODEL.ROI_HEADS, cfg.MODEL.RETINANET):
            node.SCORE_THRESH_TEST = float(min(min_score, USUAL_MIN_SCORE))
        super().__init__(trained_model(cfg, checkpoint), manifest, min_score)

    def _stream(self, views: Iterable[View]) -> Iterator[Predictions]:
        threads = torch.get_num_threads()
        if threads == 1 or not next(self.model.parameters()).is_cpu:
            yield from super()._stream(views)
            return
        # The layers are too small to share out well, so the cores work on several batches at once.
        share = math.ceil(threads / MAX_WORKERS)

        def predict(batch: list[View]) -> list[Predictions]:
            if torch.get_num_threads() != share:  # setting it drops this thread's cached kernels
                torch.set_num_threads(share)
            return self._predict(batch)

        try:
            for results in thread_map(predict, batches(views), threads // share):
                yield from results
        finally:
            torch.set_num_threads(threads)  # threads that start later would get the workers' count

    def _predict(self, views: Sequence[View]) -> list[Predictions]:
        with torch.inference_mode():  # a little quicker, but not for a model that will be trained on
            return super()._predict(views)
