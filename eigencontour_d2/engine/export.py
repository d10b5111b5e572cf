"""A trained one-stage detector as one ONNX file."""

import io
import json
import warnings
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from eigencontour_d2.engine.onnx_graph import antialias_input, keep_blocked_layout
from eigencontour_d2.engine.predictor import Predictor
from eigencontour_d2.errors import InputError
from eigencontour_d2.files import PathLike, replacing
from eigencontour_d2.inference.onnx_predictor import FORMAT_VERSION, METADATA_KEY, OUTPUTS
from eigencontour_d2.modeling.detector import EigenContourDetector
from eigencontour_d2.modeling.instances import in_image

OPSET = 18  # the first whose Resize can antialias


class WholePipeline(nn.Module):
    """From an RGB `uint8` image of any size to detections in its pixels."""

    def __init__(self, model: EigenContourDetector, sizes: tuple[int, int], bgr: bool) -> None:
        super().__init__()
        self.model, self.sizes, self.bgr = model, sizes, bgr

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        model, (min_size, max_size) = self.model, self.sizes
        size = torch.stack([torch.as_tensor(side) for side in image.shape[:2]]).float()
        scale = torch.minimum(min_size / size.min(), max_size / size.max()) if min_size else 1.0
        small = (size * scale + 0.5).long().clamp(min=1)
        pixels = (image.flip(2) if self.bgr else image).permute(2, 0, 1)[None].float()
        sides: list[Any] = list(small.unbind())  # tensors, so that the trace does not fix them
        pixels = (F.interpolate(pixels, sides, mode="bilinear") - model.pixel_mean) / model.pixel_std
        step = max(model.backbone.size_divisibility, 1)
        padding = (small + step - 1) // step * step - small
        margins: list[Any] = [0, padding[1], 0, padding[0]]
        limits = small.flip(0)[None].float()
        guesses, scores = model.detect(F.pad(pixels, margins), limits)

        # ONNX Runtime's convolutions refuse an empty batch, so a detection of score 0 rides along.
        guesses = guesses._replace(
            boxes=F.pad(guesses.boxes, (0, 0, 0, 1)),
            classes=F.pad(guesses.classes, (0, 1)),
            outputs=F.pad(guesses.outputs, (0, 0, 0, 1)),
        )
        found = model.decoder(guesses, limits)
        kept, scores = model.decoder.select(found, F.pad(scores, (0, 1)), guesses.classes)
        boxes = found.boxes * (size / small).flip(0).repeat(2)
        polygons = in_image(found.points, boxes, size.flip(0))
        outputs = (boxes, scores, guesses.classes, polygons, found.coefficients)
        return tuple(values[kept] for values in outputs)


def export_onnx(run: PathLike, path: PathLike, min_score: float = 0.05) -> None:
    predictor = Predictor(run, min_score, device="cpu")
    if not isinstance(predictor.model, EigenContourDetector):
        raise InputError(
            f"{run} is an R-CNN; only the one-stage configs, such as `default` and `fast`, export"
        )
    pipeline = WholePipeline(predictor.model, predictor.sizes, predictor.cfg.INPUT.FORMAT == "BGR").eval()
    traced = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the tracer's, about sizes that do not depend on the image
        try:
            torch.onnx.export(
                pipeline,
                (torch.zeros(200, 300, 3, dtype=torch.uint8),),
                traced,  # type: ignore[arg-type]
                input_names=["image"],
                output_names=OUTPUTS,
                dynamic_axes={
                    "image": {0: "height", 1: "width"},
                    **{name: {0: "objects"} for name in OUTPUTS},
                },
                opset_version=OPSET,
                dynamo=False,
            )
        except torch.onnx.OnnxExporterError as error:
            raise InputError(
                f"{run}: its backbone cannot be exported: {str(error).splitlines()[0]}"
            ) from None
    model = onnx.load_from_string(traced.getvalue())
    antialias_input(model.graph)
    keep_blocked_layout(model.graph)
    settings = {
        "version": FORMAT_VERSION,
        "categories": predictor.categories,
        "sizes": predictor.sizes,
        "native_size": predictor.native_size,
        "min_score": predictor.model.decoder.min_score,
    }
    onnx.helper.set_model_props(
        model, {METADATA_KEY: json.dumps(settings), "class_names": json.dumps(predictor.class_names)}
    )
    with replacing(path) as scratch:
        scratch.write_bytes(model.SerializeToString())
