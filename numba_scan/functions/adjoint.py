"""The backward pass of a linear recurrence, as a primitive.

The gradient of `b` solves the recurrence in the opposite direction, with each factor applied one
step late, and the gradient of `a` follows from it:

    adjoint[i] = a[i + 1] * adjoint[i + 1] + g[i]
    products[i] = adjoint[i] * h[i - 1]

One scan gives both, reading `h` through a view that is shifted by one. That view has no element for
the first step, and the wrong one wherever a segment starts, so those steps are done afterwards.
"""

from collections.abc import Sequence
from typing import Any

from numba_scan.core.array import Array
from numba_scan.core.dtypes import DType
from numba_scan.core.layout import Layout, collapse, dense, memory_order
from numba_scan.core.planner import Planner
from numba_scan.core.primitive import Call, Operands, Primitive
from numba_scan.functions.recurrence import RecurrenceOptions, coefficients
from numba_scan.operations import segments
from numba_scan.operations.initial import checked_cast
from numba_scan.operations.lines import Scan, initial_values, plan_scan
from numba_scan.operators.algebra import Operator


class AdjointPrimitive(Primitive[RecurrenceOptions]):
    """The inputs are `a`, `g`, `h`, `initial`, `offsets` and `keys`.

    The options are the forward call's. Without `h`, the only result is `adjoint`.
    """

    name, options_type = "recurrence_adjoint", RecurrenceOptions

    def infer(
        self, inputs: Any, options: RecurrenceOptions, outs: Sequence[DType]
    ) -> Sequence[Layout]:
        _, g, h, *_ = inputs
        result = dense(g.layout.dtype, g.layout.shape, memory_order((h or g).layout))
        return [result, result] if h else [result]

    def plan(self, plan: Planner, call: Call, options: RecurrenceOptions) -> None:
        inputs: Any = call.inputs
        a, g, h, initial, offsets, keys = inputs
        lead, axis = call.inferred[0], options.axis
        if not lead.size:
            return
        a = plan.readable(coefficients(plan, a, lead.dtype)).broadcast_to(lead.shape)
        sources = [a, *[plan.readable(array) for array in (g, h) if array]]
        given, count = tuple([source.layout.dtype for source in sources]), len(call.results)
        own = (lead.dtype,) * count
        operator = Operator("recurrence", given, own, own, delayed=True, gated=options.gated)
        length, heads, boundaries = lead.shape[axis], 0, offsets or keys
        if offsets:
            segments.check_offset_values(plan, offsets, lead.shape, axis)
        if boundaries:
            boundaries = plan.readable(boundaries)
            heads = plan.head_flags(boundaries, bool(keys), length, not options.reverse)
        scan = Scan(operator, axis, options.method, not options.reverse, heads=heads)
        if not h:
            plan_scan(plan, scan, sources, call.results)
            return

        starts: Sequence[Array] = []
        if initial:
            initial = plan.readable(checked_cast(plan, initial, operator.initials[0]))
            forward = Scan(
                operator, axis, options.method, options.reverse, initial=[initial], offsets=offsets
            )
            starts = initial_values(plan, forward, list(call.results), boundaries)
        adjoint, products, a, g, h, *starts = _as_lines(
            plan, [*call.results, *sources, *starts], axis
        )
        if length > 1:
            first = int(not options.reverse)
            a_, g_, *targets = [x.part(1, first, length - 1) for x in (a, g, adjoint, products)]
            shifted = h.part(1, 1 - first, length - 1)
            plan_scan(plan, scan._replace(axis=1), [a_, g_, shifted], targets)
        arrays = [adjoint, products, a, g, *starts]
        plan.finish_adjoint(arrays if options.reverse else list(map(_flipped, arrays)), heads)

    def may_stay_on_host(self, inputs: Any, index: int) -> bool:
        return index >= 3 or (index == 0 and not inputs[0].layout.shape)

    def like(self, inputs: Operands, options: RecurrenceOptions, result: int) -> int:
        return 1


ADJOINT = AdjointPrimitive()


def _as_lines(plan: Planner, arrays: list[Array], axis: int) -> list[Array]:
    """Views of shape (outer, length, inner), of copies where need be. The first array is dense."""
    lead = arrays[0].layout
    for index, array in enumerate(arrays):
        if not collapse([each.layout for each in arrays[: index + 1]], axis):
            layout = dense(array.layout.dtype, lead.shape, memory_order(lead))
            arrays[index] = plan.duplicate(array, layout)
    lines = collapse([array.layout for array in arrays], axis)
    assert lines is not None
    return [
        array.view(Layout(array.layout.dtype, lines.shape, strides))
        for array, strides in zip(arrays, lines.strides, strict=True)
    ]


def _flipped(lines: Array) -> Array:
    dtype, shape, (outer, along, inner) = lines.layout
    return lines.view(Layout(dtype, shape, (outer, -along, inner)), (shape[1] - 1) * along)
