"""Odd-even and bitonic sorting networks, for uint32 words in registers.

Each lane holds a strip of consecutive words. A network does the same work whatever the words are.
"""

from typing import Any

from numba import int32, uint32

from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import lane_masks, min_or_max
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.ptx.words import shuffle

ITEMS = 32  # of each lane, in `bitonic_sort`
_LEVELS = 5  # ITEMS is 2 to this power


@device
def _compare_exchange(words: Any, low: int32, high: int32) -> None:
    first, second = words[low], words[high]
    words[low], words[high] = min(first, second), max(first, second)


@device
def _odd_even_merge_sort(words: Any) -> None:
    """Sort a lane's own words, with a fifth fewer comparisons than a bitonic sort takes."""
    for level in unrolled(_LEVELS):
        half = 1 << level
        for step in unrolled(_LEVELS):
            gap = half >> step
            for item in unrolled(ITEMS):
                is_lower = (item & gap != 0) == (step > 0)
                if (gap > 0) & is_lower & (item ^ (item + gap) < 2 * half):
                    _compare_exchange(words, item, item + gap)


@device
def _bitonic_merge(words: Any) -> None:
    for step in unrolled(_LEVELS):
        gap = ITEMS // 2 >> step
        for item in unrolled(ITEMS):
            if not item & gap:
                _compare_exchange(words, item, item + gap)


@device
def _partner(member: int32, mask: int32, size: int32) -> int32:
    """The lane of the group's member `member ^ mask`, or else the last lane."""
    other = int32(member ^ mask)
    return int32(thread_index() - member + other if other < size else 31)


@device
def bitonic_sort(words: Any, lanes: int32) -> None:
    """Sort the words of each group of `lanes` lanes, which is the same number for the whole warp.

    Lanes that are left over must hold words that no group's exceed. They stand in for the partners
    that a group lacks if its size is not a power of two, and their own words are lost.
    """
    lower, not_lower, _ = lane_masks()
    lane, one = thread_index() & 31, (lower | not_lower) & 1
    member = int32(uint32(lane) % uint32(lanes))
    size = lanes if lane - member + lanes <= 32 else int32(0)
    _odd_even_merge_sort(words)
    half = int32(1)
    while half < lanes:
        # Each word meets its mirror image. That leaves two bitonic halves, one below the other.
        partner, is_upper = _partner(member, 2 * half - 1, size), member & half
        for item in unrolled(ITEMS // 2):
            front, back = words[item], words[ITEMS - 1 - item]
            words[item] = min_or_max(front, shuffle(back, partner), is_upper, one)
            words[ITEMS - 1 - item] = min_or_max(back, shuffle(front, partner), is_upper, one)
        gap = int32(half >> 1)
        while gap:
            partner, is_upper = _partner(member, gap, size), member & gap
            for item in unrolled(ITEMS):
                words[item] = min_or_max(words[item], shuffle(words[item], partner), is_upper, one)
            gap = int32(gap >> 1)
        _bitonic_merge(words)
        half = int32(2 * half)


def transposition_sorter(items: int) -> Any:
    """Make `transposition_sort(words, longest)` for a warp, with an even number of `items` a lane.

    It finishes a sort that has left words out of order only within groups of up to `longest`.
    """

    @device
    def exchange_neighbours(words: Any, parity: int32) -> None:
        for item in unrolled(items - 1):
            if item & 1 == parity:
                _compare_exchange(words, item, item + 1)

    @device
    def transposition_sort(words: Any, longest: int32) -> None:
        lane, phases = thread_index() & 31, int32(0)
        while phases < longest:
            exchange_neighbours(words, 0)
            before, after = shuffle(words[items - 1], lane - 1), shuffle(words[0], lane + 1)
            exchange_neighbours(words, 1)
            if lane > 0:
                words[0] = max(words[0], before)
            if lane < 31:
                words[items - 1] = min(words[items - 1], after)
            phases = int32(phases + 2)

    return transposition_sort
