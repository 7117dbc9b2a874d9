"""Runs a checked scan: gets its arrays into a form that the kernels take, and calls a back end."""

import operator
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from numba_scan.api.call import Call
from numba_scan.api.options import Device
from numba_scan.api.placement import begin
from numba_scan.api.scan import initial as initials
from numba_scan.api.scan.initial import Initial
from numba_scan.api.scan.plan import plan
from numba_scan.api.scan.rules import Request, as_stored, may_cast_first
from numba_scan.api.scan.segments import Segments
from numba_scan.core.dtypes import DType
from numba_scan.core.layout import Layout, collapse, dense, dense_like, memory_order, merge_axes
from numba_scan.interop import HOST, Array


def run(
    request: Request,
    sources: Sequence[Array | np.ndarray],
    outs: Sequence[Array] | None,
    device: Device,
    stream: Any,
    initial: Sequence[Initial] | None = None,
    segments: Segments | None = None,
) -> Sequence[Array]:
    """Returns `outs`, or new arrays. A source may be a 0-d NumPy array, to be broadcast."""
    if request.discards_imaginary:
        message = "Casting complex values to real discards the imaginary part"
        warnings.warn(message, np.exceptions.ComplexWarning, stacklevel=5)
    seeded = initial is not None
    if initial is None and (request.exclusive or request.include_initial):
        initial = initials.identity(request.operator)
    arrays = [source for source in sources[::-1] if isinstance(source, Array)]
    like = arrays[0]
    arrays += outs or ()
    if segments and (segments.by_keys or segments.array.device != HOST):
        arrays.append(segments.array)
    if initial:  # host offsets and initial values may go with arrays on a GPU
        arrays += [value for value in initial if isinstance(value, Array) and value.device != HOST]

    with begin(arrays, device, stream, is_scan=True) as call:
        results = outs or [call.result(like, layout) for layout in request.results]
        if request.results[0].size:
            targets = [array if call.scans(array) else call.writable(array) for array in results]
            if call.device == HOST and not outs and _goes_in_result(call, request, like):
                (target,) = targets
                unflattened = dense(target.layout.dtype, like.layout.shape)
                call.copy(target.view(unflattened) if request.flatten else target, like)
                inputs = [target]
            else:
                inputs = [_readable(call, request, source, like) for source in sources]
            if call.device == HOST:
                request = as_stored(request, _dtypes(inputs), _dtypes(targets))
            _scan_rows(call, request, inputs, targets, initial, seeded, segments)
    for out in outs or ():
        out.adapter.mark_written(out)
    return results


def _goes_in_result(call: Call, request: Request, source: Array) -> bool:
    """Whether the only source needs a copy, which could be made in the result and scanned there."""
    given, own, layout = request.operator.sources, request.operator.dtypes, source.layout
    if call.scans(source) and not (request.flatten and _is_scattered(layout)):
        return False
    if len(given) > 1 or request.include_initial or layout.repeats_elements():
        return False
    return may_cast_first(given[0], own[0])


def _dtypes(arrays: Sequence[Array]) -> tuple[DType, ...]:
    return tuple([array.layout.dtype for array in arrays])


def _is_scattered(layout: Layout) -> bool:
    """Whether no single stride reaches every element in C order."""
    return len(merge_axes([layout], range(len(layout.shape)))) > 1


def _readable(call: Call, request: Request, source: Array | np.ndarray, like: Array) -> Array:
    if isinstance(source, np.ndarray):
        constant = initials.materialise(call, source, dense(source.dtype, ()))
        return constant.view(constant.layout.broadcast_to(like.layout.shape))
    if not call.scans(source):
        source = call.readable(source)
    if not request.flatten:
        return source
    dtype, shape, _ = source.layout
    if _is_scattered(source.layout):
        source = call.duplicate(source, dense(dtype, shape))
    merged = merge_axes([source.layout], range(len(shape))) or [(1, (dtype.itemsize,))]
    return source.view(Layout(dtype, (source.layout.size,), merged[0][1]))


def _scan_rows(
    call: Call,
    request: Request,
    sources: list[Array],
    targets: list[Array],
    initial: Sequence[Initial] | None,
    seeded: bool,
    segments: Segments | None,
) -> None:
    axis, own = request.axis, request.operator.initials
    if len(targets[0].layout.shape) > 2 or len(targets) > 1:
        targets = _collapsible_targets(call, request, targets)
    heads = 0
    if segments:
        boundaries = call.readable(segments.array)
        heads = call.segment_heads(
            boundaries, segments.by_keys, sources[0].layout.size, request.reverse
        )
    starts: Sequence[Any] = initial or ()
    if any(isinstance(value, Array) for value in starts):
        starts = [
            _per_segment(call, request, value, dtype, boundaries)
            if segments and isinstance(value, Array) and value.layout.shape
            else initials.per_row(call, value, dtype, targets, axis)
            for value, dtype in zip(starts, own, strict=True)
        ]
    if not request.include_initial:
        _launch(call, request, sources, targets, starts, seeded, heads)
        return

    # The inclusive scan goes beside the initial value, which is written last, as it may be input.
    length, reverse = sources[0].layout.shape[axis], request.reverse
    if length:
        bodies = [_part(target, axis, int(not reverse), length) for target in targets]
        seeds = [_part(s, axis, 0, length) if isinstance(s, Array) else s for s in starts]
        _launch(call, request, sources, bodies, seeds if seeded else (), seeded, heads)
    for target, start in zip(targets, starts, strict=True):
        edge = _part(target, axis, length if reverse else 0, 1)
        if isinstance(start, Array):
            call.copy(edge, _part(start, axis, 0, 1))
        else:
            call.fill(edge, start)


def _launch(
    call: Call,
    request: Request,
    sources: list[Array],
    targets: list[Array],
    initial: Sequence[Any],
    seeded: bool,
    heads: int,
) -> None:
    lead, in_place = targets[0].layout, False
    for index, source in enumerate(sources):
        touched = [target for target in targets if source.overlaps(target)]
        collapses = len(lead.shape) <= 2 or _collapses(request, [*targets, *sources[: index + 1]])
        if not collapses or not all(map(source.coincides, touched)):
            layout = dense(source.layout.dtype, lead.shape, memory_order(lead))
            sources[index] = call.duplicate(source, layout)
        elif touched:
            in_place = True
    arrays = [value for value in initial if isinstance(value, Array)]
    layouts = (tuple([array.layout for array in group]) for group in (targets, sources, arrays))
    planned = plan(request, *layouts, in_place, seeded, heads != 0)
    assert planned is not None
    addresses = tuple(
        map(operator.add, [a.address for a in targets + sources + arrays], planned.starts)
    )
    first_source, first_initial = len(targets), len(targets) + len(sources)
    values = addresses[first_initial:] or tuple(value.tobytes() for value in initial) or None
    call.scan(
        planned.problem,
        addresses[first_source:first_initial],
        addresses[:first_source],
        values,
        heads,
    )


def _collapses(request: Request, arrays: Sequence[Array]) -> bool:
    return collapse(tuple([array.layout for array in arrays]), request.axis) is not None


def _collapsible_targets(call: Call, request: Request, targets: list[Array]) -> list[Array]:
    """`targets`, or dense stand-ins unless dense copies of the sources would collapse with them."""
    lead = dense_like(targets[0].layout)
    axis, layouts = request.axis, [target.layout for target in targets]
    shorter = (
        *lead.shape[:axis],
        lead.shape[axis] - request.include_initial,
        *lead.shape[axis + 1 :],
    )
    if collapse((*layouts, dense(lead.dtype, shorter, memory_order(lead))), axis):
        return targets
    return [call.stand_in(target, dense_like(lead, target.layout.dtype)) for target in targets]


def _per_segment(call: Call, request: Request, value: Initial, dtype: Any, offsets: Array) -> Array:
    """An array as long as the input, which holds each segment's `value` at the segment's head."""
    values = initials.materialise(call, value, dense(dtype, (offsets.layout.size - 1,)))
    spread = call.temporary(dense(dtype, request.results[0].shape))
    call.spread(spread, values, offsets, request.reverse)
    return spread


def _part(array: Array, axis: int, start: int, count: int) -> Array:
    dtype, shape, strides = array.layout
    part = Layout(dtype, (*shape[:axis], count, *shape[axis + 1 :]), strides)
    return array.view(part, start * strides[axis])
