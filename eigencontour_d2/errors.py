"""The one exception for mistakes that a user can fix, and how programs report it."""

import sys
from collections.abc import Callable

DETECTRON2_HELP = (
    "this needs detectron2, which is not on PyPI. Run `conda install -c conda-forge detectron2`, "
    "or `make env` in a clone of this project"
)


class InputError(ValueError):
    """A file, option or config value is wrong. The message names it and says what to do."""


def exit_status(job: Callable[[], int | None]) -> int:
    """Run a program's job, turning a user's mistake into one message and status 2."""
    try:
        return job() or 0
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    except (InputError, OSError) as error:
        message = str(error)
    except ModuleNotFoundError as error:
        if error.name != "detectron2":
            raise
        message = DETECTRON2_HELP
    print(f"error: {message}", file=sys.stderr)
    return 2
