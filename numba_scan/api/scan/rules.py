"""Checks a scan's arguments, and works out its types and its result as NumPy would."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from numba_scan.core import dtypes
from numba_scan.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, DType
from numba_scan.core.layout import Layout, dense, memory_order
from numba_scan.core.problems import Method
from numba_scan.interop import Adapter
from numba_scan.interop.numpy import import_dtype
from numba_scan.operators import builtin
from numba_scan.operators.algebra import Operator
from numba_scan.operators.snapshot import Snapshot, snapshot

_NAMES = {key: name for name, ufunc in builtin.UFUNCS.items() for key in (name, ufunc)}


class UnsupportedDtypeError(TypeError):
    """The kernels cannot take a dtype. NumPy may, if the arrays are on the host."""


@dataclass(frozen=True, eq=False)
class Request:
    """A checked scan. Equal calls share one instance, so later steps can cache by identity."""

    operator: Operator
    axis: int
    flatten: bool  # the input is first flattened in C order
    results: tuple[Layout, ...]  # for new arrays
    method: Method
    exclusive: bool = False
    include_initial: bool = False
    reverse: bool = False
    discards_imaginary: bool = False


def resolve_op(op: Any) -> str | Snapshot:
    """The name of a built-in operator, or a snapshot of the user's function."""
    if isinstance(op, str | np.ufunc):
        if op not in _NAMES:
            known = ", ".join(builtin.UFUNCS)
            raise ValueError(f"op must be one of {known}, or a Python function, not {op!r}")
        return _NAMES[op]
    if not (callable(op) or isinstance(op, Snapshot)):
        raise TypeError(f"op must be a name, a NumPy ufunc or a function, not {type(op).__name__}")
    return snapshot(op)


def may_cast_first(given: DType, own: DType) -> bool:
    """Whether NumPy's cast of the input to the type computed in is just what the kernels do."""
    return given == own or (given.kind in "biu" and own.kind in "iu")


def as_dtype(dtype: Any, adapter: Adapter) -> DType | None:
    """What a `dtype=` argument means, which may be in the array library's own terms."""
    return None if dtype is None else import_dtype(adapter.numpy_dtype(dtype))


@functools.lru_cache(1024)
def request(
    op: str | Snapshot,
    tuples: bool,
    adapter: Adapter,
    sources: tuple[Layout, ...],
    wanted: tuple[DType | None, ...],
    outs: tuple[DType | None, ...],
    axis: int | None,
    method: Method,
    exclusive: bool = False,
    include_initial: bool = False,
    reverse: bool = False,
    skip_nan: bool = False,
) -> Request:
    """`wanted` and `outs` are each array's `dtype=` and the dtype of its `out`, or None."""
    lead = sources[0]
    if any(source.shape != lead.shape for source in sources):
        shapes = " and ".join(str(source.shape) for source in sources)
        raise ValueError(f"the arrays of a tuple must have one shape, not {shapes}")
    if exclusive and include_initial:
        raise ValueError("include_initial cannot be combined with exclusive")
    flatten = axis is None and len(lead.shape) != 1
    shape = [lead.size] if flatten else list(lead.shape)
    axis = normalize_axis_index(axis or 0, len(shape))
    shape[axis] += include_initial

    given = tuple(_native(source.dtype) for source in sources)
    outs = tuple(None if out is None else _native(out) for out in outs)
    if isinstance(op, Snapshot):
        own = tuple(a if b is None else _native(b) for a, b in zip(given, wanted, strict=True))
    elif op == "recurrence":
        own = tuple(_native(dtype) for dtype in wanted if dtype is not None)
    else:
        own = (accumulator(op, given[0], wanted[0], outs[0], adapter),)
    targets = tuple(a if b is None else b for a, b in zip(own, outs, strict=True))
    casts = list(zip(given + own, (own * len(given))[: len(given)] + targets, strict=True))
    for before, after in casts:
        if before != after and before.kind in "mM" and after.kind in "mM":
            raise UnsupportedDtypeError(f"cannot convert {before} to {after} in a scan")

    order = None if flatten else memory_order(sources[-1] if op == "recurrence" else lead)
    if isinstance(op, Snapshot):
        operator = Operator("custom", given, own, targets, function=op, tuples=tuples)
    else:
        operator = Operator(op, given, own, targets, skip_nan and dtypes.kind(given[0]) in "fc")
    return Request(
        operator,
        axis,
        flatten,
        tuple(dense(dtype, tuple(shape), order) for dtype in own),
        method,
        exclusive,
        include_initial,
        reverse,
        discards_imaginary=any(a.kind == "c" and b.kind not in "cb" for a, b in casts),
    )


@functools.lru_cache(256)
def as_stored(request: Request, sources: tuple[DType, ...], targets: tuple[DType, ...]) -> Request:
    """`request` for arrays that are in the other byte order, or have been cast already."""
    stored = request.operator._replace(sources=sources, targets=targets)
    return request if stored == request.operator else replace(request, operator=stored)


def _native(dtype: DType) -> DType:
    native = dtypes.native(dtype)
    if not dtypes.is_supported(native):
        raise UnsupportedDtypeError(f"cannot scan arrays of dtype {dtypes.name(dtype)}")
    return native


def accumulator(
    name: str, source: DType, wanted: DType | None, out: DType | None, adapter: Adapter
) -> DType:
    """The dtype that `ufunc.accumulate` would compute in. NumPy raises the errors."""
    ufunc, involved = builtin.UFUNCS[name], [d for d in (source, wanted, out) if d is not None]
    given, chosen, written = (
        FLOAT16 if dtype is not None and dtype == BFLOAT16 else dtype
        for dtype in (source, wanted, out)
    )
    signature: Any = None if chosen is None else type(chosen), None, None
    left, right, result = ufunc.resolve_dtypes(
        (written, given, None), signature=signature, casting="unsafe", reduction=True
    )
    if not left == right == result:
        raise TypeError(f"cannot accumulate {dtypes.name(involved[0])} with {name}")
    if result == FLOAT16 and BFLOAT16 in involved:
        if wanted is not None:
            return involved[1]
        return FLOAT32 if FLOAT16 in involved else BFLOAT16
    is_widened = wanted is None and out is None and name in ("add", "multiply")
    return _native(adapter.widen(result) if is_widened else result)
