"""Where one *run* of equal neighbours ends and the next begins.

The tests take two numbers in a kernel, or two arrays in NumPy.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from numba_scan.core import dtypes
from numba_scan.core.dtypes import DType
from numba_scan.operators.casts import NOT_A_TIME, reader
from numba_scan.operators.dialect import Compiled, Dialect


def differ(left: Any, right: Any) -> Any:
    return left != right


def differ_unless_both_nan(left: Any, right: Any) -> Any:
    return (left != right) & ((left == left) | (right == right))


def differ_or_are_nat(left: Any, right: Any) -> Any:
    return (left != right) | (left == NOT_A_TIME)


def difference_test(dtype: DType, equal_nan: bool) -> Callable[[Any, Any], Any]:
    """The test for working values, among which times are plain integers."""
    if dtype.kind in "mM":
        return differ if equal_nan else differ_or_are_nat
    return differ_unless_both_nan if equal_nan and dtypes.kind(dtype) in "fc" else differ


def compiled_difference_test(dtype: DType, equal_nan: bool, dialect: Dialect) -> Compiled:
    """The same for stored values."""
    test, read = dialect.jit(difference_test(dtype, equal_nan)), reader(dtype, dtype, dialect)
    return dialect.jit(lambda left, right: test(read(left), read(right)))


def run_starts(keys: np.ndarray, equal_nan: bool = False) -> np.ndarray:
    """Whether each of some keys on the host starts a run. One more True marks their end."""
    keys, starts = dtypes.for_numpy(keys), np.ones(len(keys) + 1, np.bool)
    starts[1:-1] = (differ_unless_both_nan if equal_nan else differ)(keys[1:], keys[:-1])
    return starts
