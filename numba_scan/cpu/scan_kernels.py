"""The scan kernels, for every operator, dtype and layout.

A *line* is one row, or a band of neighbouring columns that are scanned side by side. Lines are cut
into *tiles* at fixed places. A *run* is the part of one row or segment that lies in one tile.

`scan` does a stretch of tiles from left to right, and one thread needs nothing else. To share a
line among threads, `reduce` finds each tile's total and `fold` turns the totals into carries, with
the very operations that `scan` would have used.
"""

import math
from typing import Any, NamedTuple

from numba import complex128, float64, int64, types

from numba_scan.core import dtypes
from numba_scan.core.dtypes import DType
from numba_scan.cpu.compiler import Kernel
from numba_scan.cpu.dialect import dialect, inline
from numba_scan.cpu.intrinsics import (
    element_reader,
    element_writer,
    local_array,
    pointer,
    prefetch,
    seldom,
)
from numba_scan.cpu.segments import is_head, last_head, next_head
from numba_scan.operators.algebra import Algebra, Operator, algebra
from numba_scan.operators.builtin import EXTREMES
from numba_scan.operators.dialect import Compiled

TILE = 1 << 15
_AHEAD_BYTES = 6 << 10
_LEAST_AHEAD = 8  # elements, however far apart
NARROW = 8  # so few columns get a kernel for their very number, which keeps them in registers


def state_bytes(operator: Operator) -> int:
    """Room enough for one state of `operator`: a value of each dtype, or two for `logaddexp`."""
    return 16 * max(len(operator.sources), len(operator.dtypes))


class Spec(NamedTuple):
    """What is fixed when a kernel is compiled."""

    operator: Operator
    # Whether each tile is scanned from nothing, and the carry then combined into every result.
    # If not, the carry is the first operand, which is cheaper but rounds differently.
    nested: bool
    exclusive: bool
    segmented: bool
    widest: int  # the most columns in a line. Up to `NARROW`, it is all of them.
    # For each array, the stride between columns if it is fixed, which lets loops be vectorised.
    source_steps: tuple[int | None, ...]
    target_steps: tuple[int | None, ...]


class Job(NamedTuple):
    """What a kernel is told when it runs, as consecutive 64-bit words."""

    length: int
    inner: int
    width: int  # columns in a line
    seeded: int
    heads: int
    totals: int  # the address of a state for each tile of each column, or 0
    sources: Any  # for each array, its address and three strides
    targets: Any
    initial: Any


class _Steps(NamedTuple):
    """The compiled functions that the kernels share."""

    read_job: Any
    new_states: Any
    locate: Any
    totals: Any
    starts_afresh: Any
    element: Any
    seed: Any
    combine: Any
    store: Any


def _in_double_precision(narrow: Algebra) -> Algebra:
    """A single-precision sum with a double-precision state, which takes a CPU no longer."""
    lift, seed, lower = narrow.lift, narrow.seed, narrow.lower
    single = narrow.State
    double = complex128 if isinstance(single, types.Complex) else float64
    return narrow._replace(
        State=double,
        lift=inline(lambda stored: double(lift(stored))),
        seed=inline(lambda stored: double(seed(stored))),
        combine=inline(lambda left, right: left + right),
        lower=inline(lambda state: lower(single(state))),
    )


def _one_nan(target: DType, to: Any) -> Compiled:
    """Make the function that gives every result that is NaN the same bits.

    Which of two NaNs survives depends on an order of operands that the compiler picks for each
    loop, and the number of threads decides which loop an element meets.
    """
    if target in dtypes.HALVES:
        infinity = 0x7C00 if target == dtypes.FLOAT16 else 0x7F80
        return inline(lambda bits: to(0x7FFF) if bits & 0x7FFF > infinity else bits)
    real = to.underlying_float if target.kind == "c" else to
    part = inline(lambda value: value if value == value else real(math.nan))

    def both_parts(value: Any) -> Any:
        if seldom((value.real != value.real) | (value.imag != value.imag)):  # one comparison
            return complex(part(value.real), part(value.imag))
        return value

    return inline(both_parts) if target.kind == "c" else part


def _steps(spec: Spec) -> _Steps:
    operator, segmented, is_row = spec.operator, spec.segmented, spec.widest == 1
    cpu = dialect(vectorised=spec.widest > NARROW)
    rules = algebra(operator, cpu, False)  # the operators that mind are never split
    if spec.nested and operator.is_float_sum and dtypes.working(operator.dtypes[0]).char in "fF":
        rules = _in_double_precision(rules)
    makes_nans = operator.name not in (*EXTREMES, "custom")
    if makes_nans and dtypes.kind(operator.targets[0]) in "fc" and (spec.nested or not is_row):
        same = cpu.each(list(map(_one_nan, operator.targets, rules.Target)))
        rules = rules._replace(lower=cpu.chain(rules.lower, same))
    state, lift, seed, lower = rules.State, rules.lift, rules.seed, rules.lower
    read_source = element_reader(rules.Source, spec.source_steps)
    read_initial = element_reader(rules.Initial, (None,) * len(rules.Initial))
    write_target = element_writer(rules.Target, spec.target_steps)
    views = [
        types.UniTuple(types.UniTuple(int64, 4), len(arrays))
        for arrays in (rules.Source, rules.Target, rules.Initial)
    ]
    room, widest = state_bytes(operator), spec.widest
    job_type = types.NamedTuple([int64] * (len(Job._fields) - len(views)) + views, Job)

    @inline
    def locate(job: Job, line: int64) -> tuple[int64, int64, int64]:
        """The line's outer index, its first column, and how many columns it has."""
        if widest <= NARROW:
            return line, 0, widest
        if job.width == job.inner:
            return line, 0, job.width
        bands = (job.inner + job.width - 1) // job.width
        left = line % bands * job.width
        return line // bands, left, min(job.width, job.inner - left)

    @inline
    def totals(job: Job, line: int64, position: int64) -> Any:
        """The states that are kept for the tile around `position`."""
        tiles = (job.length + TILE - 1) // TILE
        return pointer(job.totals + (line * tiles + position // TILE) * job.width * room, state)

    return _Steps(
        inline(lambda address: pointer(address, job_type)[0]),
        local_array(state, widest),
        locate,
        totals,
        inline(lambda job, position: position == 0 or (segmented and is_head(job.heads, position))),
        inline(lambda job, outer, at, column: lift(read_source(job.sources, outer, at, column))),
        inline(lambda job, outer, at, column: seed(read_initial(job.initial, outer, at, column))),
        rules.combine,
        inline(
            lambda job, outer, at, column, result: write_target(
                job.targets, outer, at, column, lower(result)
            )
        ),
    )


def _prefetching(spec: Spec) -> tuple[Compiled, Compiled]:
    """Make `lead(job)`, in elements, and `fetch(views, outer, position)`.

    The processor's own prefetching stops at each page, and falls behind on a long row. Only nested
    rows are helped: they are never short, and their arithmetic leaves time to spare.
    """
    if not (spec.nested and spec.widest == 1):
        return inline(lambda job: 0), inline(lambda views, outer, position: None)

    @inline
    def lead(job: Job) -> int64:
        widest = 1
        for view in job.sources + job.targets:
            widest = max(widest, abs(view[2]))
        return max(_AHEAD_BYTES // widest, _LEAST_AHEAD)

    @inline
    def fetch(views: Any, outer: int64, position: int64) -> None:
        for address, down, along, _ in views:
            prefetch(address + outer * down + position * along)

    return lead, fetch


def build_scan(spec: Spec) -> Kernel:
    read_job, new_states, locate, totals, starts_afresh, element, seed, combine, store = _steps(
        spec
    )
    nested, exclusive, segmented = spec.nested, spec.exclusive, spec.segmented
    lead, fetch = _prefetching(spec)

    @inline
    def open_segment(job: Job, line: Any, position: int64, running: Any) -> None:
        outer, left, width = line
        for lane in range(width):
            value = first = element(job, outer, position, left + lane)
            if exclusive or job.seeded:
                first = seed(job, outer, position, left + lane)
                if job.seeded:
                    value = combine(first, value)
            running[lane] = value
            store(job, outer, position, left + lane, first if exclusive else value)

    @inline
    def open_tile(job: Job, line: Any, position: int64, running: Any, carry: Any) -> None:
        outer, left, width = line
        for lane in range(width):
            running[lane] = element(job, outer, position, left + lane)
            result = carry[lane] if exclusive else combine(carry[lane], running[lane])
            store(job, outer, position, left + lane, result)

    @inline
    def sweep(
        job: Job, line: Any, start: int64, stop: int64, ahead: int64, running: Any, carry: Any
    ) -> None:
        outer, left, width = line
        for position in range(start, stop):
            fetch(job.sources, outer, position + ahead)
            fetch(job.targets, outer, position + ahead)
            for lane in range(width):
                before = running[lane]
                after = combine(before, element(job, outer, position, left + lane))
                running[lane] = after
                result = before if exclusive else after
                if carry is not None:
                    result = combine(carry[lane], result)
                store(job, outer, position, left + lane, result)

    def scan(address: int64, first_line: int64, end_line: int64, start: int64, stop: int64) -> None:
        job = read_job(address)
        ahead, running = lead(job), new_states()
        carry = new_states() if nested else running
        for number in range(first_line, end_line):
            line = locate(job, number)
            width = line[2]
            if start:
                for lane in range(width):
                    carry[lane] = totals(job, number, start - 1)[lane]
            position = start
            while position < stop:
                end = min((position | TILE - 1) + 1, stop) if nested else stop
                if segmented:
                    end = next_head(job.heads, position + 1, end)
                afresh = starts_afresh(job, position)
                if nested and not afresh:
                    # The carry is the last result so far, which is why a sum never steps down.
                    open_tile(job, line, position, running, carry)
                    sweep(job, line, position + 1, end, ahead, running, carry)
                    for lane in range(width):
                        carry[lane] = combine(carry[lane], running[lane])
                else:
                    if afresh:
                        open_segment(job, line, position, running)
                    sweep(job, line, position + afresh, end, ahead, running, None)
                    for lane in range(width if nested else 0):
                        carry[lane] = running[lane]
                position = end
            if stop < job.length:
                for lane in range(width):
                    totals(job, number, stop - 1)[lane] = carry[lane]

    return scan


def build_reduce(spec: Spec) -> Kernel:
    read_job, new_states, locate, totals, starts_afresh, element, seed, combine, _ = _steps(spec)
    segmented = spec.segmented
    lead, fetch = _prefetching(spec)

    def reduce(
        address: int64, first_line: int64, end_line: int64, start: int64, stop: int64
    ) -> None:
        """Find the total of the last run of each tile."""
        job = read_job(address)
        ahead, running = lead(job), new_states()
        for number in range(first_line, end_line):
            outer, left, width = locate(job, number)
            for tile in range(start, stop, TILE):
                first = last_head(job.heads, tile, tile + TILE) if segmented else tile
                for lane in range(width):
                    running[lane] = element(job, outer, first, left + lane)
                    if job.seeded and starts_afresh(job, first):
                        running[lane] = combine(seed(job, outer, first, left + lane), running[lane])
                for position in range(first + 1, tile + TILE):
                    fetch(job.sources, outer, position + ahead)
                    for lane in range(width):
                        value = element(job, outer, position, left + lane)
                        running[lane] = combine(running[lane], value)
                for lane in range(width):
                    totals(job, number, tile)[lane] = running[lane]

    return reduce


def build_fold(spec: Spec) -> Kernel:
    read_job, _, locate, totals, _, _, _, combine, _ = _steps(spec)
    segmented = spec.segmented

    def fold(address: int64, first_line: int64, end_line: int64, start: int64, stop: int64) -> None:
        """Turn the totals of tiles into their last results. The tile before `start` has its own."""
        job = read_job(address)
        for number in range(first_line, end_line):
            for tile in range(start, stop, TILE):
                if segmented and next_head(job.heads, tile, tile + TILE) < tile + TILE:
                    continue
                carry, total = totals(job, number, tile - 1), totals(job, number, tile)
                for lane in range(locate(job, number)[2]):
                    total[lane] = combine(carry[lane], total[lane])

    return fold
