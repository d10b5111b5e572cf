"""Runs an exported model on ONNX Runtime."""

import json
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from eigencontour_d2.errors import InputError
from eigencontour_d2.files import PathLike
from eigencontour_d2.parallel import core_count
from eigencontour_d2.readers.records import Category
from eigencontour_d2.runtime.predictions import BasePredictor, Predictions
from eigencontour_d2.runtime.sizing import network_scale, scaled_image

FORMAT_VERSION = 1
METADATA_KEY = "eigencontour"
OUTPUTS = ["boxes", "scores", "classes", "polygons", "coefficients"]


class OnnxPredictor(BasePredictor):
    def __init__(self, path: PathLike, min_score: float = 0.05) -> None:
        import onnxruntime

        # OpenCV's idle threads spin on the cores that ONNX Runtime needs, which halves its speed.
        cv2.setNumThreads(1)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = core_count()
        content = Path(path).read_bytes()  # as bytes, the model cannot refer to other files
        try:
            self.session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
            settings = json.loads(self.session.get_modelmeta().custom_metadata_map[METADATA_KEY])
        except Exception:  # ONNX Runtime's errors share no narrower base
            raise InputError(f"{path} is damaged, or is not from `eigencontour export`") from None
        if settings["version"] > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {settings['version']}; upgrade eigencontour_d2 to use it"
            )
        if min_score < settings["min_score"]:
            raise InputError(
                f"{path} keeps scores from {settings['min_score']}; export it with a lower --min-score"
            )
        self.categories = [Category(*category) for category in settings["categories"]]
        self.native_size, self.sizes, self.min_score = settings["native_size"], settings["sizes"], min_score

    def _predict(self, images: Sequence[np.ndarray]) -> list[Predictions]:
        results = []
        for image in images:
            height, width = image.shape[:2]
            # The graph can resize too, but OpenCV is quicker, and gives the pixels that torch sees.
            small = scaled_image(image, network_scale(height, width, *self.sizes))
            boxes, scores, classes, polygons, coefficients = self.session.run(OUTPUTS, {"image": small})
            back = np.array([width / small.shape[1], height / small.shape[0]], np.float32)
            found = Predictions(
                height, width, boxes * np.tile(back, 2), scores, classes, polygons * back, coefficients
            )
            results.append(found[scores >= self.min_score])
        return results
