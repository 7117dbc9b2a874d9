"""`repeat`. Threads share out the results, so the work is even however the counts are spread.

A result's source is the first whose copies end after it, which is a binary search. Each lane of a
warp searches all the ends once, for positions that are 32 apart. The results between two of those
positions then need only search between the two answers.
"""

from typing import NamedTuple

from numba import cuda, int64

from numba_scan.core.dtypes import POSITIONS, DType
from numba_scan.cuda.arguments import Vector
from numba_scan.cuda.block.keys import RAW_TYPES
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import load, store
from numba_scan.cuda.ptx.words import shuffle
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.operators.casts import POSITION_TYPES

THREADS = 256
ROUNDS = 31  # of a warp. The last lane's search is only where the last round ends.
TILE = THREADS * ROUNDS


class ExpansionSpec(NamedTuple):
    size: int  # of an element, in bytes
    counts_positions: bool  # whether the source is `Planner.positions`

    @classmethod
    def of(cls, source: DType) -> "ExpansionSpec":
        return cls(source.itemsize, source in POSITIONS)


@device
def source_of(position: int64, ends: int64, low: int64, high: int64) -> int64:
    """The first source from `low` on whose copies end after `position`, or else `high`."""
    while low < high:
        middle = (low + high) >> 1
        if load(ends + 8 * middle, int64) > position:
            high = middle
        else:
            low = middle + 1
    return low


def build(spec: ExpansionSpec) -> Kernel:
    SIZE = spec.size
    Element = POSITION_TYPES[POSITIONS[SIZE == 8]] if spec.counts_positions else RAW_TYPES[SIZE]

    @cuda.jit
    def expand(target: Vector, source: Vector, ends: int64) -> None:
        lane = thread_index() & 31
        first = int64(cuda.blockIdx.x) * TILE + (thread_index() - lane) * ROUNDS
        bound = source_of(first + 32 * lane, ends, 0, source.length)
        for turn in range(ROUNDS):
            position = first + 32 * turn + lane
            index = source_of(position, ends, shuffle(bound, turn), shuffle(bound, turn + 1))
            if position < target.length and index < source.length:
                value = load(source.address + index * source.stride, Element)
                store(target.address + position * target.stride, value)

    return Kernel(expand, (Vector(), Vector(), 0), THREADS)
