"""Arguments that many functions take."""

import operator
import os
from typing import Any, get_args

import numpy as np

from numba_scan.core import dtypes
from numba_scan.core.dtypes import DType
from numba_scan.core.layout import Shape
from numba_scan.core.problems import Method
from numba_scan.interop import Adapter, Operand, adapter_for, describe
from numba_scan.interop.numpy import NumpyAdapter, import_dtype

_METHODS = get_args(Method)
# Reading the environment takes a tenth as long as a whole small call, so it is read only once.
DEFAULT_METHOD = os.environ.get("NUMBA_SCAN_METHOD") or "auto"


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


def as_count(count: Any, name: str) -> int:
    count = as_size(count)
    if count < 0:
        raise ValueError(f"{name} must not be negative, but is {count}")
    return count


def dimensions(x: Any) -> int:
    if isinstance(x, (int, float, complex)):
        return 0
    if hasattr(x, "ndim"):
        return x.ndim
    is_on_host = isinstance(adapter_for(x), NumpyAdapter)
    return np.ndim(x) if is_on_host else len(describe(x)[0].shape)


def refuse_columns(x: Any, name: str, advice: str) -> None:
    """A tuple of arrays means columns, which `numpy.asarray` would stack and cast to one dtype."""
    if isinstance(x, tuple) and any(not isinstance(part, tuple) and dimensions(part) for part in x):
        raise TypeError(f"{name} is a tuple of arrays; {advice}")


def check_per_row(value: Operand, name: str, rows: Shape, integers: bool = False) -> None:
    """An argument that has one number for all rows, or one for each."""
    dtype = dtypes.native(value.dtype)
    is_number = dtypes.is_supported(dtype) and dtypes.kind(dtype) in ("iu" if integers else "iuf")
    if value.size and not is_number:
        wanted = "integers" if integers else "real numbers"
        raise TypeError(f"{name} must be {wanted}, not {dtypes.name(dtype)}")
    if not value.layout.broadcasts_to(rows):
        raise ValueError(
            f"{name} has shape {value.shape}, but needs one value for each row, in shape {rows}"
        )


def check_out_for_numpy(out: Any, shape: tuple[int, ...]) -> None:
    """Some releases of NumPy crash on an `out` of the wrong shape, or fill only part of it."""
    if isinstance(out, np.ndarray) and out.shape != shape:
        raise ValueError(f"out has shape {out.shape}, but the result has shape {shape}")


def as_pair(out: Any, members: str) -> tuple[Any, ...]:
    if not isinstance(out, (tuple, list)) or len(out) != 2:
        raise TypeError(f"out must be a pair: {members}")
    return tuple(out)
