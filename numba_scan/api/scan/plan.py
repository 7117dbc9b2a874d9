"""Turns a checked scan on arrays of any dimensions into a back end's `ScanProblem`."""

import functools
from typing import NamedTuple

from numba_scan.api.scan.rules import Request
from numba_scan.core.layout import Layout, collapse
from numba_scan.core.problems import ScanProblem


class Plan(NamedTuple):
    problem: ScanProblem
    starts: tuple[int, ...]  # from each target, source and initial array's address to its scan's


@functools.lru_cache(1024)
def plan(
    request: Request,
    targets: tuple[Layout, ...],
    sources: tuple[Layout, ...],
    initial: tuple[Layout, ...] = (),
    in_place: bool = False,
    seeded: bool = False,
    segmented: bool = False,
) -> Plan | None:
    """None if the layouts, which share one shape, do not collapse to (outer, length, inner)."""
    lines = collapse(targets + sources + initial, request.axis)
    if lines is None:
        return None
    shape, strides = lines
    starts = (0,) * len(strides)
    if request.reverse:  # flipping the other axes too keeps a contiguous array contiguous
        starts = tuple(sum((n - 1) * s for n, s in zip(shape, e, strict=True)) for e in strides)
        strides = tuple((-outer, -along, -inner) for outer, along, inner in strides)
    first_source, first_initial = len(targets), len(targets) + len(sources)
    problem = ScanProblem(
        request.operator,
        shape,
        sources=strides[first_source:first_initial],
        targets=strides[:first_source],
        method=request.method,
        in_place=in_place,
        exclusive=request.exclusive,
        seeded=seeded,
        initial=strides[first_initial:] or None,
        segmented=segmented,
    )
    return Plan(problem, starts)
