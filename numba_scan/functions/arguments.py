"""Arguments that many functions take."""

import operator
import os
from typing import Any, Literal, get_args

import numpy as np

from numba_scan.core.array import HOST
from numba_scan.core.dtypes import DType
from numba_scan.core.problems import Method
from numba_scan.interop import Adapter, adapter_for, describe
from numba_scan.interop.host import library_of
from numba_scan.interop.numpy import NumpyAdapter, import_dtype

Device = Literal["cpu", "cuda"] | None
_METHODS = get_args(Method)
# Reading the environment takes a tenth as long as a whole small call, so it is read only once.
DEFAULT_METHOD = os.environ.get("NUMBA_SCAN_METHOD") or "auto"
_LABELLED = frozenset(["pandas", "polars", "xarray"])


def resolve_method(method: Any) -> Method:
    """`method`, or for None the default that NUMBA_SCAN_METHOD sets."""
    name = "method"
    if method is None:
        name, method = "NUMBA_SCAN_METHOD", DEFAULT_METHOD
    if method not in _METHODS:
        raise ValueError(f"{name} must be 'auto', 'lookback' or 'two_pass', not {method!r}")
    return method


def as_dtype(dtype: Any, adapter: Adapter) -> DType | None:
    """What a `dtype=` argument means, which may be in the array library's own terms."""
    return None if dtype is None else import_dtype(adapter.numpy_dtype(dtype))


def as_size(size: Any) -> int:
    """`operator.index`, except that a symbolic size of PyTorch's stays symbolic."""
    return size if type(size).__name__ in ("int", "SymInt") else operator.index(size)


def dimensions(x: Any) -> int:
    if isinstance(x, (int, float, complex)):
        return 0
    return x.ndim if hasattr(x, "ndim") else len(describe(x)[0].layout.shape)


def is_labelled(x: Any) -> bool:
    """Whether NumPy's functions give `x` an answer of its own kind, which a drop-in must match."""
    return hasattr(x, "to_numpy") and library_of(x) in _LABELLED


def numpy_may_answer(*values: Any) -> bool:
    """Whether a call that the kernels cannot take may go to NumPy: never with GPU or lazy data."""
    return all(
        library_of(value) not in ("dask", "jax", "jaxlib", "torch")
        and (isinstance(adapter_for(value), NumpyAdapter) or describe(value)[0].device == HOST)
        for value in values
    )


def check_out_for_numpy(out: Any, shape: tuple[int, ...]) -> None:
    """Some releases of NumPy crash on an `out` of the wrong shape, or fill only part of it."""
    if isinstance(out, np.ndarray) and out.shape != shape:
        raise ValueError(f"out has shape {out.shape}, but the result has shape {shape}")
