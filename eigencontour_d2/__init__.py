"""Eigencontour instance segmentation and contour grouping for detectron2.

Names load on first use, so that working with shapes and scores never imports torch.
"""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"
_HOMES = {
    **dict.fromkeys(
        ["read_dataset", "convert", "train", "load_predictor", "predict", "evaluate", "analyze", "export"],
        "api",
    ),
    "Predictor": "inference.predictor",
    "Predictions": "inference.predictions",
    "InputError": "errors",
    "Outlines": "shapes.outlines",
    "ShapeCode": "shapes.code",
    "ShapeSpace": "shapes.space",
    "fit_code": "shapes.fitting",
    "polygons_to_rles": "shapes.rle",
    "read_coco": "io.formats.coco",
    "read_image": "io.images",
    "boundary_f": "metrics.boundary",
    "check_dataset": "study.checking",
    "GroupingClassifier": "grouping",
    "add_eigencontour_config": "config",
    "get_config": "model_zoo",
    "register_coco": "data.catalog",
    "ContourMapper": "data.mapper",
    "contours": "modeling.instances",
    "ContourEvaluator": "evaluation.contour_evaluator",
    "ContourTrainer": "engine.trainer",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
