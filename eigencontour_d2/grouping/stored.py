"""Checked access to the arrays of a saved classifier."""

from collections.abc import Mapping

import numpy as np

MAX_MAGNITUDE = 1e9  # far above any learned value, and low enough that products stay finite


def numbers(arrays: Mapping[str, np.ndarray], name: str, *shape: int | None) -> np.ndarray:
    """The array `name`, which must have this shape (None allows any length). Raises ValueError."""
    if name not in arrays:
        raise ValueError(f"{name} is missing")
    array = arrays[name]
    if array.ndim != len(shape) or any(n not in (None, m) for n, m in zip(shape, array.shape, strict=True)):
        raise ValueError(f"{name} has the shape {array.shape}")
    if array.dtype.kind not in "fi" or not (np.abs(array) < MAX_MAGNITUDE).all():
        raise ValueError(f"{name} holds something other than ordinary numbers")
    return np.ascontiguousarray(array, np.float32)


def class_numbers(arrays: Mapping[str, np.ndarray], name: str, class_count: int) -> np.ndarray:
    labels = numbers(arrays, name, None).astype(np.intp)
    if ((labels < 0) | (labels >= class_count)).any():
        raise ValueError(f"{name} refers to a class that is not listed")
    return labels


def texts(arrays: Mapping[str, np.ndarray], name: str) -> list[str]:
    if name not in arrays or arrays[name].dtype.kind != "U" or arrays[name].ndim != 1:
        raise ValueError(f"{name} is not a list of text")
    return arrays[name].tolist()
