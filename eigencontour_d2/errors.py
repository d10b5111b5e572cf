"""The one exception for mistakes that a user can fix, and how programs report it."""

import sys
from collections.abc import Callable

HOW_TO_INSTALL = {
    "detectron2": "it is not on PyPI, so run `conda install -c conda-forge detectron2`, or `make env`",
    "torch": "it comes with detectron2, so run `conda install -c conda-forge detectron2`, or `make env`",
    **{name: f"run `pip install {name}`" for name in ("onnx", "onnxruntime", "timm", "rasterio", "roifile")},
}


class InputError(ValueError):
    """A file, option or config value is wrong. The message names it and says what to do.

    >>> try:
    ...     read_dataset("missing.json")
    ... except InputError as error:
    ...     print(error)
    missing.json: No such file or directory
    """


def check_version(source: object, version: int, newest: int) -> None:
    if version > newest:
        raise InputError(f"{source} has format version {version}; upgrade eigencontour_d2 to read it")


def exit_status(job: Callable[[], int | None]) -> int:
    """Run a program's job, turning a user's mistake into one message and status 2."""
    try:
        return job() or 0
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        return 141
    except (InputError, OSError) as error:
        message = str(error)
    except MemoryError:
        message = "there is not enough memory for this input"
    except ModuleNotFoundError as error:
        if error.name not in HOW_TO_INSTALL:
            raise
        message = f"this needs {error.name}; {HOW_TO_INSTALL[error.name]}"
    print(f"error: {message}", file=sys.stderr)
    return 2
