"""Host input other than NumPy's arrays: numbers, lists, and the columns of data frames."""

import ctypes
import functools
from typing import Any

import numpy as np

from numba_scan.core.adapter import Description, Operand
from numba_scan.core.array import HOST
from numba_scan.core.errors import UnsupportedInputError
from numba_scan.core.layout import dense
from numba_scan.interop.columns import has_missing_values, own_ranks
from numba_scan.interop.numpy import NUMPY, NumpyAdapter

_COLUMN_LIBRARIES = frozenset(["pandas", "polars", "pyarrow", "xarray"])


def library_of(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def _is_more_than_its_elements(value: Any) -> bool:
    """As a masked array, a matrix, a table or a quantity with units is."""
    if library_of(value) in _COLUMN_LIBRARIES:
        return hasattr(type(value), "columns")  # the type, since a label is an attribute too
    overrides = hasattr(value, "__array_ufunc__") or hasattr(value, "__array_function__")
    return overrides and not isinstance(value, np.generic)


def as_elements(value: Any) -> Any:
    """A table, or a masked array that hides nothing, as a plain array. Any other value as it is."""
    if isinstance(value, int | float):  # whose module PyTorch's compiler cannot look up
        return value
    is_table = library_of(value) in _COLUMN_LIBRARIES and hasattr(type(value), "columns")
    if (is_table or isinstance(value, np.ma.MaskedArray)) and not has_missing_values(value):
        return np.asarray(value)
    return value


class ArrayLikeAdapter(NumpyAdapter):
    """Whatever `numpy.asarray` reads without losing anything. Results are NumPy arrays."""

    def describe(self, array: Any) -> Description:
        kind = type(array).__name__
        if has_missing_values(array):
            raise UnsupportedInputError(f"the {kind} has missing values; fill or drop them first")
        if _is_more_than_its_elements(array):
            raise UnsupportedInputError(f"cannot take a {kind} here; pass a plain array")
        return _adapter_of(array).describe(np.asarray(array))


class _ColumnAdapter(NumpyAdapter):
    def __init__(self, is_labelled: bool, has_own_order: bool) -> None:
        self.is_labelled, self.has_own_order = is_labelled, has_own_order


_column_adapter = functools.cache(_ColumnAdapter)


def _adapter_of(value: Any) -> NumpyAdapter:
    library = library_of(value)
    if library not in _COLUMN_LIBRARIES:
        return NUMPY
    is_labelled = library != "pyarrow" and hasattr(type(value), "to_numpy")
    return _column_adapter(is_labelled, own_ranks(value) is not None)


class NumberAdapter(NumpyAdapter):
    """Python's own numbers, which adapt to the dtype of an array that they are combined with."""

    def __init__(self) -> None:
        self._float, self._int = (
            Operand(self, dense(np.dtype(kind), ()), HOST, writable=False) for kind in ("f8", "i8")
        )

    def describe(self, array: Any) -> Description:
        # ctypes gives a number an address several times sooner than NumPy does.
        if type(array) is float:
            real = ctypes.c_double(array)
            return self._float, ctypes.addressof(real), real
        if type(array) is int and -(2**63) <= array < 2**63:
            integer = ctypes.c_int64(array)
            return self._int, ctypes.addressof(integer), integer
        return super().describe(np.asarray(array))

    describe_plain = describe


ARRAY_LIKES = ArrayLikeAdapter()
NUMBERS = NumberAdapter()
