"""The `offsets` and `keys` arguments, which cut an axis into segments."""

from functools import partial
from typing import TYPE_CHECKING, cast

import numpy as np

from numba_scan.core import dtypes
from numba_scan.core.array import HOST, Array, as_numpy
from numba_scan.core.plan import Planner
from numba_scan.cpu import segments as on_cpu
from numba_scan.interop import Operand

if TYPE_CHECKING:
    from numba_scan.cuda.runtime.planner import GpuPlanner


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
    offsets: Operand | None, keys: Operand | None, shape: tuple[int, ...], axis: int
) -> int | None:
    """How many values of `initial` a line may have: None with no segments, and 1 with `keys`."""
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
    return 1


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


def head_flags(plan: Planner, boundaries: Array, by_keys: bool, length: int, reverse: bool) -> int:
    """The address of a bitmap that marks the first element of each segment, in the scan's order."""
    if plan.device != HOST:
        from numba_scan.cuda.scan import segments as on_gpu

        gpu_plan = cast("GpuPlanner", plan)
        if by_keys:
            return on_gpu.heads_from_keys(gpu_plan, boundaries, reverse)
        return on_gpu.heads_from_offsets(gpu_plan, boundaries, length, reverse)

    def find(address: int) -> tuple[int, np.ndarray]:
        values = as_numpy(boundaries.layout, address)
        if values.dtype == dtypes.BFLOAT16:
            values, bits = np.empty(length, np.float32), values
            dtypes.assign(values, bits)
        if by_keys:
            flags = on_cpu.heads_from_keys(values, reverse)
        else:
            flags = on_cpu.heads_from_offsets(values, length, reverse)
        return flags.ctypes.data, flags

    return plan.derive(2, find, boundaries.address)[0]


def spread(plan: Planner, target: Array, values: Array, offsets: Array, reverse: bool) -> None:
    """Write each segment's entry of `values` to `target`, at the element that is scanned first.

    `target` has shape (outer, length, inner), and `values` (outer, segments, inner).
    """
    if plan.device != HOST:
        from numba_scan.cuda.scan import segments as on_gpu

        on_gpu.spread(cast("GpuPlanner", plan), target, values, offsets, reverse)
        return

    def on_host(target: np.ndarray, values: np.ndarray, offsets: np.ndarray) -> None:
        filled = offsets[:-1] < offsets[1:]
        heads = offsets[1:][filled] - 1 if reverse else offsets[:-1][filled]
        target[:, heads] = values[:, filled]

    plan.on_host(on_host, target, values, offsets)
