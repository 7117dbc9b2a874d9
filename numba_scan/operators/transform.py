"""A user's function that maps each element, or each tuple of elements, to the operand."""

import functools
from typing import Any

import numba
import numpy as np
from numba import types

from numba_scan.core import _compat, cache, dtypes
from numba_scan.core.dtypes import DType
from numba_scan.core.reuse import inline_on_cpu
from numba_scan.operators import custom
from numba_scan.operators.casts import decoder, working_type
from numba_scan.operators.dialect import Compiled, Dialect
from numba_scan.operators.snapshot import Snapshot


@functools.lru_cache(256)
def on_host(function: Snapshot, sources: tuple[DType, ...], tuples: bool) -> Any:
    """`function`, compiled for an element or a tuple of them, so that Python can call it."""
    call = function.compile_with(inline_on_cpu)
    shown = [types.boolean if dtype.kind == "b" else working_type(dtype) for dtype in sources]
    wrapper = _compat.jit(lambda elements: call(elements))
    with custom.short_errors(function, "transform"):
        wrapper.compile((types.Tuple(shown) if tuples else shown[0],))
    wrapper.disable_compile()
    return wrapper


@functools.lru_cache(256)
def operand_dtypes(
    function: Snapshot, sources: tuple[DType, ...], tuples: bool
) -> tuple[DType, ...]:
    """The dtype of each number that `function` returns. Finding them means compiling it."""
    key = repr((cache.source_digest(__name__), numba.__version__, function, sources, tuples))
    if (names := cache.read(key)) is None:
        cache.write(key, names := " ".join(_returned_types(function, sources, tuples)).encode())
    return tuple(map(np.dtype, names.decode().split()))


def _returned_types(function: Snapshot, sources: tuple[DType, ...], tuples: bool) -> list[str]:
    result = on_host(function, sources, tuples).nopython_signatures[0].return_type
    is_tuple = isinstance(result, types.BaseTuple) and len(result) > 1
    parts = [types.unliteral(part) for part in (result if is_tuple else [result])]
    if not all(isinstance(part, types.Number | types.Boolean) for part in parts):
        raise TypeError(
            f"the transform {function.name} must return a number or a tuple of several, "
            f"not {result}"
        )
    return list(map(str, parts))


def in_precision(dtype: DType, sources: tuple[DType, ...]) -> DType:
    """The default result type for operands of `dtype`.

    Numba makes `2 * x` a float64 for a float32 `x`. So floats keep the arrays' own precision.
    """
    floats = {source for source in sources if dtypes.kind(source) in "fc"}
    if dtype.kind not in "fc" or not floats:
        return dtype
    if dtype.kind == "f" and len(floats) == 1 and floats <= set(dtypes.HALVES):
        return floats.pop()
    size = max(np.finfo(dtypes.working(source)).dtype.itemsize for source in floats)
    return np.dtype(f"f{size}" if dtype.kind == "f" else f"c{2 * size}")


def mapper(
    function: Snapshot, sources: tuple[DType, ...], tuples: bool, dialect: Dialect
) -> Compiled:
    """Make the function from a tuple of stored elements to a tuple of stored operands."""
    jit, call = dialect.jit, function.compile_with(dialect.jit)
    operands = operand_dtypes(function, sources, tuples)
    show = dialect.each(
        [dialect.chain(decoder(dtype, dialect), custom.shown(dtype, dialect)) for dtype in sources]
    )
    keep = dialect.each([custom.cast_back(dtype, dialect) for dtype in operands])
    only = None if tuples else jit(lambda elements: elements[0])
    as_tuple = None if len(operands) > 1 else jit(lambda value: (value,))
    return dialect.chain(show, only, call, as_tuple, keep)
