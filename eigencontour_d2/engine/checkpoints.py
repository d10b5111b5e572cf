"""Checkpoints that are whole, safe to open and never half written."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
import yaml
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import CfgNode
from detectron2.utils.file_io import PathManager
from torch import nn

from eigencontour_d2.engine.unpickling import load_weights_file
from eigencontour_d2.errors import InputError, check_version
from eigencontour_d2.files import PathLike, replacing, write_text
from eigencontour_d2.io.dataset import Category
from eigencontour_d2.manifest import FORMAT_VERSION, Manifest, Settings, flattened, migrated
from eigencontour_d2.modeling.class_list import stored_categories

FINAL, LAST = "model_final.pth", "last_checkpoint"
MATCH_NAMES = "?matching_heuristics=True"  # after a path, as on detectron2's main branch
logger = logging.getLogger(__name__)


@dataclass
class Checkpoint:
    path: str
    content: dict[str, Any]

    @property
    def categories(self) -> list[Category]:
        """Empty for weights that neither this plugin's trainer nor its heads have been part of."""
        rows = [value for key, value in self.content["model"].items() if key.endswith("class_rows")]
        return stored_categories(rows[0]) if rows else []

    @cached_property
    def settings(self) -> Settings:
        """The whole config of its run, which other trainers leave in a file beside it. Empty if unknown."""
        with suppress(OSError, yaml.YAMLError, AttributeError):
            text = self.content.get("config") or Path(self.path).with_name("config.yaml").read_bytes()
            settings = flattened(yaml.safe_load(text))
            if "MODEL.META_ARCHITECTURE" in settings and "INPUT.FORMAT" in settings:  # no LazyConfig
                return settings
        return {}

    def manifest(self, cfg: CfgNode | None = None) -> Manifest:
        """`cfg` stands in for the run's config, where that is unknown."""
        if "manifest" in self.content:
            return Manifest.from_json(self.content["manifest"], self.path)
        if not (settings := self.settings or flattened(cfg or {})):
            raise InputError(f"{self.path} does not say what model it is for; put its config.yaml beside it")
        return migrated(settings, self.categories, self.content["model"])


def last_checkpoint(folder: PathLike) -> Path | None:
    tag = Path(folder) / LAST
    return Path(folder) / tag.read_text(encoding="utf-8").strip() if tag.is_file() else None


def read_checkpoint(path: PathLike) -> Checkpoint:
    """From a file, a run folder or an address that detectron2 knows. No file can run code."""
    if Path(path).is_dir():
        folder, path = path, last_checkpoint(path) or Path(path) / FINAL
        if not path.is_file():
            raise InputError(f"{folder} holds no checkpoint; name a run folder from `eigencontour train`")
    name, matches_names, _ = str(path).partition(MATCH_NAMES)
    local = Path(PathManager.get_local_path(name) if "://" in name else name)
    if not local.is_file():
        raise InputError(f"{path}: no such checkpoint or run folder")
    try:
        content = load_weights_file(local)
        if "model" not in content and local.suffix == ".pkl":  # Caffe2's names, which detectron2 translates
            blobs = content.get("blobs", content)
            weights = {key: blob for key, blob in blobs.items() if not key.endswith("_momentum")}
            content = {"model": weights, "__author__": "Caffe2", "matching_heuristics": True}
        content = content if "model" in content else {"model": content}
        dict(content["model"].items())
    except Exception as error:  # a damaged pickle can raise nearly anything
        is_unsafe = isinstance(error, UnpicklingError)
        reason = "holds more than tensors and plain values" if is_unsafe else "is damaged"
        raise InputError(f"{path} is not a checkpoint that can be loaded safely: it {reason}") from None
    check_version(path, content.get("format_version", 0), FORMAT_VERSION)
    return Checkpoint(name, content | {"matching_heuristics": True} if matches_names else content)


class ContourCheckpointer(DetectionCheckpointer):
    """Saves atomically, with the config and `notes` inside. Loading says so when the weights do not fit."""

    def __init__(self, model: nn.Module, cfg: CfgNode, notes: Settings | None = None, **parts: Any) -> None:
        super().__init__(model, cfg.OUTPUT_DIR, **parts)
        self.cfg, self.notes = cfg, notes or {}

    def save(self, name: str, **extras: Any) -> None:
        if not self.save_to_disk:
            return
        parts = {"model": self.model, **self.checkpointables}
        content = {key: part.state_dict() for key, part in parts.items()}
        if not all(value.isfinite().all() for value in content["model"].values()):
            raise FloatingPointError("the weights are no longer finite")
        content |= {**extras, **self.notes, "config": self.cfg.dump(), "format_version": FORMAT_VERSION}
        path = Path(self.save_dir) / f"{name}.pth"
        with replacing(path) as scratch, scratch.open("wb") as stream:
            try:
                torch.save(content, stream)
            except RuntimeError as error:  # how torch reports a failed write
                raise OSError(f"cannot write {path}; is the disk full?") from error
        write_text(path.with_name(LAST), path.name)

    def _load_file(self, filename: str) -> dict[str, Any]:
        return read_checkpoint(filename).content

    def load_weights(self, checkpoint: Checkpoint, *, whole: bool) -> None:
        """With `whole`, every weight of the model must be there. Otherwise some must: it is fine-tuning."""
        try:
            report = self._load_model({**checkpoint.content, "model": checkpoint.content["model"].copy()})
        except ValueError as error:
            raise InputError(f"{checkpoint.path}: {error}") from None
        names = {name for name, _ in self.model.named_parameters()}
        missing = sorted(names.intersection(report.missing_keys))
        bottom_up = {name for name in names if ".bottom_up." in name}
        if len(missing) == len(names):
            fault = "matches none of the model's weights"
        elif whole and missing:
            fault = f"has no fitting value for {len(missing)} weights, such as {missing[0]}"
        elif 2 * len(bottom_up.intersection(missing)) > len(bottom_up):
            fault = "has another backbone"  # which would stay random, and partly frozen
        else:
            if missing:
                logger.info("%d of %d weights start afresh, such as %s", len(missing), len(names), missing[0])
            return
        raise InputError(f"{checkpoint.path} {fault}; use the config that it was trained with")
