"""The backward pass of a linear recurrence, as a primitive.

The gradient of `b` solves the recurrence in the opposite direction, with each factor applied one
step late, and the gradient of `a` follows from it:

    adjoint[i] = a[i + 1] * adjoint[i + 1] + g[i]
    products[i] = adjoint[i] * h[i - 1]

One scan gives both, reading `h` through a view that is shifted by one. That view has no element for
the first step, and the wrong one wherever a segment starts, so those steps are done afterwards.
"""

from collections.abc import Sequence

from numba_scan.core.array import Array, as_lines
from numba_scan.core.layout import collapse, dense, memory_order
from numba_scan.core.planner import Planner
from numba_scan.core.primitive import Call, DTypes, Layouts, Operands, Primitive, present
from numba_scan.functions.recurrence import RecurrenceOptions, entering_dtype
from numba_scan.operations import segments
from numba_scan.operations.initial import checked_cast, is_host_scalar
from numba_scan.operations.scans import Scan, initial_values, plan_scan, stored_scalar
from numba_scan.operators.algebra import Operator


class AdjointPrimitive(Primitive[RecurrenceOptions]):
    """The inputs are `a`, `g`, `h`, `initial`, `offsets` and `keys`.

    The options are the forward call's. Without `h`, the only result is `adjoint`.
    """

    name, options_type = "recurrence_adjoint", RecurrenceOptions

    def infer(self, inputs: Operands, options: RecurrenceOptions, outs: DTypes) -> Layouts:
        (_, g), h = present(inputs[:2]), inputs[2]
        result = dense(g.dtype, g.shape, memory_order((h or g).layout))
        return [result, result] if h else [result]

    def plan(self, plan: Planner, call: Call, options: RecurrenceOptions) -> None:
        (a, g), (h, initial, offsets, keys) = present(call.inputs[:2]), call.inputs[2:]
        lead, axis = call.inferred[0], options.axis
        if not lead.size:
            return
        factors, own = entering_dtype(a, lead.dtype), (lead.dtype,) * len(call.results)
        if not is_host_scalar(a):
            a = plan.readable(a)
        elif h:  # `finish_adjoint` reads it too
            a = stored_scalar(plan, a, factors)
        sources = [a.broadcast_to(lead.shape), *[plan.readable(x) for x in (g, h) if x]]
        given = factors, *[source.dtype for source in sources[1:]]
        operator = Operator("recurrence", given, own, own, delayed=True, gated=options.gated)
        length = lead.shape[axis]
        if offsets:
            segments.check_offset_values(plan, offsets, lead.shape, axis)
        cuts = segments.find_segments(plan, offsets, keys, length, 1, options.method)
        heads = plan.head_flags(cuts, not options.reverse) if cuts else 0
        scan = Scan(operator, axis, options.method, not options.reverse, heads=heads)
        scan = scan._replace(segments=offsets.size - 1 if offsets else 1)
        if not h:
            plan_scan(plan, scan, sources, call.results)
            return

        starts: Sequence[Array] = []
        if initial:
            initial = plan.readable(checked_cast(plan, initial, operator.initials[0]))
            forward = scan._replace(reverse=options.reverse, initial=[initial])
            starts = initial_values(plan, forward, list(call.results), cuts)
        adjoint, products, a, g, h, *starts = _as_lines(
            plan, [*call.results, *sources, *starts], axis
        )
        if length > 1:
            first = int(not options.reverse)
            a_, g_, *targets = [x.sliced(1, first, length - 1) for x in (a, g, adjoint, products)]
            shifted = h.sliced(1, 1 - first, length - 1)
            plan_scan(plan, scan._replace(axis=1), [a_, g_, shifted], targets)
        arrays = [adjoint, products, a, g, *starts]
        plan.finish_adjoint(arrays if options.reverse else [x.flipped(1) for x in arrays], heads)

    def may_stay_on_host(self, inputs: Operands, index: int) -> bool:
        return index >= 3 or (index == 0 and not present(inputs)[0].shape)

    def like(self, inputs: Operands, options: RecurrenceOptions, result: int) -> int:
        return 1


ADJOINT = AdjointPrimitive()


def _as_lines(plan: Planner, arrays: list[Array], axis: int) -> list[Array]:
    """Views of shape (outer, length, inner), of copies where need be. The first array is dense."""
    lead = arrays[0].layout
    for index, array in enumerate(arrays):
        if not collapse([each.layout for each in arrays[: index + 1]], axis):
            layout = dense(array.dtype, lead.shape, memory_order(lead))
            arrays[index] = plan.duplicate(array, layout)
    return as_lines(arrays, axis)
