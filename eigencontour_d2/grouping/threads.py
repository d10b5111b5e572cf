"""One thread for each image. The products and filters here are so small that a library's own threads
cost more than they save: with them, an evaluation takes twice as long."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from functools import cache
from importlib import import_module

import cv2
from threadpoolctl import ThreadpoolController

from eigencontour_d2.parallel import Item, Result, thread_map


@cache
def _blas_libraries() -> ThreadpoolController:
    import_module("scipy.linalg")  # kernels multiply with SciPy's BLAS, which need not be NumPy's
    return ThreadpoolController().select(user_api="blas")


def one_blas_thread() -> AbstractContextManager:
    return _blas_libraries().limit(limits=1)


def across_cores(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`thread_map`, with BLAS and OpenCV held to one thread until it ends."""

    def limited(item: Item) -> Result:
        with one_blas_thread():  # MKL's limit holds for one thread, and OpenBLAS's for the process
            return function(item)

    opencv_threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        with one_blas_thread():
            yield from thread_map(limited, items)
    finally:
        cv2.setNumThreads(opencv_threads)
