"""The `offsets` and `keys` arguments, which cut an axis into segments."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from numba_scan.core import dtypes
from numba_scan.core.adapter import Operand
from numba_scan.core.array import HOST, Array
from numba_scan.core.layout import dense
from numba_scan.core.planner import Planner
from numba_scan.core.problems import Compaction, Method
from numba_scan.operations.initial import entries_along

_INT64 = np.dtype(np.int64)


def check_offsets(operand: Operand, shape: tuple[int, ...], axis: int) -> int:
    """Check all that is known before the call runs, and return the number of segments."""
    offsets = operand.layout
    if len(offsets.shape) != 1 or offsets.shape[0] == 0:
        raise ValueError(
            f"offsets must be one-dimensional and not empty, but has shape {offsets.shape}"
        )
    if offsets.dtype.kind not in "iu":
        raise TypeError(f"offsets must be integers, not {dtypes.name(offsets.dtype)}")
    operand.check_values(partial(_check_values, shape, axis))
    return offsets.shape[0] - 1


def check_segments(
    offsets: Operand | None,
    keys: Operand | None,
    shape: tuple[int, ...],
    axis: int,
    initial: Sequence[Operand | None] = (),
) -> int | None:
    """How many values of `initial` a line may have, or None if there are no segments."""
    if offsets is not None and keys is not None:
        raise ValueError("offsets and keys cannot be combined")
    if keys is None:
        return None if offsets is None else check_offsets(offsets, shape, axis)
    dtype = keys.layout.dtype
    if keys.layout.shape != (shape[axis],):
        raise ValueError(
            f"keys has shape {keys.layout.shape}, but must run along axis {axis} of shape {shape}"
        )
    is_comparable = keys.device == HOST and not (dtype.hasobject or dtype.kind == "T")
    if not (is_comparable or dtypes.is_supported(dtypes.native(dtype))):
        raise TypeError(f"keys of dtype {dtypes.name(dtype)} are not supported")
    keys.check_values(_run_numbers)
    count = entries_along(axis, len(shape), [value.layout.shape for value in initial if value])
    if count != 1 and not min(shape[axis], 1) <= count <= shape[axis]:
        raise ValueError(f"initial has {count} entries, but there are {shape[axis]} keys")
    return count


def _run_numbers(keys: np.ndarray) -> np.ndarray:
    """Keys with the same runs, in a type that JAX does not narrow. That could merge runs."""
    keys = dtypes.for_numpy(keys)
    return np.concatenate([np.zeros_like(keys[:1], bool), keys[1:] != keys[:-1]]).cumsum(dtype="u1")


def check_offset_values(plan: Planner, offsets: Array, shape: tuple[int, ...], axis: int) -> None:
    """On every call, check offsets that are on the host. A kernel checks those on a GPU."""
    if offsets.device == HOST:
        plan.on_host(partial(_check_values, shape, axis), offsets)
    elif offsets.layout.size == 1 and shape[axis]:
        raise ValueError(f"offsets of shape (1,) leave axis {axis} of shape {shape} in no segment")


def _check_values(shape: tuple[int, ...], axis: int, offsets: np.ndarray) -> None:
    if offsets[0] != 0 or offsets[-1] != shape[axis]:
        raise ValueError(
            f"offsets must run from 0 to the length, {shape[axis]}, not from {offsets[0]} to "
            f"{offsets[-1]} (offsets of shape {offsets.shape}, for axis {axis} of shape {shape})"
        )
    falls = offsets[1:] < offsets[:-1]
    if falls.any():
        raise ValueError(f"offsets must not decrease, but do at index {falls.argmax() + 1}")


def check_run_count(plan: Planner, keys: Array, initial: Array, count: int) -> None:
    """On every call, check keys on the host against `initial`. A kernel checks those on a GPU."""

    def check(values: np.ndarray) -> None:
        values = dtypes.for_numpy(values)
        runs = np.count_nonzero(values[1:] != values[:-1]) + min(len(values), 1)
        if runs != count:
            raise ValueError(
                f"initial has shape {initial.layout.shape}, "
                f"but keys of shape {values.shape} make {runs} segments"
            )

    if keys.device == HOST:
        plan.on_host(check, keys)


def offsets_of_runs(plan: Planner, keys: Array, count: int, method: Method) -> tuple[Array, Array]:
    """The offsets of the first `count` runs of `keys`, and the 0-d number of all its runs."""
    offsets, runs = plan.temporary(dense(_INT64, (count + 1,))), plan.temporary(dense(_INT64, ()))
    plan.compact(Compaction(keys, runs, count, method, runs=True, offsets=offsets))
    return offsets, runs
