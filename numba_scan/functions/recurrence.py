"""`linear_recurrence`."""

import functools
import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from numba_scan.core import dtypes
from numba_scan.core.array import HOST, Array
from numba_scan.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, DType
from numba_scan.core.layout import broadcast_shapes, dense, memory_order
from numba_scan.core.planner import Planner
from numba_scan.core.primitive import Call, Device, DTypes, Layouts, Operands, Primitive, present
from numba_scan.core.problems import Method
from numba_scan.dispatch import apply
from numba_scan.dispatch.recall import recalling
from numba_scan.functions.arguments import as_dtype, refuse_columns, resolve_method
from numba_scan.functions.operands import supported
from numba_scan.functions.scan import LONGEST_WHOLE_SCAN
from numba_scan.interop import NUMBERS
from numba_scan.operations.initial import check_initial, initial_shape, is_host_scalar
from numba_scan.operations.scans import Scan, plan_scan
from numba_scan.operations.segments import check_segments
from numba_scan.operators.algebra import Operator


@recalling
def linear_recurrence(
    a: Any,
    b: Any,
    *,
    axis: int = -1,
    initial: Any = None,
    reverse: bool = False,
    offsets: Any = None,
    keys: Any = None,
    dtype: Any = None,
    out: Any = None,
    device: Device = None,
    stream: Any = None,
    method: Method | None = None,
) -> Any:
    """Solve `h[i] = a[i] * h[i - 1] + b[i]` along an axis, for real or complex floats.

    Args:
        a: The factors: a scalar, or an array that broadcasts against `b`.
        b: The terms.
        axis: The axis of the broadcast shape that the recurrence runs along.
        initial: `h[-1]`: a scalar, or an array with one value for each row. Without it,
            `h[0] = b[0]`.
        reverse: Solve `h[i] = a[i] * h[i + 1] + b[i]` instead.
        offsets: As for `scan`. Each segment starts afresh, from its own `initial`.
        keys: As for `scan`.
        dtype: The type of `h`. By default `result_type(a, b)`.
        out: Where to write `h`. It may be `a` or `b`.
        device: As for `scan`.
        stream: As for `scan`.
        method: As for `scan`.

    Returns:
        `out`, or an array of the same kind as `b`.

    Examples:
        >>> linear_recurrence(0.5, [4.0, 0.0, 1.0])
        array([4., 2., 2.])
    """
    if type(a) is tuple or type(b) is tuple:
        for name, value in {"a": a, "b": b}.items():
            refuse_columns(value, name, "stack them, or make a call for each")
    options = RecurrenceOptions(operator.index(axis), bool(reverse), dtype, resolve_method(method))
    outs = () if out is None else (out,)
    return apply(RECURRENCE, (a, b, initial, offsets, keys), options, outs, device, stream)[0]


class RecurrenceOptions(NamedTuple):
    axis: int
    reverse: bool
    dtype: Any  # as it was given
    method: Method
    gated: bool = False  # whether each factor is 0 or 1, and a 0 stops even an infinity or a NaN


class RecurrencePrimitive(Primitive[RecurrenceOptions]):
    """The inputs are `a`, `b`, `initial`, `offsets` and `keys`.

    Its derivatives and its batching are in `rules/recurrence.py`.
    """

    name, options_type = "linear_recurrence", RecurrenceOptions

    def infer(self, inputs: Operands, options: RecurrenceOptions, outs: DTypes) -> Layouts:
        a, b, initial, offsets, keys = inputs
        if a is None or b is None:
            raise TypeError("linear_recurrence takes real or complex numbers, not None")
        lead = (a, b)[self.like(inputs, options, 0)]
        are_numbers = a.adapter is NUMBERS, b.adapter is NUMBERS
        dtype = result_type(
            self.name, (a.dtype, b.dtype), are_numbers, as_dtype(options.dtype, lead.adapter)
        )
        if outs and dtypes.kind(supported(outs[0])) not in ("c" if dtype.kind == "c" else "fc"):
            names = dtypes.name(outs[0]), dtypes.name(dtype)
            raise TypeError(f"out has dtype {names[0]}, which cannot hold {names[1]}")
        shape = broadcast_shapes(a.shape, b.shape)
        axis = normalize_axis_index(options.axis, len(shape))
        segment_count = check_segments(offsets, keys, shape, axis, [initial])
        if initial:
            check_initial(initial, dtype, initial_shape(shape, axis, segment_count))
        return [dense(dtype, shape, memory_order(b.layout.broadcast_to(shape)))]

    def plan(self, plan: Planner, call: Call, options: RecurrenceOptions) -> None:
        (dtype, shape, _), (result,) = call.inferred[0], call.results
        a, b, initial, offsets, keys = call.inputs
        sources = [array.broadcast_to(shape) for array in present([a, b])]
        given = tuple([entering_dtype(array, dtype) for array in present([a, b])])
        written = (dtypes.native(result.dtype),)
        maps = Operator("recurrence", given, (dtype,), written, gated=options.gated)
        scan = Scan(maps, options.axis % len(shape), options.method, options.reverse)
        scan = scan._replace(initial=present([initial]), offsets=offsets, keys=keys)
        plan_scan(plan, scan, sources, call.results)

    def may_stay_on_host(self, inputs: Operands, index: int) -> bool:
        return index >= 2 or not present(inputs)[index].shape

    def like(self, inputs: Operands, options: RecurrenceOptions, result: int) -> int:
        """`b`, unless it is a scalar on the host."""
        b = inputs[1]
        return int(b is None or len(b.shape) > 0 or b.device != HOST)

    def always_goes_in_pieces(self, inputs: Operands) -> bool:
        shapes = [operand.shape for operand in inputs[:2] if operand]
        return bool(np.prod(np.broadcast_shapes(*shapes)) > LONGEST_WHOLE_SCAN)


RECURRENCE = RecurrencePrimitive()


def entering_dtype(array: Array, dtype: DType) -> DType:
    """A scalar enters in the type that the scan computes in, not rounded to a 16-bit result's."""
    return dtypes.accumulated(dtype) if is_host_scalar(array) else dtypes.native(array.dtype)


@functools.lru_cache(256)
def result_type(
    name: str, given: tuple[DType, DType], are_numbers: tuple[bool, bool], wanted: DType | None
) -> DType:
    """`numpy.result_type`, in which Python's numbers adapt to the other operand."""
    names = " and ".join(map(dtypes.name, given))
    if any(dtypes.kind(dtype) not in "biufc" for dtype in given):
        raise TypeError(f"{name} takes real or complex numbers, not {names}")
    operands = [
        dtype.type(0).item() if is_number else FLOAT16 if dtype == BFLOAT16 else supported(dtype)
        for dtype, is_number in zip(given, are_numbers, strict=True)
    ]
    result = np.result_type(*operands)
    if wanted is not None:
        if dtypes.kind(wanted) not in ("c" if result.kind == "c" else "fc"):
            raise TypeError(f"dtype {dtypes.name(wanted)} cannot hold a recurrence of {names}")
        return supported(wanted)
    if result.kind not in "fc":
        raise TypeError(f"{name} needs a or b to be floats, not {names}")
    if result == FLOAT16 and BFLOAT16 in given:
        return FLOAT32 if FLOAT16 in given else BFLOAT16
    return result
