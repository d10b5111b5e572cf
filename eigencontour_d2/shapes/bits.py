"""Bit operations on 64-bit words, for kernels that hold 64 pixels in one."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from eigencontour_d2.parallel import kernel

ONE = np.uint64(1)
FULL = ~np.uint64(0)


@intrinsic
def count_bits(_typing: Any, _word: Any = None) -> Any:
    return types.int64(types.uint64), lambda _context, builder, _signature, args: builder.ctpop(args[0])


@kernel
def lowest_bits(count: int) -> np.uint64:
    """A word with its `count` lowest bits set; any count is allowed."""
    return FULL if count >= 64 else (ONE << np.uint64(max(count, 0))) - ONE


@kernel
def lowest_bit(word: np.uint64) -> int:
    """The position of the lowest set bit."""
    return count_bits(~word & (word - ONE))
