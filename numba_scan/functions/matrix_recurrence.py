"""`matrix_recurrence`: a scan of the tuple of its matrices' and vectors' entries."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.lib.array_utils import normalize_axis_index

from numba_scan.core.array import Array
from numba_scan.core.dtypes import native
from numba_scan.core.layout import broadcast_shapes, dense
from numba_scan.core.planner import Planner
from numba_scan.core.primitive import Call, Device, DTypes, Layouts, Operands, Primitive, present
from numba_scan.core.problems import Method
from numba_scan.core.rules import Batch, Values, batch_lines
from numba_scan.dispatch import apply
from numba_scan.dispatch.recall import recalling
from numba_scan.functions.arguments import as_dtype, resolve_method
from numba_scan.functions.recurrence import result_type
from numba_scan.operations.initial import check_initial, initial_shape
from numba_scan.operations.scans import Scan, plan_scan
from numba_scan.operations.segments import check_segments
from numba_scan.operators.algebra import Operator

_LARGEST = 8  # a kernel takes each entry as an array of its own


@recalling
def matrix_recurrence(
    A: Any,
    b: Any,
    *,
    axis: int = -2,
    initial: Any = None,
    reverse: bool = False,
    offsets: Any = None,
    keys: Any = None,
    dtype: Any = None,
    device: Device = None,
    stream: Any = None,
    method: Method | None = None,
) -> Any:
    """Solve `h[t] = A[t] @ h[t - 1] + b[t]` along an axis, for vectors of up to 8 floats.

    The other arguments are those of `linear_recurrence`.

    Args:
        A: The matrices, with shape (..., n, n). Their other axes broadcast against those of `b`.
        b: The vectors, with shape (..., n).
        axis: The axis of `h` that the recurrence runs along. It cannot be the last.
        initial: `h[-1]`, which broadcasts to the shape of `h` without `axis`. With segments, it
            has one entry for each along `axis`. Without it, `h[0] = b[0]`.

    Returns:
        `h`, an array of the same kind as `b`.

    Examples:
        >>> matrix_recurrence([[1.0, 1], [1, 0]], [[0.0, 0]] * 5, initial=[1, 0])[:, 0]
        array([1., 2., 3., 5., 8.])
    """
    options = MatrixOptions(operator.index(axis), bool(reverse), dtype, resolve_method(method))
    return apply(MATRIX_RECURRENCE, (A, b, initial, offsets, keys), options, (), device, stream)[0]


class MatrixOptions(NamedTuple):
    axis: int
    reverse: bool
    dtype: Any  # as it was given
    method: Method
    transposed: bool = False  # whether to use the transpose of each matrix, as a backward pass does


class MatrixRecurrencePrimitive(Primitive[MatrixOptions]):
    """The inputs are `A`, `b`, `initial`, `offsets` and `keys`.

    Its derivatives are in `rules/matrix_recurrence.py`.
    """

    name, options_type = "matrix_recurrence", MatrixOptions

    def infer(self, inputs: Operands, options: MatrixOptions, outs: DTypes) -> Layouts:
        A, b, initial, offsets, keys = inputs
        if A is None or b is None:
            raise TypeError("matrix_recurrence takes real or complex numbers, not None")
        wanted = as_dtype(options.dtype, b.adapter)
        dtype = result_type(self.name, (A.dtype, b.dtype), (False, False), wanted)
        if not b.shape or A.shape[-2:] != b.shape[-1:] * 2:
            raise ValueError(
                f"A needs shape (..., n, n) and b shape (..., n), not {A.shape} and {b.shape}"
            )
        if not 1 <= b.shape[-1] <= _LARGEST:
            raise ValueError(f"b's last axis must have 1 to {_LARGEST} entries, not {b.shape[-1]}")
        shape = *broadcast_shapes(A.shape[:-2], b.shape[:-1]), b.shape[-1]
        if len(shape) == 1:
            raise ValueError("A or b needs an axis for the steps, before those of one step")
        axis = normalize_axis_index(options.axis, len(shape))
        if axis == len(shape) - 1:
            raise ValueError(f"axis {options.axis} is the last, which holds each vector's entries")
        segment_count = check_segments(offsets, keys, shape, axis, [initial])
        if initial:
            check_initial(initial, dtype, initial_shape(shape, axis, segment_count))
        return [dense(dtype, shape)]

    def plan(self, plan: Planner, call: Call, options: MatrixOptions) -> None:
        (A, b), (initial, offsets, keys) = present(call.inputs[:2]), call.inputs[2:]
        dtype, shape, _ = call.inferred[0]
        size, A, b = shape[-1], plan.readable(A), plan.readable(b)
        # The kernel multiplies a row by a matrix, so it takes the columns of A one after another.
        entries = [_entries(column, size) for column in _entries(A, size)]
        rows = zip(*entries, strict=True) if options.transposed else entries
        sources = [*[entry for row in rows for entry in row], *_entries(b, size)]
        sources = [source.broadcast_to(shape[:-1]) for source in sources]
        targets = _entries(plan.writable(call.results[0]), size)
        given = tuple([native(source.dtype) for source in sources])
        maps = Operator("matrix", given, (dtype,) * size, (dtype,) * size)
        scan = Scan(maps, options.axis % len(shape), options.method, options.reverse)
        starts = _entries(initial, size) if initial else ()
        plan_scan(plan, scan._replace(initial=starts, offsets=offsets, keys=keys), sources, targets)

    def may_stay_on_host(self, inputs: Operands, index: int) -> bool:
        return index >= 2

    def like(self, inputs: Operands, options: MatrixOptions, result: int) -> int:
        return 1

    def batch(self, calls: Batch[MatrixOptions]) -> Values | None:
        return batch_lines(self, calls, arrays=2, initial=1, extra_axes=[1, 0])


MATRIX_RECURRENCE = MatrixRecurrencePrimitive()


def _entries(array: Array, size: int) -> Sequence[Array]:
    """A view for each index of the last axis, which is first broadcast to `size`."""
    whole, others = array.broadcast_to((*array.shape[:-1], size)), range(len(array.shape) - 1)
    return [whole.sliced(len(others), index, 1).transposed(others) for index in range(size)]
