"""Runs an exported model on ONNX Runtime."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import onnxruntime

from eigencontour_d2.errors import InputError
from eigencontour_d2.files import PathLike
from eigencontour_d2.inference.predictions import Predictions
from eigencontour_d2.inference.predictor import Predictor, View
from eigencontour_d2.io.images import ImageLike
from eigencontour_d2.manifest import METADATA_KEY, Manifest
from eigencontour_d2.parallel import core_count, thread_map
from eigencontour_d2.shapes.maps import outlines_of_maps
from eigencontour_d2.shapes.outlines import Outlines


class OnnxPredictor(Predictor):
    def __init__(self, path: PathLike, min_score: float) -> None:
        try:
            self._content = Path(path).read_bytes()  # as bytes, the model cannot refer to other files
            self.session = self._session(core_count())
            text = self.session.get_modelmeta().custom_metadata_map[METADATA_KEY]
        except Exception:  # ONNX Runtime's errors share no narrower base
            raise InputError(f"{path} is missing, damaged, or not from `eigencontour export`") from None
        super().__init__(Manifest.from_json(text, path), min_score)
        if min_score < (lowest := self.manifest.min_score):
            raise InputError(f"{path} keeps scores from {lowest}; export it with a lower --min-score")

    def _session(self, threads: int) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        return onnxruntime.InferenceSession(self._content, options, ["CPUExecutionProvider"])

    def _predict(self, views: Sequence[View]) -> list[Predictions]:
        return [self._run(self.session, view) for view in views]

    def predict_stream(self, images: Iterable[ImageLike]) -> Iterator[Predictions]:
        # The layers are too small to share out well, so each core takes an image of its own.
        session = self._session(1)
        return thread_map(lambda image: self._run(session, self._view(image)), images)

    def _run(self, session: onnxruntime.InferenceSession, view: View) -> Predictions:
        # The graph can resize too, but OpenCV is quicker, and gives the pixels that torch sees.
        boxes, scores, classes, polygons, coefficients, *maps = session.run(None, {"image": view.pixels})
        back = np.divide(view.size, view.pixels.shape[:2])[::-1].astype(np.float32)
        boxes *= np.tile(back, 2)
        polygons *= np.tile(back, (polygons.shape[1], 1))  # broadcasting over an axis of two is slow
        shapes = Outlines.from_polygons(polygons)
        if maps:
            cells, frames = maps
            shapes = outlines_of_maps(cells, frames * np.tile(back, 2), *view.size)
        found = Predictions(*view.size, boxes, scores, classes, shapes, polygons, coefficients)
        return self._finished(found, view)
