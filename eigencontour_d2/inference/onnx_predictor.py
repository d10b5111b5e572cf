"""Runs an exported model on ONNX Runtime."""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from eigencontour_d2.errors import InputError
from eigencontour_d2.files import PathLike
from eigencontour_d2.inference.predictions import BasePredictor, Predictions, checked_image
from eigencontour_d2.inference.preprocessing import network_scale, scaled_image
from eigencontour_d2.io.dataset import Category
from eigencontour_d2.parallel import core_count, thread_map

FORMAT_VERSION = 1
METADATA_KEY = "eigencontour"
OUTPUTS = ["boxes", "scores", "classes", "polygons", "coefficients"]


def _session(content: bytes, threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])


class OnnxPredictor(BasePredictor):
    def __init__(self, path: PathLike, min_score: float = 0.05) -> None:
        import_module("onnxruntime")  # here, so that its absence is not taken for a damaged file
        # OpenCV's idle threads spin on the cores that ONNX Runtime needs, which halves its speed.
        cv2.setNumThreads(1)
        self._content = Path(path).read_bytes()  # as bytes, the model cannot refer to other files
        try:
            self.session = _session(self._content, core_count())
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
        return [self._run(self.session, image) for image in images]

    def predict_stream(self, images: Iterable[np.ndarray]) -> Iterator[Predictions]:
        # The layers are too small to share out well, so each core takes an image of its own.
        return thread_map(partial(self._run, _session(self._content, 1)), map(checked_image, images))

    def _run(self, session: Any, image: np.ndarray) -> Predictions:
        height, width = image.shape[:2]
        # The graph can resize too, but OpenCV is quicker, and gives the pixels that torch sees.
        small = scaled_image(image, network_scale(height, width, *self.sizes))
        boxes, scores, classes, polygons, coefficients = session.run(OUTPUTS, {"image": small})
        back = np.array([width / small.shape[1], height / small.shape[0]], np.float32)
        polygons *= np.tile(back, (polygons.shape[1], 1))
        found = Predictions(height, width, boxes * np.tile(back, 2), scores, classes, polygons, coefficients)
        return found[scores >= self.min_score]
