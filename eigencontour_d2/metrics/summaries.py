"""Single figures from many scores: AUC-F, and the AP that given IoUs allow."""

from collections.abc import Sequence

import numpy as np

from eigencontour_d2.metrics.average_precision import IOU_THRESHOLDS, RECALL_LEVELS


def curve_mean(dims: Sequence[int], values: Sequence[float] | np.ndarray) -> float:
    """The trapezoid mean over rising `dims`. Of F, it is AUC-F.

    >>> curve_mean([3, 6, 12], [10, 40, 40])
    35.0
    """
    heights = np.asarray(values, np.float64)
    if len(dims) == 1:
        return float(heights[0])
    return float(np.average((heights[1:] + heights[:-1]) / 2, weights=np.diff(dims)))


def ap_ceiling(ious: np.ndarray) -> np.ndarray:
    """COCO's mask AP, in percent, if each object of a class is found once, and best IoU first.

    The objects lie along the last axis.
    """
    recalls = (ious[..., None] >= IOU_THRESHOLDS).mean(axis=-2)
    levels_reached = np.where(recalls > 0, np.searchsorted(RECALL_LEVELS, recalls, "right"), 0)
    return 100 * levels_reached.mean(axis=-1) / len(RECALL_LEVELS)
