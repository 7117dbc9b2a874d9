"""`bincount`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import bincount as numpy_bincount  # so that a program may put ours in its place

from numba_scan.core import dtypes
from numba_scan.core.array import HOST
from numba_scan.core.errors import UnsupportedInputError
from numba_scan.core.layout import dense
from numba_scan.core.planner import Planner
from numba_scan.core.primitive import Call, Device, DTypes, Layouts, Operands, Primitive, present
from numba_scan.core.problems import NEGATIVE_KEY, Histogram, Method
from numba_scan.core.rules import Point, Values, spread_by_index
from numba_scan.dispatch.recall import recalling
from numba_scan.dispatch.sized import apply_sized
from numba_scan.functions.arguments import as_count, as_dtype, resolve_method
from numba_scan.functions.sizes import index_dtype
from numba_scan.interop.columns import has_missing_values
from numba_scan.operations.sorts import source_rows

_GUESSED_BINS = 4096  # so many cost no more than a few, and usually save a second count


@recalling
def bincount(
    x: Any,
    weights: Any = None,
    minlength: int = 0,
    *,
    length: int | None = None,
    device: Device = None,
    stream: Any = None,
    method: Method | None = None,
) -> Any:
    """How often each integer from 0 up occurs in the one-dimensional `x`, as `numpy.bincount`.

    Args:
        x: Integers that are not negative.
        weights: One real number for each. They are added up in float64, in a fixed order.
        minlength: The fewest bins. There are more if `x` needs them.
        length: Exactly so many bins, so that the call need not wait for the GPU. Greater values of
            `x` are left out, as in JAX.

    Examples:
        >>> bincount([1, 3, 1])
        array([0, 2, 0, 1])
        >>> bincount([1, 3, 1], [0.5, 2.0, 0.25], length=3)
        array([0.  , 0.75, 0.  ])
    """
    if minlength is None:
        raise TypeError("use 0 instead of None for minlength")
    size = None if length is None else as_count(length, "length")
    options = BincountOptions(size, as_count(minlength, "minlength"), resolve_method(method))
    if size is not None and size < options.minlength:
        raise ValueError(f"length, {size}, is less than minlength, {minlength}")
    return apply_sized(BINCOUNT, (x, weights), options, (), device, stream)[0]


class BincountOptions(NamedTuple):
    size: int | None
    minlength: int
    method: Method
    dtype: Any = None  # of the weights' sums, as it was given


class BincountPrimitive(Primitive[BincountOptions]):
    """The inputs are `x` and the weights."""

    name, options_type = "bincount", BincountOptions

    def infer(self, inputs: Operands, options: BincountOptions, outs: DTypes) -> Layouts:
        x, weights = inputs
        if x is None or x.dtype.kind not in "biu":
            raise UnsupportedInputError(f"x must be integers, not {x and dtypes.name(x.dtype)}")
        if len(x.shape) != 1:
            raise ValueError(f"x must be one-dimensional, but has shape {x.shape}")
        x.check_values(NEGATIVE_KEY.check)
        dtype = counts = index_dtype((weights or x).adapter, x.size)
        if weights:
            given = dtypes.native(weights.dtype)
            if dtypes.kind(given) not in "biuf" or not dtypes.is_supported(given):
                raise UnsupportedInputError(f"weights must be real, not {dtypes.name(given)}")
            if weights.shape != x.shape:
                raise ValueError(f"weights has shape {weights.shape}, but x has {x.shape}")
            dtype = as_dtype(options.dtype, x.adapter) or weights.adapter.widen(
                np.dtype(np.float64)
            )
        guess = max(options.minlength, 0 if weights or x.device == HOST else _GUESSED_BINS)
        return [dense(dtype, (guess if options.size is None else options.size,)), dense(counts, ())]

    def plan(self, plan: Planner, call: Call, options: BincountOptions) -> None:
        (x, *weights), (bins, length) = present(call.inputs), map(plan.writable, call.results)
        if x.device != plan.device:
            plan.require(NEGATIVE_KEY, x)
        keys = source_rows(plan, x, dense(dtypes.native(x.dtype), x.shape))
        readable = map(plan.readable, weights)
        plan.histogram(Histogram(keys, options.method, bins, length, options.minlength, *readable))

    def in_numpy(self, inputs: Values, outs: Values, options: BincountOptions) -> Values | None:
        if options.size is not None or has_missing_values(inputs):
            return None
        return [numpy_bincount(inputs[0], inputs[1], options.minlength), None]

    def suits_numpy(self, inputs: Operands, options: BincountOptions, results: Layouts) -> bool:
        """Some of its releases refuse uint64."""
        given = [dtypes.native(array.dtype) for array in present(inputs)]
        return options.size is None and not {np.dtype(np.uint64), dtypes.BFLOAT16} & set(given)

    def like(self, inputs: Operands, options: BincountOptions, result: int) -> int:
        return int(bool(inputs[1]))

    def may_stay_on_host(self, inputs: Operands, index: int) -> bool:
        return index == 0 and inputs[1] is not None

    def jvp(self, at: Point[BincountOptions], tangents: Values) -> Values:
        options = at.options._replace(size=at.results[0].shape[0])
        return [at.xp.apply(self, (at.inputs[0], tangents[1]), options)[0], None]

    def vjp(self, at: Point[BincountOptions], cotangents: Values, wanted: Sequence[bool]) -> Values:
        return [None, spread_by_index(at.xp, cotangents[0], at.inputs[0])]

    def saves(self, at: Point[BincountOptions], wanted: Sequence[bool]) -> Values:
        return at.inputs[:1]


BINCOUNT = BincountPrimitive()
