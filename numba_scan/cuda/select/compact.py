"""Copies out, in their order, the keys of each row that come no later than a given one.

Where blocks share a row, a first launch counts the keys of each block, and a second writes them.
"""

from typing import NamedTuple

from numba import cuda, int32, int64, uint16, uint32

from numba_scan.cuda.block.scans import block_exclusive_sum
from numba_scan.cuda.indexing import divide, thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import count_bits, lowest_bit
from numba_scan.cuda.ptx.memory import load, registers, shared, store
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.select.rank import PICKS, RankSpec
from numba_scan.cuda.select.strips import (
    Rows,
    TopK,
    cut_to,
    length_of,
    reader,
    share_of,
    strip_length,
)


class Compaction(NamedTuple):
    bounds: int = 0  # the indices that `rank` found for the k-th keys
    row_blocks: int = 0
    counts: int = 0  # an int64 for each block
    only_counts: int = 0


def build(spec: RankSpec) -> Kernel:
    keys, shape, _, HAS_LENGTHS = spec
    Raw, Key, SIZE, STRIP = keys.raw_type, keys.radix_type, keys.size, strip_length(keys)
    THREADS, TILE = shape.threads, shape.threads * STRIP
    row_at, key_at, load_strip, _, up_to = reader(keys)

    @device
    def exclusive_sum(value: int64) -> tuple[int64, int64]:
        sums = block_exclusive_sum(value, THREADS // 32, shared(int64, 32))
        cuda.syncthreads()
        return sums

    @cuda.jit
    def compact(rows: Rows, top: TopK, this: Compaction) -> None:
        block, thread, strip = int64(cuda.blockIdx.x), thread_index(), registers(Key, STRIP)
        number, share = divide(block, this.row_blocks)
        length = length_of(rows, top.lengths, number) if HAS_LENGTHS else rows.length
        if HAS_LENGTHS and share == 0 and not this.only_counts:  # a stable sort leaves this last
            for slot in range(number * top.k + length + thread, (number + 1) * top.k, THREADS):
                store(top.values + slot * SIZE, Raw(rows.padding))
                store(top.indices + slot * 8, int64(-1))
        if HAS_LENGTHS and length == 0:
            return
        row = cut_to(row_at(rows, number), length)
        last = row.first + load(this.bounds + number * PICKS * 8, int64)
        bound, kept = key_at(row, last), 0
        if not this.only_counts:
            for earlier in range(block - share + thread, block, THREADS):
                kept += load(this.counts + 8 * earlier, int64)
            kept = exclusive_sum(kept)[1]

        first, end = share_of((row.end - 1) // TILE + 1, share, this.row_blocks)
        listed = shared(uint16, TILE)  # where in a tile its wanted keys lie
        for tile in range(first, end):
            start = tile * TILE + thread * STRIP
            present = load_strip(row, start, strip)
            wanted = uint32(present & up_to(strip, start, bound, last))
            if this.only_counts:
                kept += count_bits(wanted)
            elif cuda.syncthreads_or(int32(wanted != 0)):
                within, total = exclusive_sum(int64(count_bits(wanted)))
                while wanted:
                    listed[within] = thread * STRIP + lowest_bit(wanted)
                    wanted, within = uint32(wanted & (wanted - 1)), within + 1
                cuda.syncthreads()
                for index in range(thread, total, THREADS):  # so that the stores are coalesced
                    position = tile * TILE + listed[index]
                    slot = number * top.k + kept + index
                    store(top.values + slot * SIZE, load(row.address + position * SIZE, Raw))
                    store(top.indices + slot * 8, position - row.first)
                kept += total
        if this.only_counts:
            total = exclusive_sum(kept)[1]
            if thread == 0:
                store(this.counts + 8 * block, total)

    return Kernel(compact, (Rows(), TopK(), Compaction()), THREADS, shape.blocks_per_sm)
