"""What glibc's allocator needs to be told. On other systems these do nothing."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # glibc's names for `mallopt`


def _has_glibc() -> bool:
    return platform.libc_ver()[0] == "glibc"


def keep_freed_memory() -> None:
    """For the whole process. Otherwise every step faults its feature maps in again."""
    if _has_glibc():
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 2**25)
        libc.mallopt(M_TRIM_THRESHOLD, 2**30)


def release_freed_memory() -> None:
    """Tensors of ever new sizes leave gaps in the heap, which add up to gigabytes over a slide."""
    if _has_glibc():
        ctypes.CDLL(None).malloc_trim(0)
