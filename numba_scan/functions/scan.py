"""`scan`, and the primitive behind it and the cumulative drop-ins."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from numba_scan.core import dtypes
from numba_scan.core.errors import UnsupportedInputError
from numba_scan.core.layout import dense
from numba_scan.core.planner import Planner
from numba_scan.core.primitive import Call, Device, DTypes, Layouts, Operands, Primitive, present
from numba_scan.core.problems import Method
from numba_scan.core.rules import Values, resized
from numba_scan.dispatch import apply
from numba_scan.dispatch.recall import recalling
from numba_scan.functions import numpy_scans, operands
from numba_scan.functions.arguments import resolve_method
from numba_scan.functions.operators import resolve_op, resolve_transform
from numba_scan.interop.columns import has_missing_values
from numba_scan.interop.host import library_of
from numba_scan.operations.associativity import check_associativity
from numba_scan.operations.indices import with_indices
from numba_scan.operations.initial import initial_shape
from numba_scan.operations.scans import Scan, flattened, plan_scan
from numba_scan.operations.segments import check_segments
from numba_scan.operators.snapshot import Snapshot

# A longer host scan always goes through the GPU in pieces, so that the memory that happens to be
# free does not decide how it rounds.
LONGEST_WHOLE_SCAN = 1 << 26


@recalling
def scan(
    x: Any,
    op: str | np.ufunc | Callable[[Any, Any], Any] = "add",
    *,
    axis: int = -1,
    exclusive: bool = False,
    include_initial: bool = False,
    reverse: bool = False,
    initial: Any = None,
    offsets: Any = None,
    keys: Any = None,
    dtype: Any = None,
    transform: Callable[[Any], Any] | None = None,
    return_indices: bool = False,
    out: Any = None,
    device: Device = None,
    stream: Any = None,
    method: Method | None = None,
) -> Any:
    """The running results of `op` along an axis: `x[0]`, `op(x[0], x[1])`, and so on.

    Args:
        x: An array, or with a custom `op` a tuple of arrays that broadcast together. `dtype`,
            `initial` and `out` are then tuples too.
        op: `"add"`, `"multiply"`, `"maximum"`, `"minimum"`, `"fmax"`, `"fmin"`, `"logaddexp"`,
            `"bitwise_and"`, `"bitwise_or"`, `"bitwise_xor"`, `"logical_and"`, `"logical_or"`,
            `"logical_xor"`, the NumPy ufunc of that name, or a function `f(accumulated, next)`
            that Numba can compile. It must be associative, and need not be commutative.
        axis: The axis to scan along.
        exclusive: Move the results up by one, and start with `initial` or else the identity.
        include_initial: Return n + 1 results: the exclusive scan, and then the total.
        reverse: Scan each row or segment from its end.
        initial: The leftmost operand of every row or segment. A scalar, or an array with one
            value for each row. With segments it has the shape of `x`, but one entry for each
            segment along `axis`.
        offsets: The boundaries of the segments of `axis`, from 0 to its length.
        keys: One key for each position along `axis`. A segment starts wherever the key changes.
        dtype: The type to compute in. By default a built-in operator follows `ufunc.accumulate`,
            and a custom one keeps the type of `x`.
        transform: A function that Numba can compile, which maps each element to the operand as it
            is loaded. With a tuple `x`, it takes a tuple of elements. It may return a tuple for a
            custom `op`.
        return_indices: For a maximum or a minimum, return `(values, indices)`. Each index is that
            of the last element scanned that attains the value, as in `torch.cummax`. It counts
            along the whole axis, and is -1 where the value is `initial` or the identity.
        out: Where to write the result. It may be `x`. With `return_indices`, a pair.
        device: `"cpu"` or `"cuda"` sends host data through the kernels there.
        stream: The CUDA stream to work on. By default, the current one of the array's library.
        method: `"auto"`, `"lookback"` or `"two_pass"`, which all give the same bits. By default,
            the environment variable `NUMBA_SCAN_METHOD`, or else `"auto"`.

    Returns:
        `out`, or an array of the same kind as `x` on the same device. For a tuple, a tuple.

    Examples:
        >>> scan([3, 1, 2])
        array([3, 4, 6])
        >>> scan([3, 1, 2], include_initial=True)
        array([0, 3, 4, 6])
        >>> scan([3, 1, 2, 5, 4], "maximum", offsets=[0, 2, 5])
        array([3, 3, 2, 5, 5])
        >>> scan(([1, 2, 3], [4, 5, 6]), transform=lambda pair: pair[0] * pair[1])
        array([ 4, 14, 32])
        >>> scan([3, 1, 3, 4], "maximum", return_indices=True)
        (array([3, 3, 3, 4]), array([0, 0, 2, 3]))
    """
    chosen, mapped = resolve_op(op), resolve_transform(transform)
    arrays, starts, wanted, outs, tuples = operands.as_groups(
        x, chosen, mapped, initial, dtype, None if return_indices else out
    )
    if return_indices:
        outs = operands.indexed_outs(chosen, out)
    options = ScanOptions(
        chosen,
        operator.index(axis),
        wanted,
        resolve_method(method),
        bool(include_initial),
        bool(exclusive),
        bool(reverse),
        tuples,
        transform=mapped,
        indices=bool(return_indices),
    )
    results = apply(SCAN, (*arrays, *starts, offsets, keys), options, outs, device, stream)
    if tuples or len(results) > 1:
        return operands.as_returned(results, options)
    is_series = hasattr(x, "iloc") and library_of(x) == "pandas" and x.ndim == 1
    if is_series and out is None and not include_initial:
        return type(x)(results[0], index=x.index, name=x.name, copy=False)
    return results[0]


class ScanOptions(NamedTuple):
    op: str | Snapshot
    axis: int | None  # None scans the input flattened in C order
    dtypes: tuple[Any, ...]  # each array's `dtype` argument, as it was given
    method: Method
    include_initial: bool = False
    exclusive: bool = False
    reverse: bool = False
    tuples: bool = False  # whether `x` was a tuple
    skip_nan: bool = False  # read NaN as the identity
    transform: Snapshot | None = None
    drop_in: str = ""  # the name of NumPy's function, if the call stands in for one
    indices: bool = False  # whether a maximum or a minimum gives its indices too


class ScanPrimitive(Primitive[ScanOptions]):
    """The inputs are n arrays, their n initial values, `offsets` and `keys`.

    Its derivatives and its batching are in `rules/scan.py`.
    """

    name, options_type = "scan", ScanOptions

    def infer(self, inputs: Operands, options: ScanOptions, outs: DTypes) -> Layouts:
        sources, given, offsets, keys = operands.named(inputs, options)
        shape, order = operands.common_layout(sources)
        is_custom = isinstance(options.op, Snapshot)
        if options.drop_in and sources[0].adapter.is_labelled:
            raise UnsupportedInputError("cannot scan a labelled array into a GPU array")
        if options.exclusive and options.include_initial:
            raise ValueError("include_initial cannot be combined with exclusive")
        if options.axis is None:
            shape, order = (sources[0].size,), (0,)
        axis = normalize_axis_index(options.axis or 0, len(shape))
        # NumPy too checks the axis before the dtypes.
        own = operands.result_dtypes(options, sources, outs[:-1] if options.indices else outs)
        segment_count = check_segments(offsets, keys, shape, axis, given)
        if options.include_initial and segment_count is not None:
            raise ValueError("include_initial cannot be combined with offsets or keys")
        initial = operands.checked_initial(given, own, initial_shape(shape, axis, segment_count))
        if is_custom and not initial and (options.exclusive or options.include_initial):
            raise ValueError("a custom operator needs initial for exclusive or include_initial")

        if options.indices:
            own += (operands.index_result_dtype(sources[0], shape[axis], outs),)
        shape = resized(shape, axis, shape[axis] + int(options.include_initial))
        return [dense(dtype, shape, order) for dtype in own]

    def plan(self, plan: Planner, call: Call, options: ScanOptions) -> None:
        sources, initial, offsets, keys = operands.named(call.inputs, options)
        chosen = operands.operator_of(plan, options, sources, call.results, call.inferred)
        if options.skip_nan and dtypes.kind(chosen.sources[0]) in "fc":
            chosen = chosen._replace(skip_nan=True)

        sources = operands.broadcast(sources)
        if options.axis is None:
            sources = [flattened(plan, source) for source in sources]
        axis = (options.axis or 0) % len(sources[0].shape)
        starts = present(initial)
        if options.indices:
            chosen, sources, starts = with_indices(plan, chosen, sources, starts, axis, "last")
        ends = options.reverse, options.exclusive, options.include_initial
        scan = Scan(chosen, axis, options.method, *ends, starts, offsets, keys)
        check_associativity(plan, scan, sources)
        plan_scan(plan, scan, sources, call.results)

    def check_derivative(self, inputs: Operands, options: ScanOptions) -> None:
        arrays = operands.named(inputs, options).arrays
        operands.check_derivative(options, arrays, self.infer(inputs, options, ()))

    def row_axis(self, options: ScanOptions) -> int | None:
        return options.axis

    def may_stay_on_host(self, inputs: Operands, index: int) -> bool:
        return (len(inputs) - 2) // 2 <= index

    def like(self, inputs: Operands, options: ScanOptions, result: int) -> int:
        return 0 if options.transform else len(options.dtypes) - 1

    def in_numpy(self, inputs: Values, outs: Values, options: ScanOptions) -> Values | None:
        x = inputs[0]
        if not _is_numpys(inputs, options) or (not options.drop_in and has_missing_values(x)):
            return None
        return [numpy_scans.scan(x, outs[0] if outs else None, options)]

    def suits_numpy(self, inputs: Operands, options: ScanOptions, results: Layouts) -> bool:
        return _is_numpys(inputs, options) and numpy_scans.is_small(
            str(options.op), present(inputs)[0].layout, results[0].dtype
        )

    def always_goes_in_pieces(self, inputs: Operands) -> bool:
        return present(inputs)[0].size > LONGEST_WHOLE_SCAN


SCAN = ScanPrimitive()


def _is_numpys(inputs: Sequence[Any], options: ScanOptions) -> bool:
    """Whether NumPy has such a scan."""
    if options.transform or options.exclusive or options.reverse or type(options.op) is not str:
        return False
    if options.indices or (options.include_initial and options.op not in numpy_scans.WITH_IDENTITY):
        return False
    return inputs[1] is inputs[2] is inputs[3] is None
