"""Data set registration, mappers and augmentations."""

import detectron2  # noqa: F401  (it may run `autoload`, which must not meet a half-imported module)
