"""Fetches elements of any size by their indices, row by row, in pieces of up to 16 bytes."""

from typing import NamedTuple

from numba import cuda, int64

from numba_scan.cuda.block.digits import RAW_TYPES
from numba_scan.cuda.indexing import divide, thread_index
from numba_scan.cuda.ptx.memory import load, load_once, registers, store
from numba_scan.cuda.ptx.unroll import unrolled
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
    pieces: int = 0  # how many the whole target has
    units: int = 0  # how many pieces one element has
    length: int = 0  # of a row


def blocks_for(work: Gather) -> int:
    return -(-work.pieces // (THREADS * ITEMS))


def build(spec: GatherSpec) -> Kernel:
    UNIT, INDEX = spec
    Unit, Index = RAW_TYPES[UNIT], RAW_TYPES[INDEX]

    @cuda.jit
    def gather(work: Gather) -> None:
        first = int64(cuda.blockIdx.x) * (THREADS * ITEMS) + thread_index()
        pieces = registers(Unit, ITEMS)
        for item in unrolled(ITEMS):
            element, piece = divide(min(first + item * THREADS, work.pieces - 1), work.units)
            row = divide(element, work.length)[0]
            index = int64(load(work.indices + element * INDEX, Index))
            address = work.source + ((row * work.length + index) * work.units + piece) * UNIT
            pieces[item] = load_once(address, Unit)
        for item in unrolled(ITEMS):
            if first + item * THREADS < work.pieces:
                store(work.target + (first + item * THREADS) * UNIT, pieces[item])

    return Kernel(gather, (Gather(),), THREADS)
