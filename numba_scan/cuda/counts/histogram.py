"""`bincount`. Each block counts its share of the keys in shared memory, and then adds that up.

If the bins all fit there, each gets several *copies*, so that lanes with equal keys do not queue.
If not, shared memory is a cache: the first key to reach a slot claims it, and other keys that fall
on that slot go straight to global memory. A frequent key comes early, and so it gets its slot.
"""

from typing import Any, NamedTuple

import numba
from numba import cuda, int32, int64, uint32, uint64

from numba_scan.core.dtypes import DType
from numba_scan.core.keys import KeyFormat
from numba_scan.cuda.arguments import Report, send
from numba_scan.cuda.block.arrival import is_last_to_arrive
from numba_scan.cuda.block.reductions import greatest_of_lanes
from numba_scan.cuda.block.sweep import sweeper
from numba_scan.cuda.indexing import divide, thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import (
    atomic_reference,
    global_add,
    offset,
    shared,
    shared_add,
    shared_claim,
    store,
)
from numba_scan.cuda.runtime.compiler import Kernel

THREADS = 1024
MOST_BINS = 2**32 - 1  # a slot holds its bin's number plus 1, or 0 while it is free


class HistogramSpec(NamedTuple):
    key_size: int
    dtype: DType  # of the counts
    words: int  # of shared memory: a power of two
    is_cache: bool


class Keys(NamedTuple):
    address: int = 0
    length: int = 0
    greatest: int = 0  # that their type has. Read as unsigned, a negative key is greater still.


class Bins(NamedTuple):
    address: int = 0
    used: int = 0  # how many, leaving out those that no key's type could reach
    copy_bits: int = 0  # the logarithm of the copies


class Length(NamedTuple):
    """The number of bins that the keys need. The last block stores it, which may be to the host."""

    address: int = 0
    least: int = 0
    counters: int = 0  # for the blocks that have arrived, and for the most bins that any needs


def build(spec: HistogramSpec) -> Kernel:
    keys, Count = KeyFormat("integer", spec.key_size), numba.from_dtype(spec.dtype)
    Key = keys.radix_type
    KEY_SIZE = keys.size
    COUNT_SIZE = spec.dtype.itemsize
    IS_CACHE = spec.is_cache
    SLOTS, MOST_COUNT = spec.words // 2, 2 ** (8 * COUNT_SIZE - 1) - 1

    @device
    def add_to_bin(bins: Bins, number: int64, count: uint32) -> None:
        global_add(bins.address + number * COUNT_SIZE, Count(count))

    @device
    def count_key(context: Any, greatest: Any, raw: Any, _: int64) -> Any:
        (counts, bins), key = context, Key(raw)
        if key < Key(bins.used):
            slot, claim = int32(key & Key(SLOTS - 1)), uint32(key + Key(1))
            if not IS_CACHE:
                shared_add(counts, uint32(key) << uint32(bins.copy_bits & 7), 1)
            elif shared_claim(counts, SLOTS + slot, claim) == claim:
                shared_add(counts, slot, 1)
            else:
                add_to_bin(bins, int64(key), uint32(1))
        return max(greatest, key)

    sweep = sweeper(keys, THREADS, count_key)

    @cuda.jit
    def histogram(keys: Keys, bins: Bins, length: Length, report: Report) -> None:
        counts, thread, copies = shared(uint32, 0), thread_index(), 1 << bins.copy_bits
        for word in range(thread, 2 * SLOTS if IS_CACHE else bins.used * copies, THREADS):
            counts[word] = 0
        cuda.syncthreads()
        share = divide(keys.length, int64(cuda.gridDim.x))[0] + 1
        first = min(cuda.blockIdx.x * share, keys.length)
        address, own = keys.address + first * KEY_SIZE, min(share, keys.length - first)
        context = offset(counts, thread & (copies - 1)), bins
        greatest = uint64(greatest_of_lanes(sweep(address, own, context, Key(0))))
        if greatest > uint64(keys.greatest):
            send(report)
        elif thread & 31 == 0 and own > 0:
            needed = min(greatest, uint64(MOST_COUNT - 1)) + uint64(1)
            cuda.atomic.max(atomic_reference(length.counters + 8, uint64), 0, needed)
        cuda.syncthreads()
        for slot in range(thread, SLOTS if IS_CACHE else bins.used, THREADS):
            count = uint32(0)
            for copy in range(copies):
                count = uint32(count + counts[slot * copies + ((copy + thread) & (copies - 1))])
            if count:
                add_to_bin(bins, int64(counts[SLOTS + slot]) - 1 if IS_CACHE else slot, count)
        if is_last_to_arrive(length.counters, 1, int64(cuda.gridDim.x)) and thread == 0:
            most = int64(cuda.atomic.exch(atomic_reference(length.counters + 8, uint64), 0, 0))
            store(length.address, Count(max(most, length.least)))

    return Kernel(histogram, (Keys(), Bins(), Length(), Report()), THREADS, 1, 4 * spec.words)
