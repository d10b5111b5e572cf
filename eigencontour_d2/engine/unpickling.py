"""Reading pickled weights without running anything that the file names.

A pickle is first read into inert records. Arrays and tensors are then built from those, with their
bounds checked. The file never gets hold of a real one, whose methods it could misuse.
"""

import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch

SAFE_TORCH = "2.10"  # before it, `weights_only` lets a file run code: CVE-2025-32434, CVE-2026-24747
_STORAGES = {"Float": "float32", "Double": "float64", "Half": "float16", "Byte": "uint8", "Char": "int8"}


class _Call:
    """What a pickle asks for: `name(*args)`, and then a `state`."""

    name, state = "", ()

    def __init__(self, *args: Any) -> None:
        self.args = args

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return OrderedDict if name == "OrderedDict" else type(name, (_Call,), {"name": name})

    def persistent_load(self, reference: Any) -> Any:
        return reference


def _load(stream: IO[bytes], storage: Callable[[str, str], torch.Tensor] | None = None) -> Any:
    def built(value: Any) -> Any:
        if isinstance(value, dict):  # in place, to keep the `_metadata` of a state dict
            value.update({key: built(entry) for key, entry in value.items()})
        if isinstance(value, list | tuple):
            return type(value)(map(built, value))
        if not isinstance(value, _Call):
            return value
        match value.name, built(value.args), built(value.state):
            case "_rebuild_tensor_v2", ((_, kind, key, *_), offset, size, stride, *_), _ if storage:
                return storage(kind.name.removesuffix("Storage"), key).as_strided(size, stride, offset)
            case "_rebuild_parameter", (tensor, *_), _:
                return tensor
            case "encode", (text, "latin1"), _:
                return text.encode("latin1")
            case "dtype", (code, *_), (_, byte_order, *_):
                return np.dtype(code).newbyteorder(byte_order)
            case "_reconstruct", _, (_, shape, dtype, is_fortran, content):
                return _array(content, dtype).reshape(shape, order="F" if is_fortran else "C")
            case "_frombuffer", (content, dtype, shape, order), _:
                return _array(content, dtype).reshape(shape, order=order)
            case "scalar", (dtype, content), _:
                return _array(content, dtype)[0]
        raise pickle.UnpicklingError(f"it asks for {value.name}")

    return built(_Unpickler(stream, encoding="latin1").load())


def _array(content: bytes | str, dtype: np.dtype) -> np.ndarray:
    """Python 2 wrote bytes as text. NumPy refuses to make an array of objects from either."""
    return np.frombuffer(content.encode("latin1") if isinstance(content, str) else content, dtype).copy()


def load_weights_file(path: Path) -> Any:
    """The content of a `.pkl` file of NumPy arrays, or of a file from `torch.save`."""
    if path.suffix == ".pkl":
        with path.open("rb") as stream:
            return _load(stream)
    if torch.__version__ >= SAFE_TORCH:
        return torch.load(path, map_location="cpu", weights_only=True)
    with zipfile.ZipFile(path) as archive:
        folder = archive.namelist()[0].partition("/")[0]

        @cache
        def storage(kind: str, key: str) -> torch.Tensor:
            dtype = getattr(torch, _STORAGES.get(kind, kind.lower()))
            content = bytearray(archive.read(f"{folder}/data/{key}"))
            # A tensor over a buffer cannot grow, so no view of it can reach past its end.
            return torch.frombuffer(content, dtype=dtype) if content else torch.empty(0, dtype=dtype)

        return _load(archive.open(f"{folder}/data.pkl"), storage)
