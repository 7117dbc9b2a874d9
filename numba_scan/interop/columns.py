"""What the columns of data frames may hold besides numbers: missing values, and their own order."""

import contextlib
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

_NEVER_MISSING = (int, float, complex, str, bytes, range, np.generic)
_MOST_AXES = 64  # of a NumPy array


def has_missing_values(value: Any) -> bool:
    """Whether a mask or a null, at any depth, marks an element as absent. A NaN is a value."""
    if isinstance(value, np.ndarray):
        return isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value)
    if isinstance(value, _NEVER_MISSING):
        return False
    find = _FINDERS.get(type(value).__module__.partition(".")[0])
    if find:
        return find(value)
    if not isinstance(value, Sequence) or isinstance(value, memoryview):
        return False
    for _ in range(_MOST_AXES):  # a whole level at a time. A list may even hold itself.
        kinds = set(map(type, value))
        if not kinds <= {list, tuple}:
            break
        value = list(itertools.chain.from_iterable(value))
    else:
        return False
    are_plain = all(issubclass(kind, _NEVER_MISSING) for kind in kinds)
    return not are_plain and any(map(has_missing_values, value))


def _in_pandas(value: Any) -> bool:
    if hasattr(type(value), "columns"):
        return any(_in_pandas(column) for _, column in value.items())
    dtype = getattr(value, "dtype", np.dtype(bool))
    if hasattr(dtype, "pyarrow_dtype"):
        return _in_arrow(getattr(value, "array", value).__arrow_array__())
    return not isinstance(dtype, np.dtype) and bool(value.isna().any())


def _in_polars(value: Any) -> bool:
    if hasattr(value, "columns"):
        return any(map(_in_polars, value.get_columns()))
    if value.null_count() or not value.dtype.is_nested():
        return bool(value.null_count())
    return _in_polars(value.struct.unnest() if hasattr(value.dtype, "fields") else value.explode())


def _in_arrow(value: Any) -> bool:
    import pyarrow as pa
    import pyarrow.compute

    if isinstance(value, pa.Scalar):
        return not value.is_valid
    if isinstance(value, pa.Table | pa.RecordBatch | pa.ChunkedArray):
        return any(map(_in_arrow, getattr(value, "columns", None) or getattr(value, "chunks", ())))
    if not isinstance(value, pa.Array) or value.null_count:
        return isinstance(value, pa.Array)
    if isinstance(value, pa.DictionaryArray):
        return _in_arrow(value.dictionary) and _in_arrow(value.dictionary_decode())
    if isinstance(value, pa.RunEndEncodedArray):
        return _in_arrow(value.values) and _in_arrow(pyarrow.compute.run_end_decode(value))
    if isinstance(value, pa.ExtensionArray):
        return _in_arrow(value.storage)
    if isinstance(value, pa.StructArray):
        return any(map(_in_arrow, value.flatten()))
    return hasattr(value, "flatten") and _in_arrow(value.flatten())


_FINDERS = {"pandas": _in_pandas, "polars": _in_polars, "pyarrow": _in_arrow}


def _categories_and_codes(value: Any) -> tuple[Any, Any] | None:
    library = type(value).__module__.partition(".")[0]
    dtype = getattr(value, "type" if library == "pyarrow" else "dtype", None)
    if library == "pandas" and hasattr(dtype, "pyarrow_dtype"):
        return _categories_and_codes(getattr(value, "array", value).__arrow_array__())
    if library == "pandas" and getattr(type(dtype), "name", "") == "category":
        categorical = getattr(value, "array", value)
        return (categorical.categories, categorical.codes) if categorical.ordered else None
    if library == "polars" and type(dtype).__name__ == "Enum":
        return value.dtype.categories, value.to_physical()
    if library == "pyarrow" and getattr(dtype, "ordered", False):
        whole = value.combine_chunks() if hasattr(value, "chunks") else value
        return whole.dictionary, whole.indices
    return None


def own_ranks(value: Any) -> np.ndarray | None:
    """An ordered categorical's codes, unless its values have the same order. Otherwise None.

    A missing value ranks last.
    """
    found = _categories_and_codes(value)
    if found is None:
        return None
    categories, codes = map(np.asarray, found)
    with contextlib.suppress(TypeError):  # values that do not compare have no order
        if (categories[:-1] < categories[1:]).all():
            return None
    return np.where(codes >= 0, codes, np.int64(len(categories)))
