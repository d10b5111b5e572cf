"""DatasetEvaluators over `eigencontour_d2.metrics`."""

import detectron2  # noqa: F401  (it may run `autoload`, which must not meet a half-imported module)
