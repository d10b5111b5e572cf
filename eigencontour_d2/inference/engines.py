"""The runtimes that run an exported graph. Each takes pixels that are already at the network's size.

The graph can resize too, but OpenCV is quicker, gives the pixels that torch sees, and serves tiles.
"""

import sys
import threading
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np
import onnxruntime

from eigencontour_d2.manifest import KEEPS_SIZE
from eigencontour_d2.parallel import core_count

TELEMETRY = "openvino_telemetry"


class OnnxRuntime:
    def __init__(self, content: bytes) -> None:
        self._content = content  # as bytes, the model cannot refer to other files
        self._resizing_off = onnxruntime.OrtValue.ortvalue_from_numpy(np.ones(2, np.float32))
        self._shared = self._session(core_count())
        self.metadata = self._shared.get_modelmeta().custom_metadata_map

    def _session(self, threads: int) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_initializer(KEEPS_SIZE, self._resizing_off)
        return onnxruntime.InferenceSession(self._content, options, ["CPUExecutionProvider"])

    @cached_property
    def _one_core(self) -> onnxruntime.InferenceSession:
        return self._session(1)

    def run(self, pixels: np.ndarray, on_one_core: bool) -> list[np.ndarray]:
        return (self._one_core if on_one_core else self._shared).run(None, {"image": pixels})


def _quiet_openvino() -> Any:
    """Importing it sends a report to its makers, unless its telemetry package cannot be found."""
    is_hidden = TELEMETRY not in sys.modules
    if is_hidden:
        sys.modules[TELEMETRY] = None  # type: ignore[assignment]
    try:
        return import_module("openvino")
    finally:
        if is_hidden:
            del sys.modules[TELEMETRY]


class OpenVino:
    def __init__(self, content: bytes) -> None:
        import onnx

        from eigencontour_d2.inference.onnx_graph import suit_openvino

        model = onnx.load_from_string(content)
        suit_openvino(model.graph)
        self._core = _quiet_openvino().Core()
        self._model = self._core.read_model(model.SerializeToString())
        self._compiled: dict[bool, Any] = {}
        self._idle: dict[bool, list[Any]] = {True: [], False: []}  # requests, which keep their buffers
        self._lock = threading.Lock()

    def _request(self, on_one_core: bool) -> Any:
        with self._lock:
            if self._idle[on_one_core]:
                return self._idle[on_one_core].pop()
            if on_one_core not in self._compiled:
                settings = {
                    # In bfloat16, its own choice on newer processors, a coordinate would keep only 8 bits.
                    "INFERENCE_PRECISION_HINT": "f32",
                    "INFERENCE_NUM_THREADS": core_count(),
                    "NUM_STREAMS": core_count() if on_one_core else 1,
                    "ENABLE_CPU_PINNING": False,
                }
                self._compiled[on_one_core] = self._core.compile_model(self._model, "CPU", settings)
            return self._compiled[on_one_core].create_infer_request()

    def run(self, pixels: np.ndarray, on_one_core: bool) -> list[np.ndarray]:
        request = self._request(on_one_core)
        outputs = list(request.infer([pixels]).to_tuple())
        self._idle[on_one_core].append(request)
        return outputs
