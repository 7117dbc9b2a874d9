"""The first few keys of short rows: some lanes hold a row, and take its least key out k times."""

from typing import Any, NamedTuple

from numba import cuda, int32, int64, uint32

from numba_scan.core.keys import KeyFormat
from numba_scan.cuda.block.keys import radix_key_function
from numba_scan.cuda.block.reductions import least_of_lanes
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import lowest_bit
from numba_scan.cuda.ptx.memory import load, load_if, registers, store
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.select.strips import Rows, TopK, length_of

THREADS = 128


class ShortSpec(NamedTuple):
    keys: KeyFormat
    items: int  # the keys that a lane holds, up to 32


def build(spec: ShortSpec) -> Kernel:
    keys, ITEMS = spec
    Raw, Key, SIZE = keys.raw_type, keys.radix_type, keys.size
    radix_key_of = radix_key_function(keys)

    @device
    def first_equal(held: Any, remaining: uint32, key: Any) -> int32:
        """The first of the `remaining` items that equals `key`, or else 32."""
        mask = uint32(0)
        for item in unrolled(ITEMS):
            if held[item] == key:
                mask = uint32(mask | 1 << item)
        return lowest_bit(mask & remaining)

    @cuda.jit
    def short_rows(rows: Rows, top: TopK, lane_bits: int64) -> None:
        """A row is striped over `2**lane_bits` lanes."""
        thread, shift = thread_index(), int32(lane_bits & 7)
        lanes, row = int32(1 << shift), (int64(cuda.blockIdx.x) * THREADS + thread) >> shift
        lane = int32(thread & (lanes - 1))
        length = int32(length_of(rows, top.lengths, row) if row < rows.total else 0)
        owned = int32((length - lane + lanes - 1) >> shift)
        source, held = rows.address + (row * rows.length + lane) * SIZE, registers(Key, ITEMS)
        for item in unrolled(ITEMS):
            held[item] = load_if(
                item < owned, source + int32(item * SIZE) * lanes, Raw(rows.padding)
            )
        for item in unrolled(ITEMS):
            held[item] = radix_key_of(Raw(held[item]), rows.flip)

        # A key that has been taken is replaced by the greatest radix key. Real keys can have that
        # value too, so `remaining` has a bit for each key that is still to be taken.
        remaining = uint32((1 << owned) - 1)
        for slot in range(row * top.k, (row + 1) * top.k):
            least = held[0]
            for item in unrolled(ITEMS):
                least = min(least, held[item])
            mine = first_equal(held, remaining, least_of_lanes(least, lanes))
            index = int32(mine * lanes + lane)
            if least_of_lanes(index, lanes) == index and index < length:
                store(top.values + slot * SIZE, load(source + int32(index - lane) * SIZE, Raw))
                store(top.indices + slot * 8, int64(index))
                remaining = uint32(remaining & ~(1 << mine))
                for item in unrolled(ITEMS):
                    held[item] = Key(Raw(-1)) if item == mine else held[item]

        if row < rows.total:
            for slot in range(row * top.k + length + lane, (row + 1) * top.k, lanes):
                store(top.values + slot * SIZE, Raw(0))
                store(top.indices + slot * 8, int64(-1))

    return Kernel(short_rows, (Rows(), TopK(), 0), THREADS)
