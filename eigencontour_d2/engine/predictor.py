"""Prediction with torch, from a run folder or a checkpoint."""

from collections.abc import Sequence

import numpy as np
import torch

from eigencontour_d2.data.mapper import image_tensor
from eigencontour_d2.engine.checkpoints import read_checkpoint
from eigencontour_d2.engine.hardware import fold_batch_norms, keep_freed_memory
from eigencontour_d2.engine.models import model_categories, stored_config, trained_model
from eigencontour_d2.errors import InputError
from eigencontour_d2.files import PathLike
from eigencontour_d2.inference.predictions import BasePredictor, Predictions
from eigencontour_d2.inference.preprocessing import network_scale, scaled_image
from eigencontour_d2.io.dataset import Category
from eigencontour_d2.modeling.decoder import USUAL_MIN_SCORE
from eigencontour_d2.modeling.instances import to_predictions


class Predictor(BasePredictor):
    """`Predictor("run")(read_image("photo.jpg"))` gives `Predictions`. It needs no data and no download."""

    def __init__(self, path: PathLike, min_score: float = 0.05, device: str | None = None) -> None:
        checkpoint = read_checkpoint(path)
        cfg = self.cfg = stored_config(checkpoint)
        if cfg.MODEL.META_ARCHITECTURE == "ContourGroupingClassifier":
            raise InputError(
                f"{path} is a classifier; give its classifier.npz to `eigencontour grouping classify`"
            )
        cfg.MODEL.DEVICE = device or cfg.MODEL.DEVICE
        # The ray step can raise a score, so a high threshold acts only at the end.
        for node in (cfg.MODEL.YOLO, cfg.MODEL.ROI_HEADS, cfg.MODEL.RETINANET):
            node.SCORE_THRESH_TEST = float(min(min_score, USUAL_MIN_SCORE))
        self.min_score = min_score
        keep_freed_memory()
        self.model = trained_model(cfg, checkpoint).requires_grad_(False)
        fold_batch_norms(self.model.get_submodule("backbone"), cfg.MODEL.DEVICE)
        numbered = [Category(index, str(index)) for index in range(cfg.MODEL.ROI_HEADS.NUM_CLASSES)]
        self.categories = model_categories(self.model) or numbered
        self.native_size = cfg.INPUT.NATIVE_SIZE
        self.sizes = (cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST)

    @torch.inference_mode()
    def _predict(self, images: Sequence[np.ndarray]) -> list[Predictions]:
        inputs = []
        for image in images:
            height, width = image.shape[:2]
            small = scaled_image(image, network_scale(height, width, *self.sizes))
            inputs.append(
                {"image": image_tensor(small, self.cfg.INPUT.FORMAT), "height": height, "width": width}
            )
        results = (to_predictions(output["instances"]) for output in self.model(inputs))
        return [found[found.scores >= self.min_score] for found in results]
