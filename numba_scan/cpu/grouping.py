"""The steps that `unique` and `lexsort` add to a sort: NumPy's, on threads."""

from collections.abc import Callable

import numpy as np

from numba_scan.core import dtypes, threads

_LOOKUPS_PER_THREAD = 1 << 16


def share_out(work: Callable[[slice], object], count: int) -> None:
    threads.for_shares(work, count, threads.worthwhile(count, _LOOKUPS_PER_THREAD))


def take_along_rows(target: np.ndarray, source: np.ndarray, order: np.ndarray) -> None:
    """All three are dense tables of one shape."""
    if len(order) > 1:
        order = order + np.arange(0, order.size, order.shape[1])[:, None]
    target, source, order = target.ravel(), source.ravel(), order.ravel()
    share_out(lambda part: source.take(order[part], out=target[part], mode="clip"), len(order))


def scatter(target: np.ndarray, order: np.ndarray, source: np.ndarray) -> None:
    def move(part: slice) -> None:
        target[order[part]] = source[part]

    share_out(move, len(order))


def rank(
    equal_nan: bool, ranks: np.ndarray, items: np.ndarray, order: np.ndarray | None = None
) -> None:
    """For each row of `items`, taken in `order`, count the changes up to it."""
    items = dtypes.for_numpy(items)
    if order is not None:
        items = items.take(order, 0)
    differs = items[1:] != items[:-1]
    if equal_nan and items.dtype.kind in "fcmM":
        is_nan = items != items
        differs &= ~(is_nan[1:] & is_nan[:-1])
    ranks[0], ranks[1:] = 0, differs.any(1)
    np.add.accumulate(ranks, out=ranks, dtype=ranks.dtype)


def sort_wide_rows(table: np.ndarray, order: np.ndarray) -> None:
    """Each row becomes one string of bytes, whose comparison stops at the first difference."""
    digits = _as_unsigned(dtypes.for_numpy(table))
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
