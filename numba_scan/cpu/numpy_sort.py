"""NumPy's sorts, where they are faster than ours, made to give the same bits."""

from bisect import bisect_left
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_scan.core import threads
from numba_scan.core.dtypes import BFLOAT16, for_numpy
from numba_scan.core.problems import Sort

_BLOCK_BYTES = 2 << 20  # of rows at a time, so that all but the first pass find them in the cache


def stable_order(
    keys: NDArray[Any], job: Sort, offsets: NDArray[np.int64] | None
) -> NDArray[np.intp]:
    """The indices that sort each row of `keys`, or each segment of its one row."""
    keys = comparable(keys, job)
    if offsets is None:
        return keys.argsort(kind="stable")
    order = keys[0].argsort(kind="stable")
    segments = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    return order[segments[order].argsort(kind="stable")][None]


def comparable(keys: NDArray[Any], job: Sort) -> NDArray[Any]:
    """Keys whose ascending order in NumPy is the order that `job` asks for."""
    if bits := job.bits:
        keys = keys.view(f"u{keys.itemsize}") >> bits[0] & (1 << bits[1] - bits[0]) - 1
    elif keys.dtype == BFLOAT16:
        keys = (keys.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    if not job.descending:
        return keys
    if job.nan_first:
        return ~_as_unsigned(keys)
    if keys.dtype.kind in "mM":
        keys = keys.view(np.int64)  # NaT is the least of these, so it comes last once inverted
    return _mirror(keys)(keys)


def _mirror(keys: NDArray[Any]) -> np.ufunc:
    """A map that reverses the order of numbers, leaves NaNs last, and undoes itself."""
    return np.negative if keys.dtype.kind in "fc" else np.invert


def sort_numbers(source: NDArray[Any], target: NDArray[Any], descending: bool, count: int) -> None:
    """Sort rows of integers or real floats with NumPy's vectorised quicksort, on `count` threads.

    It is not stable, and may even change the bits of zeros and NaNs. But those are the only keys
    that can tie without being the same, so they are put back afterwards in their first order.
    """
    rows = len(source)
    if rows % count == 0 or rows > 4 * count:
        blocks = threads.shares(rows, max(count, source.nbytes // _BLOCK_BYTES))
        threads.run(
            [partial(_sort_rows, source[a:b], target[a:b], descending, 1) for a, b in blocks], count
        )
    else:
        for row in range(rows):
            _sort_rows(source[row : row + 1], target[row : row + 1], descending, count)


def _sort_rows(source: NDArray[Any], target: NDArray[Any], descending: bool, count: int) -> None:
    is_float, length = source.dtype.kind == "f", source.shape[1]
    in_place = np.may_share_memory(source, target)
    if is_float and in_place:
        source = source.copy()

    def load(part: slice) -> None:
        if descending:
            _mirror(source)(source[:, part], target[:, part])
        elif not in_place:
            np.copyto(target[:, part], source[:, part])

    def finish(piece: NDArray[Any]) -> None:
        piece.sort()
        if descending:
            _mirror(piece)(piece, piece)

    threads.for_shares(load, length, count)
    threads.run([partial(finish, piece) for piece in _partition(target, count)], count)
    if is_float:
        _restore_ties(source, target, descending)


def _partition(keys: NDArray[Any], count: int) -> list[NDArray[Any]]:
    """Cut rows into `count` pieces, so that no key is greater than one in a later piece."""
    pieces = [(keys, count)]
    while len(pieces) < count:
        tasks, halves = [], []
        for piece, share in pieces:
            cut = piece.shape[1] * (share // 2) // share
            if share > 1:
                tasks.append(partial(piece.partition, cut))
                halves.append((piece[:, :cut], share // 2))
            halves.append((piece[:, cut:], share - share // 2))
        threads.run(tasks, count)
        pieces = halves
    return [piece for piece, _ in pieces]


def _restore_ties(source: NDArray[Any], target: NDArray[Any], descending: bool) -> None:
    has_nans = np.isnan(target[:, -1]).any()
    if len(target) > 1:
        if has_nans:
            target[np.isnan(target)] = source[np.isnan(source)]
        if _has_negative_zero(source):
            target[target == 0] = source[source == 0]
        return
    # In a single row, a search finds their places without reading every key.
    (keys,), (row,) = source, target
    if has_nans:
        nans = keys[np.isnan(keys)]
        row[-len(nans) :] = nans
    place = bisect_left(row, True, key=lambda key: not (key > 0 if descending else key < 0))
    if place < len(row) and row[place] == 0 and _has_negative_zero(keys):
        zeros = keys[keys == 0]
        row[place : place + len(zeros)] = zeros


def _has_negative_zero(keys: NDArray[Any]) -> bool:
    return bool(keys.view(f"i{keys.itemsize}").min() == -1 << 8 * keys.itemsize - 1)


def sort_wide_rows(table: np.ndarray, order: np.ndarray) -> None:
    """Each row becomes one string of bytes, whose comparison stops at the first difference."""
    digits = _as_unsigned(for_numpy(table[0]))
    strings = digits.astype(digits.dtype.newbyteorder(">")).view(f"V{digits[0].nbytes}")
    order[:] = strings[:, 0].argsort(kind="stable")


def _as_unsigned(table: np.ndarray) -> np.ndarray:
    """Unsigned integers that tie and rise as the keys do. A complex key becomes three."""
    if table.dtype.kind == "c":  # NumPy's order is numbers, x + NaN j, NaN + y j, NaN + NaN j
        real, imaginary = _as_unsigned(table.real), _as_unsigned(table.imag)
        group = (2 * np.isnan(table.real) + np.isnan(table.imag)).astype(real.dtype)
        return np.stack([group, real, imaginary], -1).reshape(len(table), -1)
    bits = table.view(f"u{table.itemsize}")
    sign = bits.dtype.type(1 << 8 * table.itemsize - 1)
    if table.dtype.kind == "f":  # the middle of the range, plus or minus the magnitude
        rising = np.where(bits < sign, bits + sign, -bits)
        return np.where(np.isnan(table), np.iinfo(bits.dtype).max, rising)
    if table.dtype.kind in "mM":  # NaT, the least int64, wraps around to come last
        return (bits ^ sign) - 1
    return bits ^ sign if table.dtype.kind == "i" else bits
