"""The shipped configs, by name."""

import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml  # type: ignore[import-untyped]
from detectron2.config import CfgNode, get_cfg

from eigencontour_d2.config import add_eigencontour_config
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
    raise InputError(
        f"there is no config {str(name)!r}. Name a .yaml file, or one of: {', '.join(config_names())}"
    )


def base_config() -> CfgNode:
    cfg = get_cfg()
    add_eigencontour_config(cfg)
    return cfg


def get_config(name: PathLike = "default", overrides: Sequence[Any] = ()) -> CfgNode:
    """A config by name or path, with `overrides` as KEY VALUE pairs. No config file can run code."""
    cfg, path = _ConfigReader(base_config()), config_file(name)
    try:
        cfg.merge_from_file(str(path), allow_unsafe=False)
    except (AssertionError, KeyError, ValueError, TypeError, AttributeError, yaml.YAMLError) as error:
        raise InputError(f"{path}: {' '.join(str(error).split())}") from None
    override(cfg, overrides)
    return CfgNode(cfg)


def override(cfg: CfgNode, pairs: Sequence[Any]) -> None:
    if len(pairs) % 2:
        raise InputError(
            f"config overrides come as KEY VALUE pairs, but these do not: {' '.join(map(str, pairs))}"
        )
    for key, value in zip(pairs[::2], pairs[1::2], strict=True):
        # yacs refuses `5` for a float key.
        spellings = [value, f"{value}.0"] if str(value).isdecimal() else [value]
        errors = []
        for spelling in spellings:
            try:
                cfg.merge_from_list([key, spelling])
                break
            except (AssertionError, KeyError, ValueError, TypeError) as error:
                errors.append(error)
        else:
            raise InputError(f"cannot set {key} to {value}: {errors[0]}")
