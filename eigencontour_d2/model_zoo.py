"""The shipped configs, by name."""

import io
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from detectron2.config import CfgNode, get_cfg

from eigencontour_d2.config import add_eigencontour_config
from eigencontour_d2.data.builtin import register_builtin_datasets
from eigencontour_d2.engine.settings import Config
from eigencontour_d2.errors import InputError
from eigencontour_d2.files import PathLike

_PACKAGE = Path(__file__).parent
# Inside the package in a wheel, and beside it in a clone.
CONFIG_ROOT = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"

# The one piece of Python in detectron2's own configs: RetinaNet's anchor sizes.
_RETINANET_SIZES = re.compile(
    r'!!python/object/apply:eval \["'
    r'\[\[x, x \* 2\*\*\(1\.0/3\), x \* 2\*\*\(2\.0/3\) \] for x in \[([\d, ]+)\]\]"\]'
)


class _ConfigReader(CfgNode):
    """Spells out those sizes, so that stock configs load with evaluation turned off."""

    @classmethod
    def _open_cfg(cls, filename: str) -> io.StringIO:
        def spelled_out(match: re.Match[str]) -> str:
            return str([[int(size) * 2 ** (step / 3) for step in range(3)] for size in match[1].split(",")])

        return io.StringIO(_RETINANET_SIZES.sub(spelled_out, Path(filename).read_text(encoding="utf-8-sig")))


def config_names() -> list[str]:
    files = (path.relative_to(CONFIG_ROOT) for path in CONFIG_ROOT.rglob("*.yaml"))
    return sorted(path.with_suffix("").as_posix() for path in files if not path.name.startswith("Base-"))


def config_file(name: PathLike) -> Path:
    """A config's file, from a path or from a shipped name such as `default` or `COCO/paper`."""
    for path in (Path(name), CONFIG_ROOT / name, CONFIG_ROOT / f"{name}.yaml"):
        if path.suffix in (".yaml", ".yml") and path.is_file():
            return path
    shipped = ", ".join(config_names())
    raise InputError(f"there is no config {str(name)!r}. Name a .yaml file, or one of: {shipped}")


def get_config(
    name: PathLike | CfgNode | None = "default", overrides: Mapping[str, Any] | Sequence[Any] = ()
) -> Config:
    """A config for detectron2 or for this plugin. No config file can run code.

    It also registers the COCO files below DETECTRON2_DATASETS, each under its path.

    Args:
        name: a shipped name, a .yaml file, or a config to copy. With None, every key has its default.
        overrides: config values by key, or as a list of keys and values in turn.

    >>> cfg = get_config("demo", {"INPUT.WINDOW": 96})
    >>> cfg.MODEL.WEIGHTS = "run/model_final.pth"  # the keys that nobody has set follow the weights
    >>> cfg.INPUT.WINDOW, cfg.MODEL.ROI_HEADS.NUM_CLASSES
    (96, 5)
    """
    cfg = Config.thawed(name) if isinstance(name, CfgNode) else get_cfg()
    add_eigencontour_config(cfg)
    register_builtin_datasets()
    if isinstance(name, str | os.PathLike):
        path = config_file(name)
        try:
            cfg.merge_from_other_cfg(_ConfigReader.load_yaml_with_base(str(path), allow_unsafe=False))
        except (AssertionError, KeyError, ValueError, TypeError, AttributeError, yaml.YAMLError) as error:
            raise InputError(f"{path}: {' '.join(str(error).split())}") from None
    if not isinstance(overrides, Mapping):
        if len(overrides) % 2:
            raise InputError(f"config overrides come as KEY VALUE pairs, but these do not: {list(overrides)}")
        overrides = dict(zip(overrides[::2], overrides[1::2], strict=True))
    cfg.override(overrides)
    return cfg
