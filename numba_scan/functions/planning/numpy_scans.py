"""The one rule for host scans: NumPy does the small ones for which it keeps our promises."""

from collections.abc import Callable

import numpy as np
from numpy import cumulative_prod, cumulative_sum

from numba_scan.core import dtypes
from numba_scan.core.layout import Layout
from numba_scan.core.primitive import NumpyCall
from numba_scan.cpu.scan_kernels import TILE
from numba_scan.operators.builtin import UFUNCS

# Integers and times give the same result however they are grouped, so only speed limits these.
_MOST_EXACT_ELEMENTS = 1 << 18
_WITH_IDENTITY: dict[str, Callable[..., np.ndarray]] = {
    "add": cumulative_sum,
    "multiply": cumulative_prod,
}


def small_scan(
    name: str,
    source: Layout,
    axis: int | None,
    result: Layout,
    include_initial: bool,
    skip_nan: bool,
) -> NumpyCall | None:
    """Within one tile our kernels add from left to right too, so floats get the same bits.

    That fails for 16-bit floats, which NumPy rounds at every step, and for `logaddexp`.
    """
    dtype, ufunc = result.dtype, UFUNCS[name]
    is_exact = dtype.kind in "biumM"
    if source.size > (_MOST_EXACT_ELEMENTS if is_exact else TILE):
        return None
    if dtype in dtypes.HALVES or source.dtype == dtypes.BFLOAT16 or name == "logaddexp":
        return None
    if include_initial and name not in _WITH_IDENTITY:
        return None
    flattens, along = axis is None and len(source.shape) != 1, axis or 0
    skip_nan = skip_nan and source.dtype.kind in "fc"
    wanted = type(dtype)  # NumPy takes no `dtype` with a unit of time

    def scan(x: np.ndarray, out: np.ndarray | None) -> np.ndarray:
        if flattens:
            x = x.ravel()
        if skip_nan:
            x = x.copy("K")
            np.copyto(x, ufunc.identity, where=np.isnan(x))
        if include_initial:
            return _WITH_IDENTITY[name](x, axis=along, dtype=wanted, out=out, include_initial=True)
        return ufunc.accumulate(x, along, wanted, out)

    return scan
