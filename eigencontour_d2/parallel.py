"""Serial numba kernels, and the threads that run them side by side."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile serially: numba's own threads would kill forked data-loader workers."""
    import numba  # a third of a second, which programs that only map over threads need not pay

    return numba.njit(cache=True, nogil=True, error_model="numpy")(function)


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_map(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map` on all cores. It works only a few items ahead, so memory stays flat."""
    workers = core_count()
    with ThreadPoolExecutor(workers) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def map_chunks(function: Callable[[slice], Result], count: int, size: int = 2048) -> Iterator[Result]:
    """Call `function` on consecutive slices of `range(count)`, at least once."""
    if count <= size:
        return iter([function(slice(0, count))])
    return thread_map(function, (slice(start, min(start + size, count)) for start in range(0, count, size)))
