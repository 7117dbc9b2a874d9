"""Index arithmetic for kernels. Numba widens every integer to 64 bits unless it is cast back."""

from typing import Any

from numba import cuda, int32, int64, uint32, uint64

from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import leading_zeros
from numba_scan.cuda.ptx.words import opaque


@device
def thread_index() -> int32:
    return int32(cuda.threadIdx.x)


@device
def bit_length(word: uint64) -> int32:
    high = uint32(uint64(word) >> uint64(32))
    return int32(64 - leading_zeros(high) if high else 32 - leading_zeros(uint32(word)))


@device
def divide(index: int64, length: int64) -> Any:
    """Quotient and remainder of non-negative numbers, as cheaply as their size allows."""
    if index < length:
        quotient = int64(0)
    elif index >> 32:
        quotient = int64(uint64(index) // uint64(length))
    else:
        quotient = int64(uint32(uint32(index) // uint32(length)))
    quotient = opaque(quotient)  # or all that follows is compiled once for each branch
    return quotient, index - quotient * length
