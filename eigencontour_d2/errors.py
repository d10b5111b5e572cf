"""The one exception for mistakes that a user can fix, and how programs report it."""

import sys
from collections.abc import Callable

HOW_TO_INSTALL = {
    "detectron2": "it is not on PyPI, so run `conda install -c conda-forge detectron2`, or `make env`",
    "onnx": "run `pip install onnx`",
    "onnxruntime": "run `pip install onnxruntime`",
}


class InputError(ValueError):
    """A file, option or config value is wrong. The message names it and says what to do."""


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
