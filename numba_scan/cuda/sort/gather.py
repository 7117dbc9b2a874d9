"""Fetches elements of any size by their indices, row by row."""

from typing import NamedTuple

from numba import cuda, int64

from numba_scan.cuda.block.digits import RAW_TYPES
from numba_scan.cuda.indexing import divide, thread_index
from numba_scan.cuda.ptx.memory import load, load_once_if, registers, store
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.ptx.words import reinterpret
from numba_scan.cuda.runtime.compiler import Kernel

THREADS, ITEMS = 256, 4


class GatherSpec(NamedTuple):
    unit: int  # elements move in pieces of this many bytes
    index_size: int


class Gather(NamedTuple):
    """`target[row, i] = source[row, indices[row, i]]`."""

    target: int = 0
    source: int = 0
    indices: int = 0
    pieces: int = 0  # in the whole target
    units: int = 0  # in one element
    target_length: int = 0  # of a row, of the indices too
    source_length: int = 0
    otherwise: int = 0  # the bits of each piece whose index is beyond the row's end


def blocks_for(work: Gather) -> int:
    return -(-work.pieces // (THREADS * ITEMS))


def build(spec: GatherSpec) -> Kernel:
    UNIT, INDEX = spec
    Unit, Index = RAW_TYPES[UNIT], RAW_TYPES[INDEX]

    @cuda.jit
    def gather(work: Gather) -> None:
        first = int64(cuda.blockIdx.x) * (THREADS * ITEMS) + thread_index()
        pieces, otherwise = registers(Unit, ITEMS), (work.otherwise, work.otherwise)
        for item in unrolled(ITEMS):
            element, piece = divide(min(first + item * THREADS, work.pieces - 1), work.units)
            row = divide(element, work.target_length)[0]
            index = int64(load(work.indices + element * INDEX, Index))
            address = work.source + ((row * work.source_length + index) * work.units + piece) * UNIT
            exists = 0 <= index < work.source_length
            pieces[item] = load_once_if(exists, address, reinterpret(otherwise, Unit))
        for item in unrolled(ITEMS):
            if first + item * THREADS < work.pieces:
                store(work.target + (first + item * THREADS) * UNIT, pieces[item])

    return Kernel(gather, (Gather(),), THREADS)
