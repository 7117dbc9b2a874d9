"""The kernel that hands the block sort its work, after passes over only the top digits.

Keys that tie on the top digits form a *bucket*. Once passes have sorted by those digits, each
bucket lies where it belongs, and a block can finish it with one more read and write. This is the
hybrid radix sort of Stehle and Jacobsen (SIGMOD 2017). sample.py chooses the digits.
"""

from typing import NamedTuple

from numba import cuda, int64, uint64

from numba_scan.core.keys import KeyFormat
from numba_scan.cuda.block.keys import key_reader
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import load
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.sort.hybrid.sample import Keys
from numba_scan.cuda.sort.onesweep import parts as at
from numba_scan.cuda.sort.onesweep.parts import Parts, register
from numba_scan.cuda.sort.short.lists import Lists, enlist

THREADS = 256


class Destinations(NamedTuple):
    """Segments of up to `capacity` keys are listed. Longer ones become parts, for more passes."""

    capacity: int = 0
    lists: Lists = Lists()
    parts: Parts = Parts()


def build(key_format: KeyFormat) -> Kernel:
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

    @device
    def list_interval(
        keys: Keys, dropped: int64, low: int64, interval: int64, to: Destinations
    ) -> None:
        """Hand on the buckets that start in the `interval` of positions from `low`."""
        high = min(low + interval, keys.length)
        earlier = bucket_at(keys, dropped, low - 1) if low else -1
        last = bucket_at(keys, dropped, high - 1)
        if last == earlier:
            return
        start = end_of(keys, dropped, earlier, low, high)
        reach = interval  # the last bucket may end far beyond the interval
        while high + reach < keys.length and bucket_at(keys, dropped, high + reach) == last:
            reach *= 2
        end = end_of(keys, dropped, last, high, min(high + reach, keys.length))

        if end - start > 2 * interval and bucket_at(keys, dropped, start) != last:
            # The last bucket is large, so it goes alone, and those before it are listed apart.
            last_start = end_of(keys, dropped, last - 1, start, high)
            enlist(to.lists, start, last_start - start)
            start = last_start
        if end - start > to.capacity:
            register(to.parts, start, end - start)
        else:
            enlist(to.lists, start, end - start)

    @cuda.jit
    def list_buckets(
        keys: Keys, dense_interval: int64, sparse_interval: int64, to: Destinations
    ) -> None:
        """Small buckets that start in one interval are listed as one segment.

        Two intervals must fit a block, so that only single buckets become parts.
        """
        dropped = load(keys.control + at.DROPPED, int64)
        interval = dense_interval if load(keys.control + at.ARE_DENSE, int64) else sparse_interval
        if dropped:
            for low in range(cuda.grid(1) * interval, keys.length, cuda.gridsize(1) * interval):
                list_interval(keys, dropped, low, interval, to)

    return Kernel(list_buckets, (Keys(), 0, 0, Destinations()), THREADS)
