"""Telling a sharper photo from a wider view, by trying the scales that each would need."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import product

import numpy as np

from eigencontour_d2.inference.predictions import Predictions

PROBES = 2  # windows along each axis
PROBE_SIDE = 768  # at most, in the network's pixels
CELLS = 256  # along a window
SURENESS = 5  # the power of a score in `evidence`
# A model still finds much in a photo that is too enlarged, but little in a view that is too shrunk. So the
# frame's evidence counts for more, by this power of the scales' ratio.
FRAME_POWER, MAX_FRAME_WEIGHT = 0.25, 1.5
USUAL_WEIGHT = 1.3  # of the usual trained scale, against the other trained ones


def probe_windows(size: tuple[int, int], side: int) -> np.ndarray:
    """(n, 4) parts of an image. Every scale is tried on the same ones, as some hold more objects."""
    spans = []
    for length in size:
        count = min(PROBES, math.ceil(length / side))
        middles = (np.arange(count) + 0.5) * length / count
        starts = (middles - side / 2).clip(0, max(length - side, 0)).astype(int)
        spans.append([(start, min(start + side, length)) for start in starts])
    return np.array([(x0, y0, x1, y1) for (y0, y1), (x0, x1) in product(*spans)])


def evidence(looks: Iterable[Predictions], windows: np.ndarray) -> float:
    """How much of these windows the model takes, surely, for objects. At a wrong scale it is less."""
    covered = 0.0
    for found, window in zip(looks, windows, strict=True):
        objects = found.objects(0.1)[::-1]
        shares = (objects.boxes.reshape(-1, 2, 2) - window[:2]) / (window[2:] - window[:2])
        boxes = (CELLS * shares.clip(0, 1)).round().astype(int)
        # Each cell counts once, for its surest box, or a heap of doubtful ones would pass for sure.
        scores = np.zeros((CELLS, CELLS))
        for ((x0, y0), (x1, y1)), score in zip(boxes, objects.scores, strict=True):
            scores[y0:y1, x0:x1] = score
        covered += float((scores**SURENESS).mean())
    return covered


def likeliest_scale(
    by_frame: float | None, trained: Sequence[float], evidence_at: Callable[[float], float]
) -> float:
    """`trained` starts with the usual scale. The others are tried only if the frame's has lost."""
    usual, tried = trained[0], cache(evidence_at)
    if by_frame:
        weight = min(max(usual / by_frame, by_frame / usual) ** FRAME_POWER, MAX_FRAME_WEIGHT)
        if weight * tried(by_frame) >= tried(usual):
            return by_frame
    return max(trained, key=lambda scale: tried(scale) * (USUAL_WEIGHT if scale == usual else 1))
