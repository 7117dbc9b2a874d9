"""Plans a scan on arrays of any layout.

The kernels see each array as *lines*: the shape (outer, length, inner), scanned along the middle
axis. Arrays whose axes do not *collapse* to those three are copied.
"""

from collections.abc import Sequence
from typing import NamedTuple

from numba_scan.core import dtypes
from numba_scan.core.array import HOST, Array
from numba_scan.core.layout import Layout, collapse, dense, memory_order, merge_axes
from numba_scan.core.planner import Planner
from numba_scan.core.problems import Method, ScanProblem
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


def flattened(plan: Planner, source: Array) -> Array:
    """`source` with one axis, in C order: a view, or else a copy."""
    dtype, shape, _ = source.layout
    if len(shape) == 1:
        return source
    merged = merge_axes([source.layout], range(len(shape))) or [(1, (dtype.itemsize,))]
    if len(merged) == 1:
        return source.view(Layout(dtype, (source.layout.size,), merged[0][1]))
    if plan.device != HOST:  # upload it as it lies, since a GPU rearranges faster than the host
        source = plan.readable(source)
    copy = plan.duplicate(source, dense(dtypes.native(dtype), shape))
    return copy.view(dense(copy.layout.dtype, (copy.layout.size,)))


def plan_scan(
    plan: Planner, scan: Scan, sources: Sequence[Array], results: Sequence[Array]
) -> None:
    """All arrays have one shape, but for one more result along the axis with `include_initial`."""
    operator, axis, shape = scan.operator, scan.axis, sources[0].layout.shape
    if scan.offsets:
        segments.check_offset_values(plan, scan.offsets, shape, axis)
    count = initials.entries_along(axis, len(shape), [v.layout.shape for v in scan.initial])
    if scan.keys and count != 1:
        segments.check_run_count(plan, scan.keys, scan.initial[0], count)
    if not results[0].layout.size:
        for value, dtype in zip(scan.initial, operator.initials, strict=False):
            initials.checked_cast(plan, value, dtype)
        return

    sources = [plan.readable(source) for source in sources]
    targets = [plan.writable(result) for result in results]
    if len(shape) > 2 or len(targets) > 1:
        targets = _collapsible_targets(plan, targets, shape, axis)
    heads, boundaries = scan.heads, scan.offsets or scan.keys
    if boundaries:
        boundaries = plan.readable(boundaries)
        heads = plan.head_flags(boundaries, bool(scan.keys), shape[axis], scan.reverse)
    starts = initial_values(plan, scan, targets, boundaries)
    if not scan.include_initial:
        _plan_lines(plan, scan, sources, targets, starts, heads)
        return

    # The inclusive scan goes beside the initial value. A GPU's kernel stores that value too, unless
    # its place holds input, which must all be read first.
    length = shape[axis]
    edges = [target.part(axis, length if scan.reverse else 0, 1) for target in targets]
    is_stored = plan.device != HOST and not any(a.overlaps(b) for a in edges for b in sources)
    if length:
        bodies = [target.part(axis, int(not scan.reverse), length) for target in targets]
        seeds = [s.part(axis, 0, length) if s.layout.shape else s for s in starts]
        seeds = seeds if scan.initial or is_stored else []
        _plan_lines(plan, scan, sources, bodies, seeds, heads, is_stored)
        if is_stored:
            return
    for edge, start, dtype in zip(edges, starts, operator.initials, strict=True):
        start = start.part(axis, 0, 1) if start.layout.shape else start
        plan.copy(edge, initials.checked_cast(plan, start, dtype).broadcast_to(edge.layout.shape))


def initial_values(
    plan: Planner, scan: Scan, targets: list[Array], boundaries: Array | None
) -> Sequence[Array]:
    """The initial values: host scalars for a GPU, or else arrays in the shape of `targets`.

    `boundaries` is the scan's offsets or keys, where the kernels can read them.
    """
    given, axis, lead = scan.initial, scan.axis, targets[0].layout
    if not given and (scan.exclusive or scan.include_initial):
        given = [plan.constant(initials.identity(scan.operator))]
    if not given or (plan.device != HOST and all(map(initials.is_host_scalar, given))):
        return given

    count = initials.entries_along(axis, len(lead.shape), [value.layout.shape for value in given])
    starts, offsets, runs = [], boundaries, None
    if boundaries and scan.keys and count > 1:
        offsets, runs = segments.offsets_of_runs(plan, boundaries, count, scan.method)
    for value, dtype in zip(given, scan.operator.initials, strict=False):
        value = initials.checked_cast(plan, value, dtype)
        if offsets is None:  # give it the axis that it lacks
            _, lines, strides = value.layout.broadcast_to(
                initials.initial_shape(lead.shape, axis, None)
            )
            shape, strides = (
                (*lines[:axis], 1, *lines[axis:]),
                (*strides[:axis], 0, *strides[axis:]),
            )
            value = value.view(Layout(value.layout.dtype, shape, strides))
        else:
            value = value.broadcast_to(initials.initial_shape(lead.shape, axis, count))
        if offsets and count > 1 and (runs or value.layout.strides[axis]):
            where = axis, offsets, runs, scan.reverse
            value = initials.per_segment(plan, value, dtype, lead, *where)
        else:
            value = initials.per_line(plan, value.part(axis, 0, 1), dtype, targets, axis)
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
    return [plan.stand_in(each, dense(each.layout.dtype, lead.shape, order)) for each in targets]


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
            layout = dense(source.layout.dtype, lead.shape, memory_order(lead))
            sources[index] = plan.duplicate(source, layout)
        elif touched:
            in_place = True

    are_scalars = bool(starts) and not starts[0].layout.shape
    arrays = [*targets, *sources, *(() if are_scalars else starts)]
    lines = collapse([array.layout for array in arrays], scan.axis)
    assert lines is not None
    shape, strides = lines
    addresses = [array.address for array in arrays]
    if scan.reverse:
        # A reverse scan is a forward scan of the flipped arrays. Flipping the other axes too keeps
        # a contiguous array contiguous.
        for index, (outer, along, inner) in enumerate(strides):
            last = (shape[0] - 1) * outer + (shape[1] - 1) * along + (shape[2] - 1) * inner
            addresses[index] += last
        strides = tuple([(-outer, -along, -inner) for outer, along, inner in strides])

    first_source, first_start = len(targets), len(targets) + len(sources)
    problem = ScanProblem(
        scan.operator,
        shape,
        sources=strides[first_source:first_start],
        targets=strides[:first_source],
        method=scan.method,
        in_place=in_place,
        exclusive=scan.exclusive,
        seeded=bool(scan.initial),
        initial=strides[first_start:] or None,
        segmented=heads != 0,
        stores_initial=stores_initial,
    )
    initial: Sequence[int] = addresses[first_start:]
    if are_scalars:
        initial = initials.as_kernel_arguments(plan, starts, scan.operator.initials)
    written, read = addresses[:first_source], addresses[first_source:first_start]
    plan.scan(problem, read, written, initial, heads)
