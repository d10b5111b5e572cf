"""Runs an exported model on ONNX Runtime."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import onnxruntime

from eigencontour_d2.errors import InputError
from eigencontour_d2.files import PathLike
from eigencontour_d2.inference.predictions import Predictions
from eigencontour_d2.inference.predictor import Predictor, View
from eigencontour_d2.inference.preprocessing import network_size
from eigencontour_d2.manifest import KEEPS_SIZE, METADATA_KEY, Manifest
from eigencontour_d2.parallel import core_count, thread_map
from eigencontour_d2.shapes.maps import outlines_of_maps
from eigencontour_d2.shapes.outlines import Outlines

# The graph can resize too, but OpenCV is quicker, gives the pixels that torch sees, and serves tiles.
_ON = onnxruntime.OrtValue.ortvalue_from_numpy(np.ones(2, np.float32))


class OnnxPredictor(Predictor):
    def __init__(self, path: PathLike, min_score: float) -> None:
        try:
            self._content = Path(path).read_bytes()  # as bytes, the model cannot refer to other files
            self.session = self._session(core_count())
            metadata = self.session.get_modelmeta().custom_metadata_map
            text = metadata[METADATA_KEY]
        except Exception:  # ONNX Runtime's errors share no narrower base
            raise InputError(f"{path} is missing, damaged, or not from `eigencontour export`") from None
        super().__init__(Manifest.from_json(text, path), min_score)
        if min_score < (lowest := self.manifest.min_score):
            raise InputError(f"{path} keeps scores from {lowest}; export it with a lower --min-score")
        self.always_resizes = bool(self.manifest.sizes[0]) and KEEPS_SIZE not in metadata  # as version 1 does
        if self.always_resizes:
            self.largest_tile = self.manifest.sizes[0]

    def _session(self, threads: int) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_initializer(KEEPS_SIZE, _ON)
        return onnxruntime.InferenceSession(self._content, options, ["CPUExecutionProvider"])

    @cached_property
    def _one_core_session(self) -> onnxruntime.InferenceSession:
        return self._session(1)

    def _predict(self, views: Sequence[View]) -> list[Predictions]:
        return [self._run(self.session, view) for view in views]

    def _stream(self, views: Iterable[View]) -> Iterator[Predictions]:
        # The layers are too small to share out well, so each core takes an image of its own.
        return thread_map(partial(self._run, self._one_core_session), views)

    def _run(self, session: onnxruntime.InferenceSession, view: View) -> Predictions:
        pixels, size = view.pixels, np.array(view.pixels.shape[:2])
        if self.always_resizes and (network_size(size, self.manifest.sizes) > size + 1).any():
            below, beside = (self.manifest.sizes[0] - size).clip(min=0)
            pixels = np.pad(pixels, [(0, below), (0, beside), (0, 0)], "median")
        boxes, scores, classes, polygons, coefficients, *maps = session.run(None, {"image": pixels})
        back = np.divide(view.size, size)[::-1].astype(np.float32)
        boxes *= np.tile(back, 2)
        polygons *= np.tile(back, (polygons.shape[1], 1))  # broadcasting over an axis of two is slow
        if pixels is not view.pixels:
            limits = np.array(view.size[::-1], np.float32)
            boxes, polygons = boxes.clip(max=np.tile(limits, 2)), polygons.clip(max=limits)
        shapes = Outlines.from_polygons(polygons)
        if maps:
            cells, frames = maps
            shapes = outlines_of_maps(cells, frames * np.tile(back, 2), *view.size)
        return Predictions(*view.size, boxes, scores, classes, shapes, polygons, coefficients)
