"""Ordered categoricals, whose order need not be that of their values: low < medium < high."""

import contextlib
from typing import Any

import numpy as np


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
