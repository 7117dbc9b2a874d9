"""The two-pass method: before each pass, count every tile's digits and scan the counts.

No block waits for another, at the price of reading the keys twice. The tiles are grouped into
*chunks*. One block counts its way through each, and a last block carries the totals across them.
"""

from typing import Any, NamedTuple

from numba import cuda, int32, int64, uint32, uint64

from numba_scan.cuda.block.digits import BINS, Order, key_reader
from numba_scan.cuda.block.rank import counter_bytes
from numba_scan.cuda.indexing import divide, thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import load, registers, shared, store
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.sort import parts as at
from numba_scan.cuda.sort.parts import Parts, tile_count
from numba_scan.cuda.sort.passes import Job, Load, Route, job_finder, tile_counter

CHUNK_BYTES = 8 * BINS
_IN_FLIGHT = 16


class Chunks(NamedTuple):
    # For each chunk and digit, an int64. At first it is twice the count in the chunk's last part,
    # plus 1 if that part began earlier. It becomes the count that is carried into the chunk.
    totals: int = 0
    tiles: int = 1  # in each chunk


def counted_before(wide: bool) -> Any:
    """Make `add_counts(parts, chunks, job, sums)`, which stands in for the look-back."""
    Count, COUNT_BYTES = (uint64, 8) if wide else (uint32, 4)

    @device
    def add_counts(parts: Parts, chunks: Chunks, job: Job, sums: Any) -> None:
        thread = thread_index()
        if thread < BINS:
            before = load(parts.states + (job.number * BINS + thread) * COUNT_BYTES, Count)
            chunk, within = divide(job.number, chunks.tiles)
            if job.tile > within:
                carried = load(chunks.totals + chunk * CHUNK_BYTES + 8 * thread, uint64)
                before = Count(before + carried)
            sums[thread] += before
        cuda.syncthreads()

    return add_counts


def build_count(moved: Load) -> Kernel:
    Count, COUNT_BYTES, KEY = *((uint64, 8) if moved.wide else (uint32, 4)), moved.keys.size
    job_of, count_tile = job_finder(moved), tile_counter(moved.keys, BINS)
    digit_at = key_reader(moved.keys).digit_at

    @cuda.jit
    def count_chunk(step: int64, order: Order, parts: Parts, route: Route, chunks: Chunks) -> None:
        if step >= load(parts.control + at.MOST_STEPS, int64):
            return
        counters, thread = shared(int32, 0), thread_index()
        first = cuda.blockIdx.x * chunks.tiles
        running, continues = 0, 1
        for tile in range(first, min(first + chunks.tiles, tile_count(parts))):
            job = job_of(parts, route, step, tile)
            if job.tile == 0:
                running = continues = 0
            store(parts.states + (tile * BINS + thread) * COUNT_BYTES, Count(running))
            address = job.keys + job.tile * parts.tile_size * KEY
            running += count_tile(address, job.size, digit_at(order, job.place), counters)
            cuda.syncthreads()
        store(chunks.totals + cuda.blockIdx.x * CHUNK_BYTES + 8 * thread, 2 * running + continues)

    parameters = 0, Order(), Parts(), Route(), Chunks()
    return Kernel(count_chunk, parameters, BINS, 4, counter_bytes(BINS))


def build_carry(_: None) -> Kernel:
    @cuda.jit
    def carry(step: int64, control: int64, totals: int64, chunks: int64) -> None:
        if step >= load(control + at.MOST_STEPS, int64):
            return
        column, words, carried = totals + 8 * thread_index(), registers(int64, _IN_FLIGHT), 0
        for first in range(0, chunks, _IN_FLIGHT):
            for item in unrolled(_IN_FLIGHT):
                words[item] = load(column + min(first + item, chunks - 1) * CHUNK_BYTES, int64)
            for item in unrolled(_IN_FLIGHT):
                if first + item < chunks:
                    store(column + (first + item) * CHUNK_BYTES, carried)
                    carried = (words[item] >> 1) + (words[item] & 1) * carried

    return Kernel(carry, (0, 0, 0, 0), BINS)
