"""The first k keys of each row's stable sort, with no full sort.

One pass collects candidates. Whenever their buffer fills, a radix selection keeps the best k, and
the worst of those becomes the bar that later keys must beat. Only the survivors are sorted.
"""

from functools import partial
from typing import Any

import numpy as np
from numba import int64, uint64
from numpy.typing import NDArray

from numba_scan.core import threads
from numba_scan.core.host_compiler import Kernel, compile_kernel
from numba_scan.core.keys import KeyOrder
from numba_scan.core.pointers import local_array
from numba_scan.core.problems import Sort
from numba_scan.cpu import numpy_sort
from numba_scan.cpu.dialect import inline
from numba_scan.cpu.intrinsics import leading_zeros
from numba_scan.cpu.radix import Records, pack_job
from numba_scan.cpu.sort import SMALL, radix_sort
from numba_scan.cpu.sort_kernels import Buffer, Job, Spec, steps

KEYS_PER_THREAD = 1 << 17
# A shorter row, or one with fewer keys for each that is wanted, is sorted as quickly.
_SHORTEST, _LEAST_RATIO = 128, 16
_LEAST_SPARE_ROOM = 256
_DIGIT_BITS = 8


def topk(
    job: Sort, numpy_allowed: bool, keys: NDArray[Any], target: NDArray[Any], indices: NDArray[Any]
) -> None:
    (rows, length), k, orders = keys.shape, target.shape[1], job.orders
    if numpy_allowed and keys.size <= SMALL:
        order = numpy_sort.stable_order(keys, job, None)
        best = np.take_along_axis(keys, order[:, :k], 1), order
    else:
        if len(orders) == 1 and length >= max(_LEAST_RATIO * k, _SHORTEST):
            best = _select(orders[0], keys.ravel(), rows, k)
            source = Records(*best)
        else:
            best, source = (np.empty_like(keys), np.empty(keys.shape, np.int64)), Records(keys)
        radix_sort(orders, source, Records(*best), best[0].size // rows)
    target[:], indices[:] = (found.reshape(rows, -1)[:, :k] for found in best)


def _select(
    order: KeyOrder, keys: NDArray[Any], rows: int, k: int
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Keys and indices, as many for each row and in their first order, that include its best k."""
    kernel, length = compile_kernel(build_select, Spec(order.format, 8)), len(keys) // rows
    count = threads.worthwhile(len(keys), KEYS_PER_THREAD)
    pieces = max(min(-(-count // rows), length // (_LEAST_RATIO * k)), 1)  # of a row: each gives k
    size, room = rows * pieces * k, k + max(k, _LEAST_SPARE_ROOM)
    best = np.empty(size, keys.dtype), np.empty(size, np.int64)
    job = pack_job(order, Records(keys), Records(*best))

    def work(first: int, end: int) -> None:
        candidates = Records(np.empty(room, keys.dtype), np.empty(room, np.int64))
        kernel(job.buffer_info()[0], first, end, length, pieces, k, room, *candidates.addresses())

    threads.run([partial(work, *share) for share in threads.shares(rows * pieces, count)], count)
    return best


def build_select(spec: Spec) -> Kernel:
    read_job, advance, radix_key, get, put, survey, _, _ = steps(spec)
    new_counts = local_array(int64, 1 << _DIGIT_BITS)

    @inline
    def kth_radix_key(job: Job, buffer: Buffer, length: int64, k: int64) -> tuple[uint64, int64]:
        """The k-th least radix key, and how many of the least k are equal to it."""
        least, greatest, _ = survey(job, buffer, length)
        span, counts = greatest - least, new_counts()
        while span:
            shift = uint64(max(64 - leading_zeros(span) - _DIGIT_BITS, 0))
            for digit in range(int64(span >> shift) + 1):
                counts[digit] = 0
            for index in range(length):
                value = uint64(radix_key(job, buffer, index))
                if value >= least and value - least <= span:
                    counts[(value - least) >> shift] += 1
            digit = 0
            while counts[digit] < k:
                k -= counts[digit]
                digit += 1
            least += uint64(digit) << shift
            span = (uint64(1) << shift) - uint64(1)
        return least, k

    @inline
    def keep_best(job: Job, buffer: Buffer, length: int64, k: int64) -> uint64:
        """Move the best k to the front, in their order. Returns the worst one's radix key."""
        bar, ties = kth_radix_key(job, buffer, length, k)
        kept = 0
        for index in range(length):
            value = radix_key(job, buffer, index)
            put(buffer, kept, get(buffer, index))
            kept += (value < bar) | ((value == bar) & (ties > 0))
            ties -= value == bar
        return bar

    def select(
        address: int64,
        first: int64,
        end: int64,
        length: int64,
        pieces: int64,
        k: int64,
        room: int64,
        keys: int64,
        indices: int64,
    ) -> None:
        """Find the best k in each piece of a row, from piece `first` to `end`."""
        job, candidates = read_job(address), Buffer(keys, indices, int64(0))
        for piece in range(first, end):
            row = Buffer(advance(job.source, piece // pieces * length).keys, int64(0), int64(0))
            part = piece % pieces
            position, stop = length * part // pieces, length * (part + 1) // pieces
            filled, bar = 0, uint64(0)
            while position < stop:
                takes_all = filled == 0
                while position < stop and filled < room:
                    if takes_all or radix_key(job, row, position) < bar:
                        put(candidates, filled, get(row, position))
                        filled += 1
                    position += 1
                bar, filled = keep_best(job, candidates, filled, k), k
            for index in range(k):
                put(job.target, piece * k + index, get(candidates, index))

    return select
