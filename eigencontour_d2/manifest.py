"""What a trained model is. Checkpoints and ONNX files hold the same manifest."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, astuple, dataclass, field
from typing import Any, TypeVar

from eigencontour_d2.errors import InputError, check_version
from eigencontour_d2.files import PathLike
from eigencontour_d2.io.dataset import Category
from eigencontour_d2.io.intensity import PixelRule

FORMAT_VERSION = 2
METADATA_KEY = "eigencontour"  # the manifest's entry in an ONNX file
KEEPS_SIZE = "keeps_size"  # the initializer of an ONNX file that turns off its resizing
USUAL_MIN_SCORE = 0.05
USUAL_THRESHOLD = 0.4
Part = TypeVar("Part")
Settings = dict[str, Any]  # config values under their full keys, such as "MODEL.TIMM.NAME"

CLASS_COUNT_KEYS = ("MODEL.ROI_HEADS.NUM_CLASSES", "MODEL.RETINANET.NUM_CLASSES")
CODE_NAMES = ("CODE", "DESCRIPTOR", "DIM", "RAYS", "PER_CATEGORY")
CODE_KEYS = tuple(f"MODEL.CONTOURS.{name}" for name in CODE_NAMES)
INPUT_KEYS = ("INPUT.MIN_SIZE_TEST", "INPUT.MAX_SIZE_TEST", "INPUT.FORMAT")
# The fields of a `Magnification` and of a `PixelRule`, in turn.
SCALE_KEYS = ("INPUT.SCALE", "INPUT.TRAINED_SCALES", "INPUT.OBJECT_LENGTH")
PIXEL_KEYS = ("INPUT.CHANNELS", "INPUT.LEVELS", "INPUT.CONTRAST", "INPUT.RESTORE_8_BITS")
# Each has an entry for every feature level, the coarsest last.
LEVEL_KEYS = ("MODEL.YOLO_NECK.IN_FEATURES", "MODEL.YOLO_NECK.CHANNELS", "MODEL.YOLO.IN_FEATURES")
# These say where and how a model is run or trained, and not what it is.
_USE_KEYS = ("DEVICE", "WEIGHTS", "PRETRAINED", "FREEZE_AT", "FREEZE_DEPTHWISE", "FREEZE_NORMS", "BITMAPS")


def flattened(tree: Mapping[str, Any], prefix: str = "") -> Settings:
    settings: Settings = {}
    for key, value in tree.items():
        settings |= flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return settings


@dataclass(frozen=True)
class Magnification:
    """Scales are the network's pixels for each of an image's."""

    fixed: float = 0.0  # above 0, objects keep their size in pixels, and every image is seen at this scale
    trained: Sequence[float] = ()  # the least, the median and the greatest of the training images'
    object_length: int = 0  # of nearly all objects at most, in the network's pixels; 0 if unknown


def _built(kind: type[Part], values: Iterable[Any]) -> Part:
    """From its fields' values, which may have been through YAML or JSON."""
    return kind(*(tuple(value) if isinstance(value, list) else value for value in values))


def pixel_rule(settings: Settings) -> PixelRule:
    return _built(PixelRule, (settings[key] for key in PIXEL_KEYS if key in settings))


@dataclass(frozen=True)
class Manifest:
    """All that prediction needs beside the weights."""

    categories: list[Category]
    sizes: tuple[int, int]  # the short side that images are scaled to, and the limit on the long side
    native_size: int = 0  # the training images' usual short side, which is all that version 1 knew of them
    image_format: str = "RGB"  # the order of the channels that the network takes
    code: Settings = field(default_factory=dict)  # the shape code; its basis is among the weights
    layers: Settings = field(default_factory=dict)
    min_score: float = USUAL_MIN_SCORE  # an exported graph lists nothing below it
    threshold: float = USUAL_THRESHOLD  # from this score up, a detection is an object
    magnification: Magnification = field(default_factory=Magnification)
    pixels: PixelRule = field(default_factory=PixelRule)

    @classmethod
    def of(cls, settings: Settings, categories: list[Category], native_size: int = 0) -> Manifest:
        """From a whole config."""
        min_size, max_size, image_format = (settings[key] for key in INPUT_KEYS)
        code = {key: settings[key] for key in CODE_KEYS if key in settings}
        layers = {key: value for key, value in settings.items() if _describes_layers(key)}
        scales = _built(Magnification, (settings[key] for key in SCALE_KEYS if key in settings))
        rules: dict[str, Any] = {"magnification": scales, "pixels": pixel_rule(settings)}
        return cls(categories, (min_size, max_size), native_size, image_format, code, layers, **rules)

    @property
    def scaling(self) -> tuple[int, int, float]:
        """What `network_scale` takes."""
        return *self.sizes, self.magnification.fixed

    @property
    def class_names(self) -> list[str]:
        return [category.name for category in self.categories]

    @property
    def settings(self) -> Settings:
        """The config values that build this model and prepare its input."""
        inputs = dict(zip(INPUT_KEYS, (*self.sizes, self.image_format), strict=True))
        inputs |= zip(SCALE_KEYS, astuple(self.magnification), strict=True)
        inputs |= zip(PIXEL_KEYS, astuple(self.pixels), strict=True)
        return self.layers | self.code | inputs | dict.fromkeys(CLASS_COUNT_KEYS, len(self.categories))

    def to_json(self) -> str:
        return json.dumps({"version": FORMAT_VERSION, **asdict(self)})

    @classmethod
    def from_json(cls, text: str, source: PathLike) -> Manifest:
        """Version 1, which only ONNX files hold, differs in lacking fields that have defaults."""
        try:
            fields = json.loads(text)
            check_version(source, fields.pop("version"), FORMAT_VERSION)
            categories = [Category(*entry) for entry in fields.pop("categories")]
            for name, kind in (("magnification", Magnification), ("pixels", PixelRule)):
                fields[name] = _built(kind, fields.get(name, {}).values())
            return cls(categories, tuple(fields.pop("sizes")), **fields)
        except (KeyError, TypeError, AttributeError, json.JSONDecodeError):
            raise InputError(f"{source} does not say what model it is: its manifest is damaged") from None


def _describes_layers(key: str) -> bool:
    has_own_field = key in CODE_KEYS + CLASS_COUNT_KEYS
    is_about_use = key.rpartition(".")[2] in _USE_KEYS
    return key.startswith(("MODEL.", "TEST.DETECTIONS_PER_IMAGE")) and not (has_own_field or is_about_use)


def without_coarsest_level(settings: Settings) -> Settings:
    return {key: settings[key][:-1] for key in LEVEL_KEYS} | {"MODEL.TIMM.MAX_STRIDE": 16}


def migrated(settings: Settings, categories: list[Category], weight_names: Collection[str]) -> Manifest:
    """For a checkpoint with no manifest: one of version 1, or one that another trainer saved.

    Its config need not record the towers and levels that the model was given, but the weights' names do.
    """

    def has(prefix: str) -> bool:
        return any(name.startswith(prefix) for name in weight_names)

    settings = {"MODEL.CONTOURS.MAP_SIDE": 0, "MODEL.CONTOURS.COVER_PENALTY": 0.0} | settings  # as version 1
    if has("head.shape_towers."):
        settings["MODEL.YOLO.ONE_TOWER"] = not has("head.class_towers.")
    lacks_p5 = has("backbone.blocks.p4.") and not has("backbone.blocks.p5.")
    if lacks_p5 and "p5" in settings.get("MODEL.YOLO.IN_FEATURES", ()):
        settings |= without_coarsest_level(settings)
    numbered = [Category(index, str(index)) for index in range(settings[CLASS_COUNT_KEYS[0]])]
    return Manifest.of(settings, categories or numbered, settings.get("INPUT.NATIVE_SIZE", 0))
