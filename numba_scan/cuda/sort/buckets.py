"""The two kernels that let a large sort stop after its top digits, and finish within blocks.

Keys that tie on the top digits form a *bucket*. Once passes have sorted by those digits, each
bucket lies where it belongs, and a block can finish it with one more read and write. This is the
hybrid radix sort of Stehle and Jacobsen (SIGMOD 2017).

A sample, taken beforehand, shows how large the buckets would be for each number of low digits
dropped. It decides only the speed: the result is right whatever it says.
"""

from typing import NamedTuple

from numba import cuda, int32, int64, uint32, uint64

from numba_scan.core.keys import KeyFormat
from numba_scan.cuda.block.digits import Order, key_reader
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import multiply_high_64
from numba_scan.cuda.ptx.memory import atomic_reference, load
from numba_scan.cuda.ptx.words import shuffle
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.sort import parts as at
from numba_scan.cuda.sort.lists import Lists, enlist
from numba_scan.cuda.sort.parts import Parts, register

THREADS = 256


class Keys(NamedTuple):
    address: int = 0
    length: int = 0
    order: Order = Order()
    control: int = 0  # the control block of the passes over all of them


@device
def scramble(bits: uint64) -> uint64:
    """The finaliser of SplitMix64."""
    bits = (bits ^ bits >> uint64(30)) * uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> uint64(27)) * uint64(0x94D049BB133111EB)
    return bits ^ bits >> uint64(31)


def build_sample(key_format: KeyFormat) -> Kernel:
    Raw, KEY = key_format.raw_type, key_format.size
    radix_key_of = key_reader(key_format).radix_key_of

    @cuda.jit
    def sample_buckets(keys: Keys, tables: int64, cells: int64) -> None:
        """Count the *repeats*: the random draws that hit a bucket which an earlier draw hit.

        There is a group of blocks, and a zeroed hash table of `cells` fingerprints, for each number
        of digits dropped from 1 up. `cells` is a power of two.
        """
        levels = keys.order.digits - 1
        table, block = cuda.blockIdx.x % levels, cuda.blockIdx.x // levels
        draw = scramble(uint64(block * THREADS + thread_index() + 1))
        raw = load(keys.address + KEY * int64(multiply_high_64(draw, keys.length)), Raw)
        dropped = table + 1
        bucket = scramble(uint64(radix_key_of(raw, keys.order)) >> uint64(8 * dropped))

        cell = atomic_reference(tables + 4 * (table * cells + (int64(bucket) & cells - 1)), uint32)
        fingerprint = uint32(bucket >> uint64(32) | uint64(1))
        # If most keys are alike, this spares all the threads from queueing at one cell.
        is_repeat = (shuffle(fingerprint, 0) == fingerprint) & (thread_index() & 31 != 0)
        if not is_repeat:
            is_repeat = cuda.atomic.exch(cell, 0, fingerprint) == fingerprint
        repeats = cuda.syncthreads_count(int32(is_repeat))
        if repeats and thread_index() == 0:
            total = atomic_reference(keys.control + at.REPEATS + 8 * dropped, uint64)
            cuda.atomic.add(total, 0, repeats)

    return Kernel(sample_buckets, (Keys(), 0, 0), THREADS)


def build_list(key_format: KeyFormat) -> Kernel:
    Raw, KEY = key_format.raw_type, key_format.size
    radix_key_of = key_reader(key_format).radix_key_of

    @device
    def bucket_at(keys: Keys, dropped: int64, position: int64) -> int64:
        radix_key = radix_key_of(load(keys.address + KEY * position, Raw), keys.order)
        return int64(uint64(radix_key) >> uint64(8 * dropped))

    @device
    def end_of(keys: Keys, dropped: int64, bucket: int64, low: int64, high: int64) -> int64:
        """The first position from `low` that holds a later bucket than `bucket`, or else `high`."""
        while low < high:
            middle = (low + high) >> 1
            if bucket_at(keys, dropped, middle) <= bucket:
                low = middle + 1
            else:
                high = middle
        return low

    @cuda.jit
    def list_buckets(
        keys: Keys, window: int64, capacity: int64, lists: Lists, parts: Parts
    ) -> None:
        """Each thread hands on the buckets that start in its `window` of positions.

        Small buckets are listed together, as one segment, so that blocks have enough to do. One
        with over `capacity` keys becomes a part, for more passes. Two windows fit that capacity.
        """
        dropped = load(keys.control + at.DROPPED, int64)
        low = (int64(cuda.blockIdx.x) * THREADS + thread_index()) * window
        if not dropped or low >= keys.length:
            return
        high = min(low + window, keys.length)
        earlier = bucket_at(keys, dropped, low - 1) if low else -1
        last = bucket_at(keys, dropped, high - 1)
        if last == earlier:
            return

        start = end_of(keys, dropped, earlier, low, high)
        reach = min(high + capacity, keys.length)
        end = end_of(keys, dropped, last, high, reach)
        if end == reach:
            end = end_of(keys, dropped, last, reach, keys.length)
        if end - start > 2 * window and bucket_at(keys, dropped, start) != last:
            last_start = end_of(keys, dropped, last - 1, start, high)  # which is large enough alone
            enlist(lists, start, last_start - start)
            start = last_start
        if end - start > capacity:
            register(parts, start, end - start)
        else:
            enlist(lists, start, end - start)

    return Kernel(list_buckets, (Keys(), 0, 0, Lists(), Parts()), THREADS)
