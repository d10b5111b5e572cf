"""Networks. `add_eigencontour_config` puts them in detectron2's registries."""

import detectron2  # noqa: F401  (it may run `autoload`, which must not meet a half-imported module)
