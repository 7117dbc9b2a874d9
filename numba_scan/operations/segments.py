"""The `offsets` and `keys` arguments, which cut an axis into segments."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from numba_scan.core import dtypes
from numba_scan.core.adapter import Operand
from numba_scan.core.array import HOST, Array
from numba_scan.core.dtypes import INDEX
from numba_scan.core.planner import Planner
from numba_scan.core.problems import Compaction, Method, Segments
from numba_scan.operations.initial import entries_along
from numba_scan.operators.neighbours import run_starts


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
    dtype = keys.dtype
    if keys.shape != (shape[axis],):
        raise ValueError(
            f"keys has shape {keys.shape}, but must run along axis {axis} of shape {shape}"
        )
    is_comparable = keys.device == HOST and not (dtype.hasobject or dtype.kind == "T")
    if not (is_comparable or dtypes.is_supported(dtypes.native(dtype))):
        raise TypeError(f"keys of dtype {dtypes.name(dtype)} are not supported")
    keys.check_values(_run_numbers)
    count = entries_along(axis, len(shape), [value.shape for value in initial if value])
    if count != 1 and not min(shape[axis], 1) <= count <= shape[axis]:
        raise ValueError(f"initial has {count} entries, but there are {shape[axis]} keys")
    return count


def _run_numbers(keys: np.ndarray) -> np.ndarray:
    """Keys with the same runs, in a type that JAX does not narrow. That could merge runs."""
    return run_starts(keys)[:-1].cumsum(dtype="u1")


def check_offset_values(plan: Planner, offsets: Array, shape: tuple[int, ...], axis: int) -> None:
    """On every call, check offsets that are on the host. A kernel checks those on a GPU."""
    if offsets.device == HOST:
        plan.on_host(partial(_check_values, shape, axis), offsets)
    elif offsets.size == 1 and shape[axis]:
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
        runs = np.count_nonzero(run_starts(values)) - 1
        if runs != count:
            raise ValueError(
                f"initial has shape {initial.shape}, "
                f"but keys of shape {values.shape} make {runs} segments"
            )

    if keys.device == HOST:
        plan.on_host(check, keys)


def find_segments(
    plan: Planner,
    offsets: Array | None,
    keys: Array | None,
    length: int,
    entries: int,
    method: Method,
) -> Segments | None:
    """If `initial` has several `entries`, keys become offsets, which say whose each one is."""
    if not keys:
        return offsets and Segments(plan.readable(offsets), length)
    if entries == 1:
        return Segments(plan.readable(keys), length, by_keys=True)
    # With too few runs or too many, the last offset is not the length.
    offsets, runs = plan.empty(INDEX, entries + 1), plan.empty(INDEX)
    plan.fill(offsets)
    plan.compact(Compaction(plan.readable(keys), runs, entries, method, runs=True, offsets=offsets))
    return Segments(offsets, length, fault="keys with more or fewer segments than initial has")
