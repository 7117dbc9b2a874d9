"""Right answers, worked out beside the data with whole-array operations."""

from collections.abc import Callable
from typing import Any

import numpy as np


def parts(result: Any) -> tuple[Any, ...]:
    return tuple(result) if isinstance(result, tuple) else (result,)


def agree(xp: Any, result: Any, expected: Any, tolerance: float) -> bool:
    """Integers must be equal. Floats may be off by `tolerance` times the largest one expected."""
    for got, want in zip(parts(result), parts(expected), strict=True):
        if got.shape != want.shape or got.dtype.kind != want.dtype.kind:
            return False
        # On the host, temporaries as large as the result would take longer than the benchmark.
        step = 2**18 if isinstance(want, np.ndarray) else len(want)
        slabs = [(got[at : at + step], want[at : at + step]) for at in range(0, len(want), step)]
        if tolerance and want.dtype.kind in "fc":
            bound = tolerance * max(float(xp.abs(theirs).max()) for _, theirs in slabs)
            if not all(float(xp.abs(a - b).max()) <= bound for a, b in slabs):
                return False
        elif any(int((a != b).view("uint8").max()) for a, b in slabs):
            return False
    return True


def by_doubling(op: Callable[[Any, Any], Any], *arrays: Any, axis: int = 0) -> Any:
    """The Hillis-Steele scan. With several arrays, `op` takes and returns tuples."""
    state = [array.copy() for array in arrays]
    unwrap = tuple if len(arrays) > 1 else next
    leading = (slice(None),) * axis
    step = 1
    while step < arrays[0].shape[axis]:
        early, late = (*leading, slice(None, -step)), (*leading, slice(step, None))
        combined = op(unwrap(s[early] for s in state), unwrap(s[late] for s in state))
        for array, part in zip(state, parts(combined), strict=True):
            array[late] = part
        step *= 2
    return unwrap(iter(state))


def running_sum(x: Any, axis: int = 0) -> Any:
    """Floats are summed in double precision, bool in int64, and integers in their own type."""
    wide = {"b": "int64", "f": "float64", "c": "complex128"}.get(x.dtype.kind, x.dtype)
    if x.ndim == 1:
        return x.cumsum(dtype=wide)
    return by_doubling(lambda a, b: a + b, x.astype(wide), axis=axis)


def compose(first: Any, second: Any) -> tuple[Any, Any]:
    """The step `h -> a * h + b`, as `(a, b)`, that does `first` and then `second`."""
    return first[0] * second[0], second[0] * first[1] + second[1]


def recurrence(a: Any, b: Any, axis: int = 0) -> Any:
    return by_doubling(compose, a, b, axis=axis)[1]


def segment_numbers(xp: Any, offsets: Any, size: int) -> Any:
    """Each element's segment, as int32. No segment may be empty."""
    heads = xp.zeros(size, "int32")
    heads[offsets[1:-1]] = 1
    return heads.cumsum(dtype="int32")


def segmented_sum(xp: Any, x: Any, offsets: Any) -> Any:
    totals = running_sum(x)
    return totals - (totals - x)[offsets[segment_numbers(xp, offsets, x.size)]]


def segmented_sort(xp: Any, keys: Any, offsets: Any) -> Any:
    """For uint32 keys."""
    tagged = segment_numbers(xp, offsets, keys.size).astype("uint64") << 32 | keys
    return (xp.sort(tagged) & 0xFFFFFFFF).astype("uint32")
