"""The types that a scan computes in and returns, by NumPy's rules."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from numba_scan.core import dtypes
from numba_scan.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, DType
from numba_scan.core.errors import UnsupportedInputError
from numba_scan.functions.arguments import as_dtype
from numba_scan.interop import Adapter
from numba_scan.operators import builtin


def supported(dtype: DType) -> DType:
    """`dtype` in this machine's byte order, if the kernels take it."""
    native = dtypes.native(dtype)
    if not dtypes.is_supported(native):
        raise UnsupportedInputError(f"cannot scan arrays of dtype {dtypes.name(dtype)}")
    # Equal dtypes share a cache entry, so one array's metadata would reach another's result.
    return np.dtype(native.str) if native.metadata else native


@functools.lru_cache(1024)
def scan_dtypes(
    name: str | None,
    adapter: Adapter,
    sources: tuple[DType, ...],
    wanted: tuple[Any, ...],
    outs: tuple[DType, ...],
) -> tuple[DType, ...]:
    """The dtype of each result. `name` is None for a custom operator, and `wanted` has `dtype=`."""
    given, written = tuple(map(supported, sources)), tuple(map(supported, outs))
    chosen = [as_dtype(dtype, adapter) for dtype in wanted]
    if name is None:
        own = tuple(a if b is None else supported(b) for a, b in zip(given, chosen, strict=True))
    else:
        own = (_accumulator(name, given[0], chosen[0], written[0] if outs else None, adapter),)
    for before, after in _casts(given, own, written or own):
        if before != after and before.kind in "mM" and after.kind in "mM":
            raise UnsupportedInputError(f"cannot convert {before} to {after} in a scan")
    return own


@functools.lru_cache(256)
def discards_imaginary(
    sources: tuple[DType, ...], own: tuple[DType, ...], targets: tuple[DType, ...]
) -> bool:
    return any(a.kind == "c" and b.kind not in "cb" for a, b in _casts(sources, own, targets))


def _casts(
    sources: Sequence[DType], own: Sequence[DType], targets: Sequence[DType]
) -> list[tuple[DType, DType]]:
    """Each cast that a scan makes, on the way in and on the way out."""
    return [*zip(sources, own, strict=True), *zip(own, targets, strict=True)]


def _accumulator(
    name: str, source: DType, wanted: DType | None, out: DType | None, adapter: Adapter
) -> DType:
    """The dtype that `ufunc.accumulate` would compute in. NumPy raises the errors."""
    ufunc, involved = builtin.UFUNCS[name], [d for d in (source, wanted, out) if d is not None]
    # NumPy has no bfloat16, so float16 stands in for it.
    given, chosen, written = (
        FLOAT16 if dtype is not None and dtype == BFLOAT16 else dtype
        for dtype in (source, wanted, out)
    )
    signature: Any = None if chosen is None else type(chosen), None, None
    left, right, result = ufunc.resolve_dtypes(
        (written, given, None), signature=signature, casting="unsafe", reduction=True
    )
    if not left == right == result:
        raise TypeError(f"cannot accumulate {dtypes.name(source)} with {name}")
    if result == FLOAT16 and BFLOAT16 in involved:
        if wanted is not None:
            return wanted
        return FLOAT32 if FLOAT16 in involved else BFLOAT16
    is_widened = wanted is None and out is None and name in ("add", "multiply")
    return supported(adapter.widen(result) if is_widened else result)
