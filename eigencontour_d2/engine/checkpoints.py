"""Checkpoints that are whole, safe to open and never half written."""

import logging
import pickle
from pathlib import Path
from typing import Any, NamedTuple

import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import CfgNode
from detectron2.utils.file_io import PathManager
from torch import nn

from eigencontour_d2.errors import InputError
from eigencontour_d2.files import PathLike, replacing, write_text
from eigencontour_d2.io.dataset import Category
from eigencontour_d2.modeling.class_list import stored_categories

FORMAT_VERSION = 1
FINAL, LAST = "model_final.pth", "last_checkpoint"
# All that the .pkl files of detectron2's model zoo need.
ARRAY_PARTS = frozenset(["_reconstruct", "ndarray", "dtype", "scalar", "_frombuffer"])
logger = logging.getLogger(__name__)


class Checkpoint(NamedTuple):
    path: str
    content: dict[str, Any]

    @property
    def categories(self) -> list[Category]:
        """Empty for weights that neither this plugin's trainer nor its heads have been part of."""
        rows = [value for key, value in self.content["model"].items() if key.endswith("class_rows")]
        return stored_categories(rows[0]) if rows else []

    @property
    def config(self) -> str | None:
        """As YAML; None if another trainer saved the checkpoint."""
        return self.content.get("config")


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        is_array_part = module.split(".")[0] == "numpy" and name in ARRAY_PARTS
        if not is_array_part and (module, name) not in (
            ("collections", "OrderedDict"),
            ("_codecs", "encode"),
        ):
            raise pickle.UnpicklingError(f"it asks for {module}.{name}")
        return super().find_class(module, name)


def last_checkpoint(folder: PathLike) -> Path | None:
    tag = Path(folder) / LAST
    return Path(folder) / tag.read_text(encoding="utf-8").strip() if tag.is_file() else None


def read_checkpoint(path: PathLike) -> Checkpoint:
    """From a file, a run folder or an address that detectron2 knows. No file can run code."""
    if Path(path).is_dir():
        found = last_checkpoint(path) or Path(path) / FINAL
        if not found.is_file():
            raise InputError(f"{path} holds no checkpoint; name a run folder from `eigencontour train`")
        path = found
    local = Path(PathManager.get_local_path(str(path)) if "://" in str(path) else path)
    if not local.is_file():
        raise InputError(f"{path}: no such checkpoint or run folder")
    try:
        if local.suffix == ".pkl":
            with local.open("rb") as stream:
                content = _ArrayUnpickler(stream, encoding="latin1").load()
            if "model" not in content:  # Caffe2's names, which detectron2 translates
                blobs = {
                    key: value
                    for key, value in content.get("blobs", content).items()
                    if not key.endswith("_momentum")
                }
                content = {"model": blobs, "__author__": "Caffe2", "matching_heuristics": True}
        else:
            content = torch.load(local, map_location="cpu", weights_only=True)
        content = content if "model" in content else {"model": content}
        dict(content["model"].items())
    except Exception as error:  # a damaged pickle can raise nearly anything
        reason = (
            "it holds more than tensors and plain values"
            if isinstance(error, pickle.UnpicklingError)
            else "it is damaged"
        )
        raise InputError(f"{path} is not a checkpoint that can be loaded safely: {reason}") from None
    if content.get("format_version", 0) > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {content['format_version']}; upgrade eigencontour_d2 to read it"
        )
    return Checkpoint(str(path), content)


class ContourCheckpointer(DetectionCheckpointer):
    """Saves atomically, with the config inside. Loading says so when the weights do not fit."""

    def __init__(self, model: nn.Module, cfg: CfgNode, **checkpointables: Any) -> None:
        super().__init__(model, cfg.OUTPUT_DIR, **checkpointables)
        self.cfg = cfg

    def save(self, name: str, **extras: Any) -> None:
        if not self.save_to_disk:
            return
        content = {
            key: value.state_dict() for key, value in {"model": self.model, **self.checkpointables}.items()
        }
        if not all(value.isfinite().all() for value in content["model"].values()):
            raise FloatingPointError("the weights are no longer finite")
        path = Path(self.save_dir) / f"{name}.pth"
        with replacing(path) as scratch, scratch.open("wb") as stream:
            try:
                torch.save(
                    {**content, **extras, "config": self.cfg.dump(), "format_version": FORMAT_VERSION}, stream
                )
            except RuntimeError as error:  # how torch reports a failed write
                raise OSError(f"cannot write {path}; is the disk full?") from error
        write_text(path.with_name(LAST), path.name)

    def _load_file(self, filename: str) -> dict[str, Any]:
        return read_checkpoint(filename).content

    def load_weights(self, checkpoint: Checkpoint, *, whole: bool) -> None:
        """With `whole`, every weight of the model must be there. Otherwise some must: it is fine-tuning."""
        content = {**checkpoint.content, "model": checkpoint.content["model"].copy()}
        try:
            report = self._load_model(content)
        except ValueError as error:
            raise InputError(f"{checkpoint.path}: {error}") from None
        names = {name for name, _ in self.model.named_parameters()}
        missing = sorted(names.intersection(report.missing_keys))
        if len(missing) == len(names):
            raise InputError(
                f"{checkpoint.path} matches none of the model's weights; use the config it was trained with"
            )
        if whole and missing:
            raise InputError(
                f"{checkpoint.path} has no fitting value for {len(missing)} weights, such as "
                f"{missing[0]}; use the config that it was trained with, or train first"
            )
        bottom_up = {name for name in names if ".bottom_up." in name}
        if 2 * len(bottom_up.intersection(missing)) > len(
            bottom_up
        ):  # it would stay random, and partly frozen
            raise InputError(f"{checkpoint.path} has another backbone; use the config it was trained with")
        if missing:
            logger.info("%d of %d weights start afresh, such as %s", len(missing), len(names), missing[0])
