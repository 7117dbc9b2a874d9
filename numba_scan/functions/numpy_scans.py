"""Scans by NumPy: of what the kernels do not take, and of small arrays if the bits are the same."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from numba_scan.core import dtypes
from numba_scan.core.dtypes import DType
from numba_scan.core.layout import Layout
from numba_scan.core.problems import HOST_TILE
from numba_scan.functions.arguments import check_out_for_numpy
from numba_scan.operators.builtin import UFUNCS

# Integers and times give the same result however they are grouped, so only speed limits these.
_MOST_EXACT_ELEMENTS = 1 << 18
_NAMES = "cumsum", "cumprod", "nancumsum", "nancumprod", "cumulative_sum", "cumulative_prod"
# They are taken on import, so that a program may put ours in their place.
DROP_INS: dict[str, Callable[..., Any]] = {name: getattr(np, name) for name in _NAMES}
WITH_IDENTITY = {"add": "cumulative_sum", "multiply": "cumulative_prod"}


def is_small(op: str, source: Layout, result: DType) -> bool:
    """Within one tile our kernels add from left to right too, so floats get the same bits.

    That fails for 16-bit floats, which NumPy rounds at every step, and for `logaddexp`.
    """
    if result in dtypes.HALVES or source.dtype == dtypes.BFLOAT16 or op == "logaddexp":
        return False
    return source.size <= (_MOST_EXACT_ELEMENTS if result.kind in "biumM" else HOST_TILE)


def scan(x: Any, out: Any, options: Any) -> Any:
    """`options` are the scan primitive's."""
    axis, (dtype,), name = options.axis, options.dtypes, options.drop_in
    if out is not None and not isinstance(x, np.matrix):  # which never flattens
        shape = [np.size(x)] if axis is None else list(np.shape(x) or (1,))
        shape[normalize_axis_index(axis or 0, len(shape))] += options.include_initial
        check_out_for_numpy(out, tuple(shape))
    if dtype is not None and dtypes.is_supported(dtypes.native(np.dtype(dtype))):
        dtype = np.dtype(dtype).char  # NumPy takes no byte order or unit of time here
    if options.include_initial:
        function = DROP_INS[WITH_IDENTITY[options.op]]
        return function(x, axis=axis, dtype=dtype, out=out, include_initial=True)
    if name and (options.skip_nan or type(x) is not np.ndarray):
        return DROP_INS[name](x, axis=axis, dtype=dtype, out=out)
    return UFUNCS[options.op].accumulate(x.ravel() if axis is None else x, axis or 0, dtype, out)
