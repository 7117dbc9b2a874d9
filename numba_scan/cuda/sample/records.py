"""What the blocks that share a long row tell each other, in a *record* in global memory.

No block waits for another. Each of the first two passes is a launch of its own, and the last block
to finish the third goes on to draw. All that they add up is integers, so the order is no matter.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from numba import cuda, int64, uint64

from numba_scan.cuda.dialect import dialect
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import atomic_reference, load, shared, store
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.sample.passes import SampleSpec
from numba_scan.cuda.sample.tally import Tally
from numba_scan.cuda.select.radix import bins_per_thread
from numba_scan.operators import casts

# A record has three counters, a tally for each bin, and each block's greatest key.
ARRIVED, SHORTLISTED, ABOVE_MIN_P, _TALLIES = 0, 8, 16, 32


class Records(NamedTuple):
    """Device functions, which the whole block calls."""

    begin: Callable[..., None]
    add_histogram: Callable[..., None]
    read_histogram: Callable[..., None]


def greatest_keys_at(spec: SampleSpec) -> int:
    return _TALLIES + 16 * spec.shape.capacity


def record_bytes(spec: SampleSpec, row_blocks: int) -> int:
    return greatest_keys_at(spec) + 8 * row_blocks


@device
def _add(address: int64, value: int64) -> int64:
    return int64(cuda.atomic.add(atomic_reference(address, uint64), 0, value))


@device
def reserve(record: int64, count: int64) -> int64:
    """Lengthen the row's shortlist, and return its former length to the whole block."""
    former = shared(int64, 1)
    if thread_index() == 0:
        former[0] = _add(record + SHORTLISTED, count)
    cuda.syncthreads()
    return former[0]


def records(spec: SampleSpec) -> Records:
    (dtype, shape, architecture, _), GREATEST_KEYS = spec, greatest_keys_at(spec)
    THREADS, SHARE, SIZE = shape.threads, bins_per_thread(shape), dtype.itemsize
    encode = casts.writer(dtype, dtype, dialect(architecture))

    @device
    def begin(record: int64, share: int64, greatest: Any) -> None:
        """Store this block's greatest key. The first block clears the rest of the record."""
        if thread_index() == 0:
            store(record + GREATEST_KEYS + share * SIZE, encode(greatest))
        if share == 0:
            for address in range(record + 8 * thread_index(), record + GREATEST_KEYS, 8 * THREADS):
                store(address, int64(0))

    @device
    def add_histogram(record: int64, tallies: Any, above_min_p: Any) -> None:
        for item in unrolled(SHARE):
            address = record + _TALLIES + 16 * (item * THREADS + thread_index())
            if tallies[item].keys:
                _add(address, tallies[item].keys)
                _add(address + 8, tallies[item].weight)
        if thread_index() == 0:
            _add(record + ABOVE_MIN_P, int64(above_min_p[0]))

    @device
    def read_histogram(record: int64, tallies: Any, above_min_p: Any) -> None:
        for item in unrolled(SHARE):
            address = record + _TALLIES + 16 * (item * THREADS + thread_index())
            tallies[item] = Tally(load(address, int64), load(address + 8, int64))
        if thread_index() == 0:
            above_min_p[0] = load(record + ABOVE_MIN_P, int64)

    return Records(begin, add_histogram, read_histogram)
