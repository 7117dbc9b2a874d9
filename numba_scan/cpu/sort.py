"""Sorts on the CPU: chooses between NumPy and our radix sort, and moves the values."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_scan.core import threads
from numba_scan.core.keys import KeyOrder
from numba_scan.core.problems import SortAddresses, SortProblem
from numba_scan.cpu import numpy_sort, radix
from numba_scan.cpu.radix import Records

SMALL = 1 << 11  # so few keys are not worth compiling for
_QUICKSORT_KEYS_PER_THREAD = 1 << 19
_MOST_QUICKSORT_THREADS = 8  # on one row: its first partition is serial, and then ours is faster

Pair = tuple[NDArray[Any], NDArray[Any]]  # a source and its target


def sort(problem: SortProblem, at: SortAddresses, numpy_allowed: bool) -> None:
    """Do `problem`. Unless `numpy_allowed`, our kernels do it even where NumPy is faster."""
    if at.source == at.target or not set(at.value_sources).isdisjoint(at.value_targets):
        # Between two steps, keys may be inverted, or apart from their values.
        with threads.uninterrupted():
            _sort(problem, at, numpy_allowed)
    else:
        _sort(problem, at, numpy_allowed)


def _sort(problem: SortProblem, at: SortAddresses, numpy_allowed: bool) -> None:
    rows, length = problem.rows, problem.length
    size = rows * length
    keys = view(at.source, size, problem.dtype)
    target = view(at.target, size, problem.dtype) if problem.keys else None
    indices = view(at.indices, size, f"u{problem.index_size}") if problem.index_size else None
    offsets = view(at.offsets.address, problem.segments + 1, np.int64) if problem.segments else None
    parts = length if offsets is None else offsets
    values = [
        (view(source, size, f"V{width}"), view(moved, size, f"V{width}"))
        for width, source, moved in zip(
            problem.values, at.value_sources, at.value_targets, strict=True
        )
    ]

    if numpy_allowed and target is not None and (count := _quicksort_threads(problem)):
        shape = rows, length
        numpy_sort.sort_numbers(
            keys.reshape(shape), target.reshape(shape), problem.descending, count
        )
    elif numpy_allowed and size <= SMALL:
        table = keys.reshape(rows, length)
        order = numpy_sort.stable_order(table, problem.descending, problem.bits, offsets)
        if indices is not None:
            indices[:] = order.ravel()
        _gather(_apart(values if target is None else [(keys, target), *values]), order)
    elif not values:
        radix_sort(problem.orders, Records(keys), Records(target, indices), parts)
    elif len(values) == 1 and _kernels_can_move(values[0]):
        ((given, moved),) = values
        radix_sort(problem.orders, Records(keys, given), Records(target, moved), parts)
    else:
        order = np.empty(size, np.intp)
        values = _apart(values)  # first, so that a lack of memory cannot part keys from values
        radix_sort(problem.orders, Records(keys), Records(target, order), parts)
        _gather(values, order.reshape(rows, length))


def view(address: int, count: int, dtype: Any) -> NDArray[Any]:
    """The `count` elements at `address`, as an array that does not keep them alive."""
    return np.frombuffer(_Memory.from_address(address), dtype, count)


# One type for any size, since ctypes keeps every array type that it makes.
_Memory: Any = ctypes.c_char * (1 << 62)


def _quicksort_threads(problem: SortProblem) -> int:
    """On how many threads to run NumPy's quicksort, or 0 if it is not the way."""
    dtype, size = problem.dtype, problem.rows * problem.length
    if problem.values or problem.index_size or problem.segments or problem.bits:
        return 0
    if dtype.kind not in "iuf" or dtype.itemsize < 4:
        return 0
    count = threads.worthwhile(size, _QUICKSORT_KEYS_PER_THREAD)
    return count if count <= _MOST_QUICKSORT_THREADS * problem.rows else 0


def _kernels_can_move(pair: Pair) -> bool:
    """Whether each value is one aligned word, which can travel with its key."""
    width = pair[0].itemsize
    return width in (1, 2, 4, 8) and not any(array.ctypes.data % width for array in pair)


def radix_sort(
    orders: tuple[KeyOrder, ...], source: Records, target: Records, parts: int | NDArray[np.int64]
) -> None:
    """`radix.sort` by each of `orders` in turn."""
    if len(orders) > 1 and target.keys is None:
        target = target._replace(keys=np.empty_like(source.keys))
    for order in orders:
        radix.sort(order, source, target, parts)
        source = target


def _apart(pairs: list[Pair]) -> list[Pair]:
    """`pairs`, with a copy in place of each source that is its own target."""
    return [(a.copy() if np.may_share_memory(a, b) else a, b) for a, b in pairs]


def _gather(pairs: list[Pair], order: NDArray[np.intp]) -> None:
    """Fill each target from its source. `order` has indices into each row, and is used up."""
    rows, length = order.shape
    if rows > 1:
        order += np.arange(0, order.size, length)[:, None]
    flat = order.ravel()
    count = threads.worthwhile(len(flat), radix.KEYS_PER_THREAD)

    def move(source: NDArray[Any], target: NDArray[Any]) -> None:
        # With its default mode, `take` would write to a buffer first.
        threads.for_shares(
            lambda part: source.take(flat[part], out=target[part], mode="clip"), len(flat), count
        )

    for source, target in pairs:
        move(source, target)
