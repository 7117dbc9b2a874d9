"""`scan`, and the primitive behind it and the cumulative drop-ins."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from numba_scan.core import dtypes, errors
from numba_scan.core.array import HOST, Array
from numba_scan.core.dtypes import DType
from numba_scan.core.errors import UnsupportedInputError
from numba_scan.core.layout import Layout, dense, memory_order
from numba_scan.core.plan import Planner
from numba_scan.core.primitive import Call, ChunkedAlgorithm, NumpyCall, Operands, Primitive
from numba_scan.core.problems import Method
from numba_scan.core.rules import Namespace, Point, Saved, Values
from numba_scan.dispatch import apply, untraced
from numba_scan.functions.arguments import (
    Device,
    check_out_for_numpy,
    numpy_may_answer,
    resolve_method,
)
from numba_scan.functions.planning import numpy_scans
from numba_scan.functions.planning.initial import check_initial, initial_shape
from numba_scan.functions.planning.lines import Scan, flattened, plan_scan
from numba_scan.functions.planning.scan_types import discards_imaginary, scan_dtypes
from numba_scan.functions.planning.segments import check_segments
from numba_scan.interop.host import has_missing_values
from numba_scan.operators import associativity, custom
from numba_scan.operators.algebra import Operator
from numba_scan.operators.builtin import UFUNCS
from numba_scan.operators.snapshot import Snapshot, snapshot

# A longer host scan always goes through the GPU in pieces, so that the memory that happens to be
# free does not decide how it rounds.
LONGEST_WHOLE_SCAN = 1 << 26
_NAMES = {key: name for name, ufunc in UFUNCS.items() for key in (name, ufunc)}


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
    out: Any = None,
    device: Device = None,
    stream: Any = None,
    method: Method | None = None,
) -> Any:
    """The running results of `op` along an axis: `x[0]`, `op(x[0], x[1])`, and so on.

    Args:
        x: An array, or with a custom `op` a tuple of arrays of one shape. `dtype`, `initial` and
            `out` are then tuples too.
        op: `"add"`, `"multiply"`, `"maximum"`, `"minimum"`, `"fmax"`, `"fmin"`, `"logaddexp"`,
            `"bitwise_and"`, `"bitwise_or"`, `"bitwise_xor"`, `"logical_and"`, `"logical_or"`,
            `"logical_xor"`, the NumPy ufunc of that name, or a function `f(accumulated, next)`
            that Numba can compile. It must be associative, and need not be commutative.
        axis: The axis to scan along.
        exclusive: Move the results up by one, and start with `initial` or else the identity.
        include_initial: Return n + 1 results: the exclusive scan, and then the total.
        reverse: Scan each row or segment from its end.
        initial: The leftmost operand of every row or segment. A scalar, or an array with one
            value for each row. With `offsets` it has the shape of `x`, but one entry for each
            segment along `axis`.
        offsets: The boundaries of the segments of `axis`, from 0 to its length.
        keys: One key for each position along `axis`. A segment starts wherever the key changes.
        dtype: The type to compute in. By default a built-in operator follows `ufunc.accumulate`,
            and a custom one keeps the type of `x`.
        out: Where to write the result. It may be `x`.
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
    """
    chosen = resolve_op(op)
    is_custom = not isinstance(chosen, str)
    tuples = is_custom and isinstance(x, tuple)
    if tuples:
        inputs = *_one_each(x, x, "x"), *_one_each(initial, x, "initial"), offsets, keys
        wanted, outs = _one_each(dtype, x, "dtype"), () if out is None else _one_each(out, x, "out")
    else:
        if isinstance(x, tuple) and not numpy_may_answer(*x):
            raise TypeError("a tuple of arrays needs a custom op that takes and returns tuples")
        inputs, wanted, outs = (x, initial, offsets, keys), (dtype,), () if out is None else (out,)
    options = ScanOptions(
        chosen,
        operator.index(axis),
        wanted,
        resolve_method(method),
        bool(include_initial),
        bool(exclusive),
        bool(reverse),
        tuples,
    )
    try:
        results = apply(SCAN, inputs, options, outs, device, stream)
    except UnsupportedInputError:
        is_plain = initial is offsets is keys is None and not (
            exclusive or include_initial or reverse
        )
        if is_custom or not is_plain or not numpy_may_answer(x, out) or has_missing_values(x):
            raise
        check_out_for_numpy(out, np.shape(x))
        return UFUNCS[options.op].accumulate(x, axis, dtype, out)
    except Exception as error:
        explained = custom.explain(chosen, error) if isinstance(chosen, Snapshot) else None
        if explained is None:
            raise
        raise explained from None
    if tuples:
        return tuple(results)
    if hasattr(x, "iloc") and out is None and not include_initial:  # a pandas Series
        return type(x)(results[0], index=x.index, name=x.name, copy=False)
    return results[0]


def resolve_op(op: Any) -> str | Snapshot:
    """The name of a built-in operator, or a snapshot of the user's function."""
    if isinstance(op, (str, np.ufunc)):
        if op not in _NAMES:
            raise ValueError(
                f"op must be one of {', '.join(UFUNCS)}, or a Python function, not {op!r}"
            )
        return _NAMES[op]
    if not (callable(op) or isinstance(op, Snapshot)):
        raise TypeError(f"op must be a name, a NumPy ufunc or a function, not {type(op).__name__}")
    return untraced(snapshot, op)


def _one_each(value: Any, arrays: tuple[Any, ...], name: str) -> tuple[Any, ...]:
    count = len(arrays)
    if not count:
        raise ValueError("cannot scan an empty tuple of arrays")
    if value is None:
        return (None,) * count
    if not isinstance(value, tuple) or len(value) != count:
        raise TypeError(f"with a tuple of {count} arrays, {name} must be a tuple of {count}")
    return value


class ScanOptions(NamedTuple):
    op: str | Snapshot
    axis: int | None  # None scans the input flattened in C order
    dtypes: tuple[Any, ...]  # each array's `dtype` argument, as it was given
    method: Method
    include_initial: bool = False
    exclusive: bool = False
    reverse: bool = False
    tuples: bool = False  # whether a custom operator takes and returns tuples
    skip_nan: bool = False  # read NaN as the identity


class ScanPrimitive(Primitive[ScanOptions]):
    """The inputs are n arrays, their n initial values, `offsets` and `keys`."""

    name, options_type = "scan", ScanOptions

    def infer(self, inputs: Any, options: ScanOptions, outs: Sequence[DType]) -> Sequence[Layout]:
        count, is_custom = len(options.dtypes), isinstance(options.op, Snapshot)
        sources, initial, (offsets, keys) = inputs[:count], inputs[count:-2], inputs[-2:]
        if None in sources:
            raise TypeError("cannot scan None")
        lead, given = sources[0].layout, tuple([source.layout.dtype for source in sources])
        if any(source.layout.shape != lead.shape for source in sources):
            shapes = " and ".join(str(source.layout.shape) for source in sources)
            raise ValueError(f"the arrays of a tuple must have one shape, not {shapes}")
        if options.exclusive and options.include_initial:
            raise ValueError("include_initial cannot be combined with exclusive")
        shape = (lead.size,) if options.axis is None else lead.shape
        axis = normalize_axis_index(options.axis or 0, len(shape))
        name = None if is_custom else options.op
        own = scan_dtypes(name, sources[-1].adapter, given, options.dtypes, tuple(outs))

        segment_count = check_segments(offsets, keys, shape, axis)
        if options.include_initial and segment_count is not None:
            raise ValueError("include_initial cannot be combined with offsets or keys")
        if any(initial):
            if not all(initial):
                raise TypeError("initial must have a value for each array, not None")
            for value, dtype in zip(initial, own, strict=True):
                check_initial(value, dtype, initial_shape(shape, axis, segment_count))
        elif is_custom and (options.exclusive or options.include_initial):
            raise ValueError("a custom operator needs initial for exclusive or include_initial")

        shape = (*shape[:axis], shape[axis] + options.include_initial, *shape[axis + 1 :])
        order = None if options.axis is None else memory_order(lead)
        return [dense(dtype, shape, order) for dtype in own]

    def plan(self, plan: Planner, call: Call, options: ScanOptions) -> None:
        count, inputs = len(options.dtypes), list(call.inputs)
        sources: Any = inputs[:count]
        initial, (offsets, keys) = [value for value in inputs[count:-2] if value], inputs[-2:]
        given, written = (
            tuple([dtypes.native(array.layout.dtype) for array in arrays])
            for arrays in (sources, call.results)
        )
        own = tuple([layout.dtype for layout in call.inferred])
        if discards_imaginary(given, own, written):
            message = "Casting complex values to real discards the imaginary part"
            plan.step(errors.warn, message, np.exceptions.ComplexWarning)
        if isinstance(options.op, Snapshot):
            function, tuples = options.op, options.tuples
            chosen = Operator("custom", given, own, written, function=function, tuples=tuples)
        else:
            skips = options.skip_nan and dtypes.kind(given[0]) in "fc"
            chosen = Operator(options.op, given, own, written, skips)

        if options.axis is None and sources[0].layout.size:
            sources = [flattened(plan, source) for source in sources]
        elif options.axis is None:
            sources = [source.view(dense(source.layout.dtype, (0,))) for source in sources]
        axis = (options.axis or 0) % len(sources[0].layout.shape)
        ends = options.reverse, options.exclusive, options.include_initial
        scan = Scan(chosen, axis, options.method, *ends, initial, offsets, keys)
        if chosen.function and sources[0].device == HOST and sources[0].layout.size:
            _check_associativity(plan, scan, sources)
        plan_scan(plan, scan, sources, call.results)

    def chunked_algorithm(self) -> ChunkedAlgorithm:
        from numba_scan.dask.scan import scan

        return scan

    def may_stay_on_host(self, inputs: Operands, index: int) -> bool:
        return (len(inputs) - 2) // 2 <= index < len(inputs) - 1

    def like(self, inputs: Operands, options: ScanOptions, result: int) -> int:
        return len(options.dtypes) - 1

    def in_numpy(self, inputs: Any, options: ScanOptions, result: Layout) -> NumpyCall | None:
        if any(inputs[1:]) or options.exclusive or options.reverse:
            return None
        if isinstance(options.op, Snapshot):
            return None
        ends = options.include_initial, options.skip_nan
        return numpy_scans.small_scan(options.op, inputs[0].layout, options.axis, result, *ends)

    def always_goes_in_pieces(self, inputs: Any) -> bool:
        return inputs[0].layout.size > LONGEST_WHOLE_SCAN

    def jvp(self, xp: Namespace, at: Point, tangents: Values, options: ScanOptions) -> Values:
        from numba_scan.functions.rules import scan as rules

        return rules.jvp(xp, at, tangents, options)

    def vjp(
        self,
        xp: Namespace,
        at: Point,
        cotangents: Values,
        wanted: Sequence[bool],
        options: ScanOptions,
    ) -> Values:
        from numba_scan.functions.rules import scan as rules

        return rules.vjp(xp, at, cotangents, wanted, options)

    def saves(self, at: Point, wanted: Sequence[bool], options: ScanOptions) -> Saved:
        from numba_scan.functions.rules import scan as rules

        return rules.saves(options)

    def batch(
        self,
        xp: Namespace,
        inputs: Values,
        batched: Sequence[bool],
        size: int,
        options: ScanOptions,
    ) -> Values | None:
        from numba_scan.functions.rules import scan as rules

        return rules.batch(xp, inputs, batched, size, options)


SCAN = ScanPrimitive()


def _check_associativity(plan: Planner, scan: Scan, sources: Sequence[Array]) -> None:
    """On every call, try a custom operator on the first elements that it will combine."""
    axis, boundaries = scan.axis, scan.offsets or scan.keys
    lines = [
        source.view(Layout(dtype, (shape[axis],), (strides[axis],)))
        for source in sources
        for dtype, shape, strides in [source.layout]
    ]
    if boundaries is None or boundaries.device == HOST:
        plan.on_host(partial(_try_operator, scan), *lines, *[boundaries] if boundaries else ())


def _try_operator(scan: Scan, *arrays: np.ndarray) -> None:
    few = associativity.ELEMENTS
    if scan.offsets:  # of the first few segments, the longest
        *lines, offsets = arrays
        longest = int(np.diff(offsets[: few + 1], append=0).argmax())
        arrays = tuple(line[slice(*offsets[longest : longest + 2])] for line in lines)
    elif scan.keys:
        *lines, keys = arrays
        changes = np.append(keys[1:few] != keys[:1], True)
        arrays = tuple(line[: changes.argmax() + 1] for line in lines)
    step = -1 if scan.reverse else 1
    associativity.check(scan.operator, [array[::step][:few] for array in arrays])
