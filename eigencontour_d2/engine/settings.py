"""A config that knows where each of its values came from.

A key *stands* once it has been assigned, or a config file has set it. Every other key is *open*: it has
its default, or a value from a file's PROVISIONAL section. Trained weights and the data fill open keys only.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from operator import getitem
from pathlib import PurePath
from typing import Any

from detectron2.config import CfgNode, defaults
from detectron2.data import DatasetCatalog

from eigencontour_d2.data.catalog import note_reader
from eigencontour_d2.engine.checkpoints import read_checkpoint
from eigencontour_d2.errors import InputError
from eigencontour_d2.manifest import CLASS_COUNT_KEYS, SCALE_KEYS, Manifest, Settings, flattened

# Importing registers them, also in a process that is only handed a config.
from eigencontour_d2.modeling import detector, grouping, mask_head  # noqa: F401
from eigencontour_d2.modeling.backbones import darknet, foundation, necks, timm_backbone  # noqa: F401

CLASS_COUNT = CLASS_COUNT_KEYS[0]
MASK_HEAD = "MODEL.ROI_MASK_HEAD.NAME"
# Weights that differ from a config in one of these are another network's.
_NETWORK = ("META_ARCHITECTURE", "YOLO.HEAD", "BACKBONE.NAME", "BACKBONE.BOTTOM_UP", "TIMM.NAME")
NETWORK_KEYS = tuple(f"MODEL.{name}" for name in _NETWORK)
# The keys that only detectron2's main branch has, by their last names. At these defaults, 0.6 needs none.
MAIN_DEFAULTS: Settings = {"REPEAT_SQRT": True, "BASE_LR_END": 0, "NUM_DECAYS": 3, "RESCALE_INTERVAL": False}
MAIN_DEFAULTS |= {"USE_FED_LOSS": False, "FED_LOSS_NUM_CLASSES": 50, "FED_LOSS_FREQ_WEIGHT_POWER": 0.5}
MAIN_DEFAULTS |= {"USE_SIGMOID_CE": False}
_DEFAULTS = flattened(defaults._C)
RETIRED_KEY = "INPUT.NATIVE_SIZE"  # in the config.yaml of version 1 runs


@dataclass
class Origins:
    root: Config
    standing: set[str]
    typed: set[str] = field(default_factory=set)  # those that were assigned, and not read from a file
    filed: Settings = field(default_factory=dict)  # what files gave, provisional values too
    displaced: Settings = field(default_factory=dict)  # what open keys held before they followed weights


def _place(tree: dict[str, Any], key: str) -> tuple[dict[str, Any], str]:
    *path, name = key.split(".")
    return reduce(getitem, path, tree), name


class Config(CfgNode):
    """All nodes of a config have this class, because yacs merges only nodes of one class."""

    origins: Origins = None  # type: ignore[assignment]  # it stays None in the passing nodes that yacs makes
    prefix = ""

    @staticmethod
    def track(cfg: CfgNode) -> Config:
        """Make `cfg` itself a `Config`. What already differs from detectron2's defaults stands."""
        if getattr(cfg, "origins", None) is None:
            standing = {key for key, value in flattened(cfg).items() if _DEFAULTS.get(key) != value}
            Config._adopt(cfg, Origins(cfg, standing), "")
        return cfg

    def _adopt(self, origins: Origins, prefix: str) -> None:
        object.__setattr__(self, "__class__", Config)
        self.__dict__.update(origins=origins, prefix=prefix)
        for name, value in self.items():
            if isinstance(value, CfgNode):
                Config._adopt(value, origins, f"{prefix}{name}.")

    def __setitem__(self, name: str, value: Any) -> None:
        is_assignment = name in self  # and not the definition of a key
        super().__setitem__(name, value)
        if self.origins and isinstance(value, CfgNode):
            Config._adopt(value, self.origins, f"{self.prefix}{name}.")
        if self.origins and is_assignment:
            keys = flattened({name: value}, self.prefix).keys()
            self.origins.typed |= keys
            self.origins.standing |= keys
            if keys & {"MODEL.WEIGHTS", "DATASETS.TRAIN", "DATASETS.TEST"}:
                self.origins.root._follow_weights()

    def merge_from_other_cfg(self, cfg_other: dict[str, Any]) -> None:
        """Every config file passes through here."""
        if self.prefix or not self.origins:
            return super().merge_from_other_cfg(cfg_other)
        origins, other, known = self.origins, CfgNode(cfg_other), flattened(self)
        provisional = other.pop("PROVISIONAL", CfgNode())
        for key, value in flattened(other).items():
            node, name = _place(other, key)
            if key == RETIRED_KEY or (key not in known and (name, value) in MAIN_DEFAULTS.items()):
                del node[name]
        keys = flattened(provisional).keys() | flattened(other).keys()
        typed, standing = origins.typed - keys, (origins.standing - keys) | flattened(other).keys()
        self.follow(None)
        super().merge_from_other_cfg(provisional)
        super().merge_from_other_cfg(other)
        origins.typed, origins.standing = typed, standing
        origins.filed |= {key: value for key, value in flattened(self).items() if key in keys}
        return self._follow_weights()

    def thawed(self) -> Config:
        """A copy that can be changed. `self` may be a plain `CfgNode`."""
        cfg = Config.track(self.clone())
        cfg.defrost()
        return cfg

    def is_open(self, key: str) -> bool:
        return key not in self.origins.standing

    def put(self, settings: Settings) -> None:
        """Set values, whether they stand or not. Keys that this detectron2 lacks are passed over."""
        for key in settings.keys() & flattened(self).keys():
            dict.__setitem__(*_place(self, key), settings[key])

    def fill(self, settings: Settings) -> None:
        """Set those of the keys that are open."""
        self.put({key: value for key, value in settings.items() if self.is_open(key)})

    def override(self, settings: Mapping[str, Any]) -> None:
        """Set values as a user types them."""
        own = flattened(self)
        for key, value in settings.items():
            if isinstance(own.get(key), float) and str(value).isdecimal():  # yacs refuses 5 for 5.0
                value = float(value)
            try:
                self.merge_from_list([key, str(value) if isinstance(value, PurePath) else value])
            except (AssertionError, KeyError, ValueError, TypeError) as error:
                raise InputError(f"cannot set {key} to {value}: {error}") from None

    def set_class_count(self, count: int, source: object) -> None:
        """A file's count gives way, so that one config serves any data. A typed one must be right."""
        typed = self.MODEL.ROI_HEADS.NUM_CLASSES if CLASS_COUNT in self.origins.typed else 0
        if typed not in (0, count):
            raise InputError(f"{CLASS_COUNT} is set to {typed}, but {source} has {count}; leave it out")
        self.put(dict.fromkeys(CLASS_COUNT_KEYS, count))

    def follow(self, manifest: Manifest | None) -> None:
        """Give the open keys a trained model's values, in place of any earlier model's."""
        self.fill(self.origins.displaced)
        own, wanted = flattened(self), manifest.settings if manifest else {}
        conflicts = {key for key, value in wanted.items() if not self.is_open(key) and own.get(key) != value}
        if conflicts.intersection(NETWORK_KEYS):
            wanted = {CLASS_COUNT: wanted[CLASS_COUNT]}
        if "INPUT.MIN_SIZE_TEST" in conflicts:  # that size then holds for every image
            wanted = {key: value for key, value in wanted.items() if key not in SCALE_KEYS}
        if MASK_HEAD in conflicts:
            wanted = {key: value for key, value in wanted.items() if ".ROI_MASK_HEAD." not in key}
        if own[CLASS_COUNT] == 0:  # it asks for the training data's count, or else for the weights'
            self.origins.standing.discard(CLASS_COUNT)
            if any(name in DatasetCatalog for name in self.DATASETS.TRAIN):
                wanted.pop(CLASS_COUNT, None)
        self.origins.displaced = {key: own[key] for key in wanted.keys() & own.keys() if self.is_open(key)}
        self.fill(wanted)

    def _follow_weights(self) -> None:
        """The hook for detectron2's own scripts and `DefaultPredictor`, which use a config as it stands."""
        note_reader(self)
        manifest = None
        with suppress(InputError, OSError):  # whoever loads the file will say what is wrong with it
            path = self.MODEL.WEIGHTS
            if path and "://" not in path and not path.endswith(".pkl"):
                checkpoint = read_checkpoint(path)
                manifest = checkpoint.manifest(self) if checkpoint.categories else None
        self.follow(manifest)
