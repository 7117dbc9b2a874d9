"""Sums and minima of unsigned integers, over a warp or a block. Every thread gets the result."""

from typing import Any

from numba import cuda, int32, uint32, uint64

from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import reduce_add, reduce_min
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.ptx.words import same_type, shuffle


@device
def _add_by_shuffles(word: uint32) -> uint32:
    for level in range(5):
        word = uint32(word + shuffle(word, thread_index() ^ (1 << level)))
    return word


@device
def least_of_lanes(value: Any, lanes: int32 = 32) -> Any:
    """The least `value` in each aligned group of `lanes` lanes. Every lane must take part."""
    for level in unrolled(5):
        if 1 << level < lanes:
            value = min(value, shuffle(value, thread_index() ^ (1 << level)))
    return value


@device
def greatest_of_lanes(value: Any) -> Any:
    return same_type(~least_of_lanes(same_type(~value, value)), value)


def warp_adder(architecture: int) -> Any:
    """Make `warp_total(word)` for uint32."""
    return reduce_add if architecture >= 80 else _add_by_shuffles


def warp_minimizer(Word: Any, architecture: int) -> Any:
    """Make `warp_minimum(word)` for uint32 or uint64."""
    minimum = reduce_min if architecture >= 80 else least_of_lanes

    @device
    def minimum_by_halves(word: uint64) -> uint64:
        own_high = uint32(word >> uint64(32))
        high = minimum(own_high)
        low = minimum(uint32(word) if own_high == high else uint32(-1))
        return uint64(high) << uint64(32) | uint64(low)

    return minimum if Word == uint32 else minimum_by_halves


def warp_range_finder(Key: Any, count: int, architecture: int) -> Any:
    """Make `warp_range(keys)`: the least and the greatest of `count` keys in each lane."""
    warp_minimum = warp_minimizer(Key, architecture)

    @device
    def warp_range(keys: Any) -> Any:
        least = greatest = keys[0]
        for item in unrolled(count):
            least, greatest = min(least, keys[item]), max(greatest, keys[item])
        return warp_minimum(least), Key(~warp_minimum(Key(~greatest)))

    return warp_range


def block_minimizer(Word: Any, architecture: int) -> Any:
    """Make `block_minima(first, second, partials)`, which finds two minima with one barrier.

    `partials` is shared memory for 64 words. Its next use must be beyond another barrier.
    """
    warp_minimum = warp_minimizer(Word, architecture)

    @device
    def block_minima(first: Any, second: Any, partials: Any) -> Any:
        lane, warp = thread_index() & 31, thread_index() >> 5
        first, second = warp_minimum(first), warp_minimum(second)
        if lane == 0:
            partials[warp], partials[warp + 32] = first, second
        cuda.syncthreads()
        other = min(lane, (cuda.blockDim.x >> 5) - 1)
        return warp_minimum(partials[other]), warp_minimum(partials[other + 32])

    return block_minima
