"""The arguments that `scan`, `reduce` and `reduce_by_key` share: `x`, `op`, `transform`, `dtype`.

Their primitives take a group of arrays, and as many initial values and dtypes. A transform may
return more or fewer numbers than it takes, so the shorter groups are then filled up with None.
"""

import functools
from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, Protocol

import numpy as np

from numba_scan.core import dtypes, errors
from numba_scan.core.array import Array
from numba_scan.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, DType
from numba_scan.core.errors import UnsupportedInputError
from numba_scan.core.layout import Layout, Shape, broadcast_shapes, memory_order
from numba_scan.core.planner import Planner
from numba_scan.core.primitive import Group, Item, Layouts, present
from numba_scan.functions.arguments import as_dtype, as_pair, refuse_columns
from numba_scan.interop import Adapter, Operand
from numba_scan.operations.initial import check_initial
from numba_scan.operations.sorts import check_index_dtype, check_out_dtype, refuse_own_order
from numba_scan.operators import builtin, differentiability
from numba_scan.operators.algebra import Operator
from numba_scan.operators.builtin import EXTREMES
from numba_scan.operators.derivative import Step, floats
from numba_scan.operators.snapshot import Snapshot
from numba_scan.operators.transform import in_precision, operand_dtypes


class OperatorOptions(Protocol):
    @property
    def op(self) -> str | Snapshot: ...
    @property
    def transform(self) -> Snapshot | None: ...
    @property
    def dtypes(self) -> tuple[Any, ...]: ...  # each `dtype` argument, as it was given
    @property
    def tuples(self) -> bool: ...  # whether `x` was a tuple


# The arrays, their initial values, their `dtype` arguments and their outs, and whether `x` was a
# tuple. The first three have one length. It is a plain tuple, which a small call makes sooner.
Groups = tuple[Group, Group, Group, Group, bool]


class Inputs(NamedTuple, Generic[Item]):
    """A primitive's inputs, by name."""

    arrays: list[Item]
    initial: Sequence[Item | None]
    offsets: Item | None
    keys: Item | None = None


def named(inputs: Sequence[Item | None], options: OperatorOptions) -> Inputs[Item]:
    count = len(options.dtypes)
    return Inputs(present(inputs[:count]), inputs[count : 2 * count], *inputs[2 * count :])


def as_groups(
    x: Any, op: str | Snapshot, transform: Snapshot | None, initial: Any, dtype: Any, out: Any
) -> Groups:
    tuples = isinstance(x, tuple)
    if not tuples and isinstance(x, (list, dict)):
        _refuse_collection(x, takes_tuples=not isinstance(op, str) or transform is not None)
    if tuples and transform is None and isinstance(op, str):  # it is then a list of numbers
        refuse_columns(x, "x", "that needs a custom op or a transform that takes tuples")
        tuples = False
    if not tuples and transform is None:
        return (x,), (initial,), (dtype,), () if out is None else (out,), False
    arrays = x if tuples else (x,)
    if not arrays:
        raise ValueError("cannot scan an empty tuple of arrays")
    if any(array is None for array in arrays):
        raise TypeError("cannot scan None")
    if tuples and any(type(array) in (bool, int, float, complex) for array in arrays):
        raise TypeError("a number in a tuple has no dtype or device; make it an array with no axes")

    groups = [arrays]
    for name, value in {"initial": initial, "dtype": dtype, "out": out}.items():
        is_one_each = isinstance(value, tuple) and len(value) == len(arrays)
        if not (value is None or is_one_each or transform):
            count = len(arrays)
            raise TypeError(f"with a tuple of {count} arrays, {name} must be a tuple of {count}")
        is_group = isinstance(value, tuple) and not isinstance(op, str)
        groups.append(() if value is None else value if is_group else (value,))
    count = max(map(len, groups))
    arrays, initial, wanted = [(*group, *[None] * (count - len(group))) for group in groups[:3]]
    return arrays, initial, wanted, groups[3], tuples


def _refuse_collection(x: Any, takes_tuples: bool) -> None:
    """With a built-in operator, a list of arrays is a table, as it is for NumPy."""
    if isinstance(x, dict) or (takes_tuples and x and getattr(x[0], "ndim", 0)):
        raise TypeError(f"cannot scan a {type(x).__name__} of arrays; pass them as a tuple")


def indexed_outs(op: str | Snapshot, out: Any) -> Group:
    """Check a call with `return_indices`, and return its outs."""
    if op not in EXTREMES:
        name = repr(op) if isinstance(op, str) else "a function"
        raise ValueError(f"return_indices needs one of {', '.join(EXTREMES)} as op, not {name}")
    return () if out is None else as_pair(out, "(values, indices)")


def index_result_dtype(source: Operand, length: int, outs: Sequence[DType]) -> DType:
    dtype = source.adapter.widen(dtypes.INDEX)
    check_index_dtype(dtype, length)
    if outs:
        check_out_dtype(outs[1], dtype, "out[1]")
    return dtype


def as_returned(results: Sequence[Any], options: OperatorOptions) -> Any:
    is_tuple = len(results) > 1 or (options.tuples and options.transform is None)
    return tuple(results) if is_tuple else results[0]


def common_shape(arrays: Sequence[Any]) -> Shape:
    """The shape that some arrays broadcast to."""
    return functools.reduce(broadcast_shapes, [tuple(array.shape) for array in arrays])


def common_layout(sources: Sequence[Operand]) -> tuple[Shape, Sequence[int]]:
    """The shape that some arrays broadcast to, and the order of its axes in the results."""
    if not sources:
        raise TypeError("cannot scan None")
    try:
        shape = common_shape(sources)
    except ValueError:
        shapes = " and ".join(str(source.shape) for source in sources)
        raise ValueError(
            f"the arrays of a tuple must broadcast to one shape, not {shapes}"
        ) from None
    lead = next((source for source in sources if source.shape == shape), None)
    return shape, memory_order(lead.layout) if lead else range(len(shape))


def broadcast(sources: Sequence[Array]) -> list[Array]:
    shape = common_shape(sources)
    return [source if source.shape == shape else source.broadcast_to(shape) for source in sources]


def check_derivative(options: OperatorOptions, sources: Sequence[Operand], own: Layouts) -> None:
    """Raise if the user's functions cannot be differentiated. `own` are the results."""
    function = options.op if isinstance(options.op, Snapshot) else None
    results = tuple([result.dtype for result in (own if function else own[:1])])
    if floats(results):
        arrays = tuple([supported(source.dtype) for source in sources])
        differentiability.check(Step(function, options.transform, options.tuples, results, arrays))


def result_dtypes(
    options: OperatorOptions, sources: Sequence[Operand], outs: Sequence[DType]
) -> tuple[DType, ...]:
    """Check the arrays of `x`, and return the dtype of each result."""
    name, adapter = options.op if isinstance(options.op, str) else None, sources[-1].adapter
    if name in EXTREMES:
        refuse_own_order(sources[0])
    given, wanted = tuple([source.dtype for source in sources]), options.dtypes
    if options.transform is None:
        return scan_dtypes(name, adapter, given, wanted, tuple(outs))

    read = tuple(map(supported, given))
    returned = operand_dtypes(options.transform, read, options.tuples)
    given = tuple([in_precision(dtype, read) for dtype in returned])
    count = len(given)
    if name and count > 1:
        raise TypeError("a transform that returns a tuple needs a custom op")
    if len(outs) not in (0, count) or any(dtype is not None for dtype in wanted[count:]):
        raise TypeError(f"the transform returns {count} numbers, so dtype and out need as many")
    wanted = (*wanted, *[None] * count)[:count]
    own = scan_dtypes(name, adapter, given, wanted, tuple(outs))
    # Numba computes in 64 bits, which JAX may not have.
    return tuple([min(dtype, adapter.widen(dtype), key=lambda d: d.itemsize) for dtype in own])


def checked_initial(
    initial: Sequence[Operand | None], results: Sequence[DType], shape: Shape
) -> list[Operand]:
    """An initial value for each dtype of the `results`, or none. Each must broadcast to `shape`."""
    values, count = present(initial), len(results)
    if values and (len(values) != count or not all(initial[:count])):
        raise TypeError(f"initial must have a value for each of the {count} results, not None")
    for value, dtype in zip(values, results, strict=False):
        check_initial(value, dtype, shape)
    return values


def operator_of(
    plan: Planner,
    options: OperatorOptions,
    sources: Sequence[Array],
    results: Sequence[Array],
    inferred: Sequence[Layout],
) -> Operator:
    given, written = (
        tuple([dtypes.native(array.dtype) for array in arrays]) for arrays in (sources, results)
    )
    own, op, transform = tuple([layout.dtype for layout in inferred]), options.op, options.transform
    operands = operand_dtypes(transform, given, options.tuples) if transform else given
    if discards_imaginary(operands, own[: len(operands)], written[: len(operands)]):
        message = "Casting complex values to real discards the imaginary part"
        plan.call(errors.warn, message, np.exceptions.ComplexWarning)
    name, function = (op, None) if isinstance(op, str) else ("custom", op)
    return Operator(
        name, given, own, written, function=function, tuples=options.tuples, transform=transform
    )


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
