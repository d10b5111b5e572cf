"""Training, prediction and export with torch."""

import detectron2  # noqa: F401  (it may run `autoload`, which must not meet a half-imported module)
