"""Training targets from outlines."""

import numpy as np
import torch
from detectron2.structures import Instances

from eigencontour_d2.shapes.code import ShapeCode
from eigencontour_d2.shapes.outlines import Outlines


def add_contour_targets(
    instances: Instances, outlines: Outlines, code: ShapeCode, which: np.ndarray | None
) -> None:
    """`which` holds each object's basis. The outlines go along, for targets that depend on predictions."""
    instances.gt_outlines = outlines
    # A data set's own boxes need not be tight, so the boxes of the encoding are kept beside them.
    instances.gt_outline_boxes, instances.gt_centres, instances.gt_coefficients = (
        torch.as_tensor(values, dtype=torch.float32, device=instances.gt_classes.device)
        for values in code.encode(outlines, which)
    )
