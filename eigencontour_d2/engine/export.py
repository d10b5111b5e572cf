"""A trained one-stage detector as one ONNX file."""

import io
import json
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from eigencontour_d2.engine.onnx_graph import antialias_input, keep_blocked_layout, portable_divisions
from eigencontour_d2.errors import InputError
from eigencontour_d2.files import PathLike, replacing
from eigencontour_d2.inference.predictor import Predictor
from eigencontour_d2.inference.preprocessing import network_size
from eigencontour_d2.manifest import KEEPS_SIZE, METADATA_KEY, Manifest
from eigencontour_d2.modeling.detector import EigenContourDetector
from eigencontour_d2.modeling.instances import in_image, in_pixels

OPSET = 18  # the first whose Resize can antialias
OUTPUTS = ["boxes", "scores", "classes", "polygons", "coefficients"]
MAP_OUTPUTS = ["maps", "map_frames"]


class WholePipeline(nn.Module):
    """From an RGB `uint8` image of any size to detections in its pixels."""

    def __init__(self, model: EigenContourDetector, manifest: Manifest) -> None:
        super().__init__()
        self.model, self.manifest = model, manifest
        self.register_buffer(KEEPS_SIZE, torch.zeros(2))

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        model = self.model
        size = torch.stack([torch.as_tensor(side) for side in image.shape[:2]]).float()
        small = network_size(size, self.manifest.scaling)
        small = small + self.get_buffer(KEEPS_SIZE) * (size - small)
        # OpenVINO resizes to nothing, unless the sides are those of another tensor.
        added: list[Any] = list((small.long() - 1).unbind())  # tensors, so that the trace does not fix them
        sides = F.pad(image[:1, :1, 0].float(), (0, added[1], 0, added[0])).shape
        image = image.flip(2) if self.manifest.image_format == "BGR" else image
        pixels = F.interpolate(image.permute(2, 0, 1)[None].float(), sides, mode="bilinear")
        limits = small.flip(0)[None]
        guesses, scores = model.detect(model.preprocess([pixels[0]]).tensor, limits)

        # ONNX Runtime's convolutions refuse an empty batch, so a detection of score 0 rides along.
        fields = ("boxes", "outputs", "seeds")
        rows: dict[str, Any] = {name: F.pad(getattr(guesses, name), (0, 0, 0, 1)) for name in fields}
        classes, scores = (F.pad(values, (0, 1)) for values in (guesses.classes, scores))
        found = model.decoder(guesses._replace(classes=classes, **rows), limits)
        kept, scores = model.decoder.select(found, scores, classes)
        boxes = found.boxes * (size / small).flip(0).repeat(2)
        results = [boxes, scores, classes, in_image(found.points, boxes, size.flip(0)), found.coefficients]
        if found.maps is not None:
            results += [found.maps, in_pixels(found.map_frames, boxes)]
        return tuple(values[kept] for values in results)


def export_onnx(predictor: Predictor, path: Path, source: PathLike) -> None:
    if not isinstance(model := getattr(predictor, "model", None), EigenContourDetector):
        raise InputError(f"{source} cannot be exported: only runs of one-stage configs, such as `fast`, can")
    manifest = replace(predictor.manifest, min_score=model.decoder.min_score)
    example = torch.zeros(200, 300, 3, dtype=torch.uint8)
    outputs = OUTPUTS + MAP_OUTPUTS * model.decoder.makes_maps
    axes = {"image": {0: "height", 1: "width"}} | {name: {0: "objects"} for name in outputs}
    names: dict[str, Any] = {"input_names": ["image"], "output_names": outputs, "dynamic_axes": axes}
    traced: Any = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the tracer's, about sizes that do not depend on the image
        try:
            pipeline = WholePipeline(model, manifest).eval()
            torch.onnx.export(pipeline, (example,), traced, opset_version=OPSET, dynamo=False, **names)
        except torch.onnx.OnnxExporterError as error:
            reason = str(error).partition("\n")[0]
            raise InputError(f"{source}: its backbone cannot be exported: {reason}") from None
    exported = onnx.load_from_string(traced.getvalue())
    antialias_input(exported.graph)
    keep_blocked_layout(exported.graph)
    portable_divisions(exported)
    metadata = {METADATA_KEY: manifest.to_json(), "class_names": json.dumps(manifest.class_names)}
    onnx.helper.set_model_props(exported, metadata | {KEEPS_SIZE: "an initializer; ones turn off resizing"})
    with replacing(path) as scratch:
        scratch.write_bytes(exported.SerializeToString())
