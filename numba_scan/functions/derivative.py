"""The derivative of a scan with a user's operator or transform, as a primitive.

`operators/derivative.py` has the mathematics, and `rules/custom.py` calls this.
"""

from collections.abc import Sequence
from typing import Any, Generic, NamedTuple

import numpy as np

from numba_scan.core import dtypes
from numba_scan.core.array import Array
from numba_scan.core.dtypes import DType, native
from numba_scan.core.layout import dense
from numba_scan.core.planner import Planner
from numba_scan.core.primitive import Call, DTypes, Item, Layouts, Operands, Primitive, present
from numba_scan.core.problems import Method
from numba_scan.core.rules import Batch, NoDerivativeError, Values, batch_lines
from numba_scan.functions.operands import common_layout
from numba_scan.operations.scans import Scan, plan_scan
from numba_scan.operators.algebra import Operator
from numba_scan.operators.derivative import Derivative, Step, floats
from numba_scan.operators.snapshot import Snapshot

_BOOL = np.dtype(bool)
_NO_SECOND = "a Python function as op or transform has a first derivative, but no second"


class DerivativeOptions(NamedTuple):
    """Those of the scan, and then which derivative is wanted."""

    op: Snapshot | None  # None leaves only the transform
    transform: Snapshot | None
    tuples: bool
    dtypes: tuple[Any, ...]  # of the scan's results
    arrays: int  # how many `x` has
    axis: int  # not negative
    reverse: bool
    method: Method
    backward: bool
    passes_on: bool = False  # see `Derivative`


class DerivativeInputs(NamedTuple, Generic[Item]):
    """The arrays broadcast together. One that is None is zeros."""

    previous: Sequence[Item | None]  # for each result, the one before it or the initial value
    x: list[Item]
    seeds: Sequence[Item | None]  # one for each array of `x`, or backward for each result
    has_previous: Item | None  # None if each element has, or with no `op` if none has
    initial: Sequence[Item | None]  # the tangents of the initial values
    offsets: Item | None
    keys: Item | None

    def flat(self) -> tuple[Item | None, ...]:
        previous, x, seeds, has_previous, initial, offsets, keys = self
        return *previous, *x, *seeds, has_previous, *initial, offsets, keys


def _named(inputs: Sequence[Item | None], options: DerivativeOptions) -> DerivativeInputs[Item]:
    count = len(options.dtypes)
    first_seed, flag = count + options.arrays, len(inputs) - count - 3
    x, seeds = present(inputs[count:first_seed]), inputs[first_seed:flag]
    return DerivativeInputs(
        inputs[:count], x, seeds, inputs[flag], inputs[flag + 1 : -2], *inputs[-2:]
    )


def _derivative(x: Sequence[Any], options: DerivativeOptions) -> Derivative:
    arrays = tuple([native(array.dtype) for array in x])
    step = Step(options.op, options.transform, options.tuples, options.dtypes, arrays)
    return Derivative(step, options.backward, options.passes_on)


def _of_floats(values: Sequence[Item], own: Sequence[DType]) -> list[Item]:
    return [value for value, dtype in zip(values, own, strict=True) if floats((dtype,))]


class DerivativePrimitive(Primitive[DerivativeOptions]):
    """Its results are those that `Derivative.targets` lists: only floats have any."""

    name, options_type = "scan_derivative", DerivativeOptions

    def infer(self, inputs: Operands, options: DerivativeOptions, outs: DTypes) -> Layouts:
        previous, x, seeds, *_ = _named(inputs, options)
        shape, order = common_layout([*x, *present([*previous, *seeds])])
        return [dense(dtype, shape, order) for dtype in _derivative(x, options).targets]

    def plan(self, plan: Planner, call: Call, options: DerivativeOptions) -> None:
        previous, x, seeds, has_previous, initial, offsets, keys = _named(call.inputs, options)
        derivative, carried = _derivative(x, options), floats(options.dtypes)
        results, arrays = derivative.step.results, derivative.step.arrays

        def or_constant(array: Array | None, dtype: DType, value: int = 0) -> Array:
            return array or plan.constant(np.array(value, dtypes.accumulated(dtype)))

        seeds = _of_floats(seeds, results if options.backward else arrays)
        sources = [
            *map(or_constant, previous, results),
            *x,
            *map(or_constant, seeds, derivative.seeds),
            or_constant(has_previous, _BOOL, options.op is not None),
        ]
        given = *results, *[native(source.dtype) for source in sources[len(results) :]]
        operator = Operator("derivative", given, carried, derivative.targets, derivative=derivative)
        starts = list(map(or_constant, _of_floats(initial, results), carried))
        scan = Scan(
            operator,
            options.axis,
            options.method,
            reverse=options.reverse != options.backward,
            exclusive=options.backward,
            initial=starts if options.backward or any(initial) else (),
            offsets=offsets,
            keys=keys,
        )
        shape = call.results[0].shape
        plan_scan(plan, scan, [source.broadcast_to(shape) for source in sources], call.results)

    def may_stay_on_host(self, inputs: Operands, index: int) -> bool:
        return index >= len(inputs) - 2

    def like(self, inputs: Operands, options: DerivativeOptions, result: int) -> int:
        return len(options.dtypes)

    def batch(self, calls: Batch[DerivativeOptions]) -> Values | None:
        count = len(calls.options.dtypes)
        return batch_lines(self, calls, arrays=len(calls.inputs) - count - 2, initial=count)

    def jvp(self, *_: Any) -> Values:
        raise NoDerivativeError(_NO_SECOND)

    def vjp(self, *_: Any) -> Values:
        raise NoDerivativeError(_NO_SECOND)


DERIVATIVE = DerivativePrimitive()
