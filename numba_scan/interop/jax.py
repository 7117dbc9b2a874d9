"""JAX arrays as plain memory. Traced calls, and most on a GPU, go through `dispatch.jax`."""

import jax
import numpy as np

from numba_scan.core.adapter import Description
from numba_scan.core.array import HOST
from numba_scan.core.dtypes import DType
from numba_scan.core.layout import Layout
from numba_scan.core.plan import Allocator
from numba_scan.interop import dlpack
from numba_scan.interop.numpy import export_dtype, shared_operand

_ALIGNMENT = 64  # JAX adopts host memory that is aligned so, and copies any other
_DTYPES = frozenset(map(np.dtype, [jax.numpy.bfloat16, *"?bBhHiIlLqQefdFD"]))


def is_wide() -> bool:
    """Whether JAX has 64-bit types at the moment."""
    return jax.dtypes.canonicalize_dtype(np.int64) == np.int64


def check_dtype(array: jax.Array) -> None:
    """JAX has further types, some of which it packs several to a byte."""
    if array.dtype not in _DTYPES:
        raise TypeError(f"cannot take a JAX array of dtype {array.dtype}")


class JaxAdapter(dlpack.DlpackAdapter):
    """New arrays are NumPy's or Numba's, for JAX to adopt once the work is queued.

    Result types depend on JAX's 64-bit mode, so each mode has its own adapter and its own plans.
    """

    rounds_numbers = True

    def __init__(self, wide: bool) -> None:
        self._wide = wide

    def describe(self, array: jax.Array) -> Description:
        if isinstance(array, jax.core.Tracer):
            raise TypeError("a traced JAX array cannot be used with another library's arrays")
        check_dtype(array)
        operand, address, owner = dlpack.describe(array, self)
        facts = *operand.layout, operand.device, operand.misalignment
        return shared_operand(BY_WIDTH[is_wide()], *facts, False), address, owner

    def allocator(self, layout: Layout, device: int) -> Allocator:
        if device != HOST:
            return super().allocator(layout, device)
        dtype, size = export_dtype(layout.dtype), layout.nbytes + _ALIGNMENT
        strides = layout.strides if layout.size else None

        def allocate() -> tuple[np.ndarray, int]:
            memory = np.empty(size, np.uint8)
            padding = -memory.ctypes.data % _ALIGNMENT
            array: np.ndarray = np.ndarray(layout.shape, dtype, memory, padding, strides)
            return array, array.ctypes.data

        return allocate

    def widen(self, dtype: DType) -> DType:
        is_too_wide = dtype.kind in "iuf" and dtype.itemsize == 8 and not self._wide
        return np.dtype(f"{dtype.kind}4") if is_too_wide else dtype


BY_WIDTH = {wide: JaxAdapter(wide) for wide in (False, True)}
ADAPTER = BY_WIDTH[False]
