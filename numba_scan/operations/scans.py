"""Plans a scan on arrays of any layout.

The kernels see each array as *lines*: the shape (outer, length, inner), scanned along the middle
axis. Arrays whose axes do not *collapse* to those three are copied.
"""

from collections.abc import Sequence
from typing import NamedTuple

from numba_scan.core import dtypes
from numba_scan.core.array import HOST, Array, as_lines
from numba_scan.core.dtypes import DType
from numba_scan.core.layout import Layout, collapse, dense, memory_order, merge_axes
from numba_scan.core.planner import Planner
from numba_scan.core.problems import Method, ScanProblem, Segments
from numba_scan.operations import initial as initials
from numba_scan.operations import segments
from numba_scan.operators.algebra import Operator


class Scan(NamedTuple):
    """A checked scan. The operator's `sources` and `targets` are in this machine's byte order."""

    operator: Operator
    axis: int  # not negative
    method: Method
    reverse: bool = False
    exclusive: bool = False
    include_initial: bool = False
    initial: Sequence[Array] = ()  # one for each of the operator's dtypes, or none
    offsets: Array | None = None
    keys: Array | None = None
    heads: int = 0  # the address of ready-made head flags, in place of `offsets` or `keys`
    segments: int = 1  # how many those make, if that is known


def flattened(plan: Planner, source: Array) -> Array:
    """`source` with one axis, in C order: a view, or else a copy."""
    dtype, shape, _ = source.layout
    if len(shape) == 1:
        return source
    if not source.size:
        return source.reshaped(0)
    merged = merge_axes([source.layout], range(len(shape))) or [(1, (dtype.itemsize,))]
    if len(merged) == 1:
        return source.view(Layout(dtype, (source.size,), merged[0][1]))
    if plan.device != HOST:  # upload it as it lies, since a GPU rearranges faster than the host
        source = plan.readable(source)
    copy = plan.duplicate(source, dense(dtypes.native(dtype), shape))
    return copy.view(dense(copy.dtype, (copy.size,)))


def plan_scan(
    plan: Planner, scan: Scan, sources: Sequence[Array], results: Sequence[Array]
) -> None:
    """All arrays have one shape, but for one more result along the axis with `include_initial`."""
    operator, axis, shape = scan.operator, scan.axis, sources[0].shape
    if scan.offsets:
        segments.check_offset_values(plan, scan.offsets, shape, axis)
    count = 1
    if scan.initial:
        count = initials.entries_along(axis, len(shape), [v.shape for v in scan.initial])
    if scan.keys and count != 1:
        segments.check_run_count(plan, scan.keys, scan.initial[0], count)
    if not results[0].size:
        for value, dtype in zip(scan.initial, operator.initials, strict=False):
            initials.checked_cast(plan, value, dtype)
        return

    sources = [_readable(plan, *pair) for pair in zip(sources, operator.sources, strict=True)]
    targets = [plan.writable(result) for result in results]
    if len(shape) > 2 or len(targets) > 1:
        targets = _collapsible_targets(plan, targets, shape, axis)
    cuts = segments.find_segments(plan, scan.offsets, scan.keys, shape[axis], count, scan.method)
    heads = plan.head_flags(cuts, scan.reverse) if cuts else scan.heads
    starts = initial_values(plan, scan, targets, cuts)
    if not scan.include_initial:
        _plan_lines(plan, scan, sources, targets, starts, heads)
        return

    # The inclusive scan goes beside the initial value. A GPU's kernel stores that value too, unless
    # its place holds input, which must all be read first.
    length = shape[axis]
    edges = [target.sliced(axis, length if scan.reverse else 0, 1) for target in targets]
    is_stored = plan.device != HOST and not any(a.overlaps(b) for a in edges for b in sources)
    if length:
        bodies = [target.sliced(axis, int(not scan.reverse), length) for target in targets]
        seeds = [s.sliced(axis, 0, length) if s.shape else s for s in starts]
        seeds = seeds if scan.initial or is_stored else []
        _plan_lines(plan, scan, sources, bodies, seeds, heads, is_stored)
        if is_stored:
            return
    for edge, start, dtype in zip(edges, starts, operator.initials, strict=True):
        start = start.sliced(axis, 0, 1) if start.shape else start
        plan.copy(edge, initials.checked_cast(plan, start, dtype).broadcast_to(edge.shape))


def _readable(plan: Planner, source: Array, dtype: DType) -> Array:
    """One value on the host need not have the operator's dtype. A GPU takes it as it is."""
    if source.device != HOST or any(source.strides):
        return plan.readable(source)
    return stored_scalar(plan, source, dtype) if plan.device == HOST else source


def stored_scalar(plan: Planner, source: Array, dtype: DType) -> Array:
    """A copy on the plan's device of an array that is one value throughout."""
    return plan.duplicate(source.transposed(()), dense(dtype, ())).broadcast_to(source.shape)


def initial_values(
    plan: Planner, scan: Scan, targets: list[Array], cuts: Segments | None
) -> Sequence[Array]:
    """The initial values: host scalars for a GPU, or else arrays in the shape of `targets`."""
    given, axis, lead = scan.initial, scan.axis, targets[0].layout
    if not given and (scan.exclusive or scan.include_initial):
        given = list(map(plan.constant, initials.identities(scan.operator)))
    if not given or (plan.device != HOST and all(map(initials.is_host_scalar, given))):
        return given

    count = initials.entries_along(axis, len(lead.shape), [value.shape for value in given])
    starts = []
    for value, dtype in zip(given, scan.operator.initials, strict=False):
        value = initials.checked_cast(plan, value, dtype)
        value = value.broadcast_to(
            initials.initial_shape(lead.shape, axis, count if cuts else None)
        )
        if cuts and count > 1 and value.strides[axis]:
            value = initials.per_segment(
                plan, value, dtype, lead, axis, cuts.boundaries, scan.reverse
            )
        else:
            value = value.sliced(axis, 0, 1) if cuts else value.with_axis(axis)
            value = initials.per_line(plan, value, dtype, targets, axis)
        starts.append(value)
    return starts


def _collapsible_targets(
    plan: Planner, targets: list[Array], shape: tuple[int, ...], axis: int
) -> list[Array]:
    """Targets that collapse to lines together, and with a dense copy of any source.

    They are `targets` themselves if those do, and otherwise dense stand-ins.
    """
    layouts = [target.layout for target in targets]
    lead, order = layouts[0], memory_order(layouts[0])
    if collapse((*layouts, dense(lead.dtype, shape, order)), axis):
        return targets
    return [plan.stand_in(each, dense(each.dtype, lead.shape, order)) for each in targets]


def _plan_lines(
    plan: Planner,
    scan: Scan,
    sources: list[Array],
    targets: list[Array],
    starts: Sequence[Array],
    heads: int,
    stores_initial: bool = False,
) -> None:
    """Record the scan itself. A source is copied if it does not collapse, or overlaps in part."""
    lead, in_place = targets[0].layout, False
    for index, source in enumerate(sources):
        touched = [target for target in targets if source.overlaps(target)]
        earlier = [array.layout for array in (*targets, *sources[: index + 1])]
        collapses = len(lead.shape) <= 2 or collapse(earlier, scan.axis) is not None
        if not collapses or not all(map(source.coincides, touched)):
            layout = dense(source.dtype, lead.shape, memory_order(lead))
            sources[index] = plan.duplicate(source, layout)
        elif touched:
            in_place = True

    are_arrays = bool(starts) and bool(starts[0].shape)
    lines = as_lines([*targets, *sources, *(starts if are_arrays else ())], scan.axis)
    if scan.reverse:
        # A reverse scan is a forward scan of the flipped arrays. Flipping the other axes too keeps
        # a contiguous array contiguous.
        lines = [array.flipped(0, 1, 2) for array in lines]
    first_source, first_start = len(targets), len(targets) + len(sources)
    problem = ScanProblem(
        scan.operator,
        lines[first_source:first_start],
        lines[:first_source],
        scan.method,
        initial=lines[first_start:] or starts,
        seeded=bool(scan.initial),
        exclusive=scan.exclusive,
        stores_initial=stores_initial,
        heads=heads,
        segments=scan.offsets.size - 1 if scan.offsets else scan.segments,
        in_place=in_place,
    )
    plan.scan(problem)
