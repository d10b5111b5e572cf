"""Batches that are mostly of windows seen before, whose frozen features need not be worked out again."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

import numpy as np

Batch = list[dict[str, Any]]


def replayed(batches: Iterable[Batch], size: int, fresh: int, room: int) -> Iterator[Batch]:
    """Each batch of `size` has `fresh` new inputs, and draws the others from the last `room`."""
    inputs = chain.from_iterable(batches)
    seen: deque[dict[str, Any]] = deque(maxlen=room)
    while True:
        old = [seen[index] for index in np.random.permutation(len(seen))[: size - fresh]]
        new = list(islice(inputs, size - len(old)))
        seen.extend(new)
        yield new + old
