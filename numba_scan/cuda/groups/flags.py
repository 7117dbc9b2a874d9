"""Turns a *stretch* of 1,024 elements into bits, a word for each lane of a warp.

A bit says that an element is not zero, or for runs that it is the last of its run.
"""

from typing import Any, NamedTuple

from numba import int32, int64, uint32

from numba_scan.core.dtypes import DType
from numba_scan.cuda.arguments import Vector
from numba_scan.cuda.dialect import dialect
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import ballot
from numba_scan.cuda.ptx.memory import load, registers
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.ptx.words import register_count, shuffle
from numba_scan.operators.casts import reader, stored_types
from numba_scan.operators.dialect import Compiled
from numba_scan.operators.neighbours import compiled_difference_test

STRETCH = 32 * 32
_LOADED_WORDS = 16  # that a thread has in flight


class FlagCode(NamedTuple):
    find: Compiled  # (vector, the stretch's first element) -> this lane's word. All lanes call it.
    differ: Compiled  # (stored element, the next one) -> whether a run ends between them


def flag_code(dtype: DType, runs: bool, equal_nan: bool, architecture: int) -> FlagCode:
    (Flag,), decode = stored_types((dtype,)), reader(dtype, dtype, dialect(architecture))
    differ = compiled_difference_test(dtype, equal_nan, dialect(architecture))
    RUNS, BYTES = runs, dtype.itemsize
    BATCH = _LOADED_WORDS // register_count(Flag)
    LOADED, BATCHES = BATCH + RUNS, 32 // BATCH

    @device
    def test(own: Any, following: Any) -> uint32:
        return ballot(differ(own, following) if RUNS else decode(own) != 0)

    @device
    def in_contiguous(start: int64) -> uint32:
        """The whole stretch is there, and so is a warp's width beyond it."""
        lane, word, values = int32(thread_index() & 31), uint32(0), registers(Flag, LOADED)
        address = start + lane * BYTES
        for batch in unrolled(BATCHES):
            for turn in unrolled(LOADED):
                values[turn] = load(address + 32 * BYTES * (batch * BATCH + turn), Flag)
            for turn in unrolled(BATCH):
                following = own = values[turn]
                if RUNS:  # the last lane's neighbour is the first lane's next value
                    following = shuffle(own if lane else values[turn + 1], lane + 1)
                bits = test(own, following)
                word = bits if lane == batch * BATCH + turn else word
        return word

    @device
    def in_any(start: int64, stride: int64, last: int32) -> uint32:
        """Element `last` stands in for any later one."""
        lane, word = int32(thread_index() & 31), uint32(0)
        for turn in range(32):
            place = int32(32 * turn + lane)
            own = load(start + min(place, last) * stride, Flag)
            bits = test(own, load(start + min(int32(place + 1), last) * stride, Flag))
            word = bits if lane == turn else word
        return word

    @device
    def find(flags: Vector, first: int64) -> uint32:
        lane, stride = int32(thread_index() & 31), flags.stride
        start, remaining = flags.address + first * stride, flags.length - first
        if stride == BYTES and remaining >= STRETCH + 32:
            return in_contiguous(start)
        if remaining <= 0:
            return uint32(0)
        last = int32(min(remaining - 1, STRETCH))
        word = in_any(start, stride, last)
        last_bit = int32(last - 32 * lane)
        if last_bit < 0:
            return uint32(0)
        if last_bit < 32:  # the array ends here, and so does its last run
            word = uint32(word & ((2 << last_bit) - 1) | RUNS << last_bit)
        return word

    return FlagCode(find, differ)
