"""Sorts on the CPU: chooses between NumPy and our radix sort, and moves the values."""

import contextlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_scan.core import threads
from numba_scan.core.keys import KeyOrder
from numba_scan.core.problems import Sort
from numba_scan.cpu import numpy_sort, radix
from numba_scan.cpu.moves import gather
from numba_scan.cpu.radix import Records

SMALL = 1 << 11  # so few keys are not worth compiling for
_QUICKSORT_KEYS_PER_THREAD = 1 << 19
_MOST_QUICKSORT_THREADS = 8  # on one row: its first partition is serial, and then ours is faster

Pair = tuple[NDArray[Any], NDArray[Any]]  # a source and its target


def arrays_of(job: Sort) -> tuple[Any, ...]:
    """In the order that `sort` takes them."""
    return job.keys, job.key_target, job.indices, job.offsets, job.values, job.value_targets


def sort(job: Sort, numpy_allowed: bool, *arrays: Any) -> None:
    """Unless `numpy_allowed`, our kernels do it even where NumPy is faster."""
    keys, target, indices, offsets, values, value_targets = arrays
    pairs = list(zip(values, value_targets, strict=True))
    is_in_place = any(np.may_share_memory(*pair) for pair in [(keys, target), *pairs])
    # Between two steps, keys may be inverted, or apart from their values.
    with threads.uninterrupted() if is_in_place else contextlib.nullcontext():
        if numpy_allowed and (count := _quicksort_threads(job)):
            numpy_sort.sort_numbers(keys, target, job.descending, count)
        elif numpy_allowed and keys.size <= SMALL:
            order = numpy_sort.stable_order(keys, job, offsets)
            if indices is not None:
                indices[:] = order
            for source, moved in _apart(pairs if target is None else [(keys, target), *pairs]):
                gather(moved, source, order)
        else:
            _by_radix(job.orders, Records(keys), Records(target, indices), pairs, offsets)


def _by_radix(
    orders: tuple[KeyOrder, ...], source: Records, target: Records, pairs: list[Pair], offsets: Any
) -> None:
    keys = source.keys
    assert keys is not None
    parts = keys.shape[1] if offsets is None else offsets
    if not pairs:
        radix_sort(orders, source, target, parts)
    elif len(pairs) == 1 and _kernels_can_move(pairs[0]):
        radix_sort(orders, Records(keys, pairs[0][0]), Records(target.keys, pairs[0][1]), parts)
    else:
        order = np.empty(keys.shape, np.intp)
        pairs = _apart(pairs)  # first, so that a lack of memory cannot part keys from values
        radix_sort(orders, source, Records(target.keys, order), parts)
        for values, moved in pairs:
            gather(moved, values, order)


def _quicksort_threads(job: Sort) -> int:
    """On how many threads to run NumPy's quicksort, or 0 if it is not the way."""
    if job.values or job.indices or job.offsets or job.bits or job.nan_first or not job.key_target:
        return 0
    if job.keys.dtype.kind not in "iuf" or job.keys.dtype.itemsize < 4:
        return 0
    count = threads.worthwhile(job.keys.size, _QUICKSORT_KEYS_PER_THREAD)
    return count if count <= _MOST_QUICKSORT_THREADS * job.keys.shape[0] else 0


def _kernels_can_move(pair: Pair) -> bool:
    """Whether each value is one aligned word, which can travel with its key."""
    width = pair[0].itemsize
    return width in (1, 2, 4, 8) and not any(array.ctypes.data % width for array in pair)


def radix_sort(
    orders: tuple[KeyOrder, ...], source: Records, target: Records, parts: int | NDArray[np.int64]
) -> None:
    """`radix.sort` by each of `orders` in turn. The arrays are dense, and may be tables."""
    source, target = source.flattened(), target.flattened()
    if len(orders) > 1 and target.keys is None:
        target = target._replace(keys=np.empty_like(source.keys))
    for order in orders:
        radix.sort(order, source, target, parts)
        source = target


def _apart(pairs: list[Pair]) -> list[Pair]:
    """`pairs`, with a copy in place of each source that is its own target."""
    return [(a.copy() if np.may_share_memory(a, b) else a, b) for a, b in pairs]
