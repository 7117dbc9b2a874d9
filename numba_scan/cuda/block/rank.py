"""Stable ranking of a block's keys by one digit.

Each warp holds a stretch of consecutive keys, 32 at a time, and has its own row of 256 counters:

1. `clear_row`, and `count_digit` for each key. Then a barrier.
2. `bin_total` for each digit, an exclusive sum of those, and `start_bin`. A counter now says where
   the warp's first key with that digit belongs in the sorted block. Then a barrier.
3. `take_rank` for each key, in the keys' order.
"""

from typing import Any

from numba import cuda, int32, uint32

from numba_scan.cuda.block.keys import BINS
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import and_three, count_bits, lane_masks, lanes_agreeing
from numba_scan.cuda.ptx.memory import registers, shared_add, shared_view
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.ptx.words import opaque


def counter_bytes(threads: int) -> int:
    return threads // 32 * BINS * 4


@device
def own_row(counters: Any) -> Any:
    # Hiding how the row's address is made stops the compiler from remaking it for every key.
    return shared_view(counters, opaque((thread_index() >> 5) * BINS * 4), int32)


@device
def clear_row(row: Any) -> None:
    lane = thread_index() & 31
    for part in range(BINS // 32):
        row[part * 32 + lane] = 0
    cuda.syncwarp()


@device
def count_digit(row: Any, digit: int32) -> None:
    shared_add(row, digit, 1)


@device
def bin_total(counters: Any, warps: int32, digit: int32) -> int32:
    """How many of the block's keys have this digit. There are none beyond the last bin."""
    total = int32(0)
    if digit < BINS:
        for warp in range(warps):
            total = int32(total + counters[warp * BINS + digit])
    return total


@device
def start_bin(counters: Any, warps: int32, digit: int32, start: int32) -> int32:
    """Turn a digit's counts into positions from `start` on, and return where they end."""
    if digit < BINS:
        for warp in range(warps):
            count = counters[warp * BINS + digit]
            counters[warp * BINS + digit] = start
            start = int32(start + count)
    return start


@device
def lanes_with_same_digit(digit: int32) -> Any:
    """The lower lanes and the higher lanes that have this lane's digit, as two masks.

    Eight ballots take the same time for any input, whereas `match.any` is slow when lanes differ.
    """
    lower, not_lower, higher = lane_masks()
    agree = registers(uint32, 8)
    for bit in unrolled(8):
        agree[bit] = lanes_agreeing(digit >> (bit & 4), 1 << (bit & 3), lower | not_lower)
    some = and_three(and_three(agree[0], agree[1], agree[2]), agree[3], agree[4])
    others = and_three(agree[5], agree[6], agree[7])
    return and_three(some, others, lower), uint32(some & others & higher)


@device
def take_rank(row: Any, digit: int32) -> int32:
    """The position of this lane's key in the sorted block.

    An atomic add would be shorter, but CUDA promises no order among lanes, so it is not stable.
    """
    lower, higher = lanes_with_same_digit(digit)
    rank = int32(row[digit] + count_bits(lower))
    cuda.syncwarp()  # all lanes with this digit read its counter before the last one moves it on
    if higher == 0:
        row[digit] = rank + 1
    cuda.syncwarp()
    return rank
