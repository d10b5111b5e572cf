"""Serial numba kernels, and the threads that run them side by side."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from importlib import import_module
from threading import Lock
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
_opencv_lock = Lock()
_opencv_counts: list[int] = []


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile serially: numba's own threads would kill forked data-loader workers."""
    import numba  # a third of a second, which programs that only map over threads need not pay

    # No kernel is passed as a function, and that wrapper would take time to compile.
    options: dict[str, Any] = {"no_cfunc_wrapper": True, "nogil": True, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # there is no folder to write in, so each process compiles for itself
        return numba.njit(**options)(function)


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_map(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int | None = None
) -> Iterator[Result]:
    """`map` on all cores, or on `workers`. It works only a few items ahead, so memory stays flat."""
    workers = workers or core_count()
    with ThreadPoolExecutor(workers) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


@cache
def _blas_libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    import_module("scipy.linalg")  # kernels multiply with SciPy's BLAS, which need not be NumPy's
    return ThreadpoolController().select(user_api="blas")


def one_blas_thread() -> AbstractContextManager:
    return _blas_libraries().limit(limits=1)


@contextmanager
def one_opencv_thread() -> Iterator[None]:
    """OpenCV's idle threads spin on the cores that a network needs next, which can halve its speed."""
    import cv2

    with _opencv_lock:  # the count is the process's, so only the last thread to leave restores it
        _opencv_counts.append(cv2.getNumThreads())
        cv2.setNumThreads(1)
    try:
        yield
    finally:
        with _opencv_lock:
            cv2.setNumThreads(_opencv_counts.pop())


def across_cores(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`thread_map`, with BLAS and OpenCV held to one thread: theirs would only compete with ours."""

    def limited(item: Item) -> Result:
        with one_blas_thread():  # MKL's limit holds for one thread, and OpenBLAS's for the process
            return function(item)

    with one_blas_thread(), one_opencv_thread():
        yield from thread_map(limited, items)


def map_chunks(function: Callable[[slice], Result], count: int, size: int = 2048) -> Iterator[Result]:
    """Call `function` on consecutive slices of `range(count)`, at least once."""
    if count <= size:
        return iter([function(slice(0, count))])
    return across_cores(function, (slice(start, min(start + size, count)) for start in range(0, count, size)))
