"""The scan kernels, for every operator, dtype and layout.

A *line* is one row, or some neighbouring columns that are scanned side by side. Lines are cut into
*tiles* at fixed places. A tile's *aggregate* is the total of its elements from its last segment
head on, and its *prefix* is the running result just before it.

`scan` does a stretch of tiles from left to right, and one thread needs nothing else. To share a
line among threads, `reduce` finds the aggregates and `fold` turns them into prefixes, with the very
operations that `scan` would have used.
"""

import math
from typing import Any, NamedTuple

from numba import complex128, float64, int64, types

from numba_scan.core import dtypes
from numba_scan.core.dtypes import DType
from numba_scan.core.host_compiler import Kernel
from numba_scan.core.pointers import local_array, pointer
from numba_scan.core.problems import HOST_TILE
from numba_scan.cpu import intrinsics
from numba_scan.cpu.dialect import dialect, inline
from numba_scan.cpu.intrinsics import prefetch, seldom
from numba_scan.cpu.segments import is_head, last_head, next_head
from numba_scan.operators.algebra import Algebra, Operator, algebra
from numba_scan.operators.builtin import EXTREMES
from numba_scan.operators.dialect import Compiled

TILE = HOST_TILE
_AHEAD_BYTES = 6 << 10
_LEAST_AHEAD = 8  # elements, however far apart
NARROW = 8  # so few columns get a kernel for their very number, which keeps them in registers


def state_bytes(operator: Operator) -> int:
    """Room enough for one state of `operator`: a value of each dtype, or two for `logaddexp`."""
    return 16 * max(len(operator.sources), len(operator.dtypes))


class Spec(NamedTuple):
    """What is fixed when a kernel is compiled."""

    operator: Operator
    # Whether each tile is scanned by itself, and its prefix then combined into every result.
    # If not, the prefix is the tile's first operand, which is cheaper but rounds differently.
    nested: bool
    exclusive: bool
    segmented: bool
    widest: int  # the most columns in a line. Up to `NARROW`, it is all of them.
    # For each array, the stride between columns if it is fixed, which lets loops be vectorised.
    source_steps: tuple[int | None, ...]
    target_steps: tuple[int | None, ...]


class Line(NamedTuple):
    outer: int  # its index along the outer axis
    left: int  # its first column
    width: int


class Job(NamedTuple):
    """What a kernel is told when it runs, as consecutive 64-bit words."""

    length: int
    inner: int
    width: int  # columns in a line
    seeded: int  # whether the initial value is the first operand of each row or segment
    heads: int  # the address of the bitmap of `segments`, or 0
    totals: int  # the address of a state for each tile of each column, or 0
    sources: Any  # for each array, its address and three strides
    targets: Any
    initial: Any


class _Steps(NamedTuple):
    """The compiled functions that the kernels share."""

    read_job: Compiled  # (address) -> Job
    new_states: Compiled  # () -> a state for each column of a line, on the caller's stack
    locate: Compiled  # (job, number) -> Line
    totals: Compiled  # (job, number, position) -> a state for each column of the line
    starts_afresh: Compiled  # (job, position) -> whether a row or a segment starts there
    element: Compiled  # (job, outer, position, column) -> as it is stored
    seed: Compiled  # the same, for the state of the initial value
    store: Compiled  # (job, outer, position, column, state, element)
    rules: Algebra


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
        append=inline(lambda left, stored: left + double(lift(stored))),
        lower_at=inline(lambda state, stored: lower(single(state))),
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
    rules = algebra(operator, cpu, False)  # products and recurrences are never regrouped here
    if spec.nested and operator.is_float_sum and dtypes.working(operator.dtypes[0]).char in "fF":
        rules = _in_double_precision(rules)
    makes_nans = operator.name not in (*EXTREMES, "custom")
    if makes_nans and dtypes.kind(operator.targets[0]) in "fc" and (spec.nested or not is_row):
        same = cpu.each(list(map(_one_nan, operator.targets, rules.Target)))
        plain = rules.lower_at
        rules = rules._replace(lower_at=inline(lambda state, stored: same(plain(state, stored))))
    state, seed, lower_at = rules.State, rules.seed, rules.lower_at
    read_source = intrinsics.element_reader(rules.Source, spec.source_steps)
    read_initial = intrinsics.element_reader(rules.Initial, (None,) * len(rules.Initial))
    write_target = intrinsics.element_writer(rules.Target, spec.target_steps)
    views = [
        types.UniTuple(types.UniTuple(int64, 4), len(arrays))
        for arrays in (rules.Source, rules.Target, rules.Initial)
    ]
    room, widest = state_bytes(operator), spec.widest
    job_type = types.NamedTuple([int64] * (len(Job._fields) - len(views)) + views, Job)

    @inline
    def locate(job: Job, number: int64) -> Line:
        if widest <= NARROW:
            return Line(number, int64(0), int64(widest))
        if job.width == job.inner:
            return Line(number, int64(0), job.width)
        across = (job.inner + job.width - 1) // job.width
        left = number % across * job.width
        return Line(number // across, left, min(job.width, job.inner - left))

    @inline
    def totals(job: Job, number: int64, position: int64) -> Any:
        """For the tile around `position`: first its aggregates, then its inclusive prefixes."""
        tiles = (job.length + TILE - 1) // TILE
        return pointer(job.totals + (number * tiles + position // TILE) * job.width * room, state)

    return _Steps(
        inline(lambda address: pointer(address, job_type)[0]),
        local_array(state, widest),
        locate,
        totals,
        inline(lambda job, position: position == 0 or (segmented and is_head(job.heads, position))),
        inline(lambda job, outer, at, column: read_source(job.sources, outer, at, column)),
        inline(lambda job, outer, at, column: seed(read_initial(job.initial, outer, at, column))),
        inline(
            lambda job, outer, at, column, result, stored: write_target(
                job.targets, outer, at, column, lower_at(result, stored)
            )
        ),
        rules,
    )


def _prefetching(spec: Spec) -> tuple[Compiled, Compiled]:
    """Make `lead(job)`, which says how many elements to look ahead, and the `fetch` that does.

    The processor's own prefetching stops at each page, and falls behind on a long row. Only nested
    rows are helped: they are never short, and their arithmetic leaves time to spare.
    """
    if not (spec.nested and spec.widest == 1):
        return inline(lambda job: 0), inline(lambda views, outer, position: None)

    @inline
    def lead(job: Job) -> int64:
        widest = 1
        for _, _, along, _ in job.sources + job.targets:
            widest = max(widest, abs(along))
        return max(_AHEAD_BYTES // widest, _LEAST_AHEAD)

    @inline
    def fetch(views: Any, outer: int64, position: int64) -> None:
        for address, down, along, _ in views:
            prefetch(address + outer * down + position * along)

    return lead, fetch


def build_scan(spec: Spec) -> Kernel:
    read_job, new_states, locate, totals, starts_afresh, element, seed, store, rules = _steps(spec)
    lift, append, combine = rules.lift, rules.append, rules.combine
    nested, exclusive, segmented = spec.nested, spec.exclusive, spec.segmented
    lead, fetch = _prefetching(spec)

    @inline
    def open_segment(job: Job, line: Line, position: int64, running: Any) -> None:
        """Scan the first element of a row or segment, which has nothing before it."""
        outer, left, width = line
        for column in range(width):
            stored = element(job, outer, position, left + column)
            value = first = lift(stored)
            if exclusive or job.seeded:
                first = seed(job, outer, position, left + column)
                if job.seeded:
                    value = append(first, stored)
            running[column] = value
            store(job, outer, position, left + column, first if exclusive else value, stored)

    @inline
    def open_tile(job: Job, line: Line, position: int64, running: Any, prefix: Any) -> None:
        """Scan the first element of a tile, whose running results leave the prefix out."""
        outer, left, width = line
        for column in range(width):
            stored = element(job, outer, position, left + column)
            running[column] = lift(stored)
            result = prefix[column] if exclusive else combine(prefix[column], running[column])
            store(job, outer, position, left + column, result, stored)

    @inline
    def sweep(
        job: Job, line: Line, start: int64, stop: int64, ahead: int64, running: Any, prefix: Any
    ) -> None:
        """Scan onwards from `running`. Each result is stored with `prefix`, unless None."""
        outer, left, width = line
        for position in range(start, stop):
            fetch(job.sources, outer, position + ahead)
            fetch(job.targets, outer, position + ahead)
            for column in range(width):
                before, stored = running[column], element(job, outer, position, left + column)
                after = append(before, stored)
                running[column] = after
                result = before if exclusive else after
                if prefix is not None:
                    result = combine(prefix[column], result)
                store(job, outer, position, left + column, result, stored)

    def scan(address: int64, first_line: int64, end_line: int64, start: int64, stop: int64) -> None:
        job = read_job(address)
        ahead, running = lead(job), new_states()
        prefix = new_states() if nested else running
        for number in range(first_line, end_line):
            line = locate(job, number)
            width = line.width
            if start:
                for column in range(width):
                    prefix[column] = totals(job, number, start - 1)[column]
            position = start
            while position < stop:
                # Each round ends at the next segment head or, if nested, the next tile.
                end = min((position | TILE - 1) + 1, stop) if nested else stop
                if segmented:
                    end = next_head(job.heads, position + 1, end)
                afresh = starts_afresh(job, position)
                if nested and not afresh:
                    # The prefix is exactly the last result so far, so a sum never steps down.
                    open_tile(job, line, position, running, prefix)
                    sweep(job, line, position + 1, end, ahead, running, prefix)
                    for column in range(width):
                        prefix[column] = combine(prefix[column], running[column])
                else:
                    if afresh:
                        open_segment(job, line, position, running)
                    sweep(job, line, position + afresh, end, ahead, running, None)
                    for column in range(width if nested else 0):
                        prefix[column] = running[column]
                position = end
            if stop < job.length:
                for column in range(width):
                    totals(job, number, stop - 1)[column] = prefix[column]

    return scan


def build_reduce(spec: Spec) -> Kernel:
    read_job, new_states, locate, totals, starts_afresh, element, seed, _, rules = _steps(spec)
    lift, append, segmented = rules.lift, rules.append, spec.segmented
    lead, fetch = _prefetching(spec)

    def reduce(
        address: int64, first_line: int64, end_line: int64, start: int64, stop: int64
    ) -> None:
        """Find the aggregate of each tile."""
        job = read_job(address)
        ahead, running = lead(job), new_states()
        for number in range(first_line, end_line):
            outer, left, width = locate(job, number)
            for tile in range(start, stop, TILE):
                first = last_head(job.heads, tile, tile + TILE) if segmented else tile
                for column in range(width):
                    stored = element(job, outer, first, left + column)
                    running[column] = lift(stored)
                    if job.seeded and starts_afresh(job, first):
                        running[column] = append(seed(job, outer, first, left + column), stored)
                for position in range(first + 1, tile + TILE):
                    fetch(job.sources, outer, position + ahead)
                    for column in range(width):
                        stored = element(job, outer, position, left + column)
                        running[column] = append(running[column], stored)
                for column in range(width):
                    totals(job, number, tile)[column] = running[column]

    return reduce


def build_fold(spec: Spec) -> Kernel:
    steps = _steps(spec)
    read_job, locate, totals = steps.read_job, steps.locate, steps.totals
    combine, segmented = steps.rules.combine, spec.segmented

    def fold(address: int64, first_line: int64, end_line: int64, start: int64, stop: int64) -> None:
        """Turn aggregates into inclusive prefixes. The tile before `start` already has one."""
        job = read_job(address)
        for number in range(first_line, end_line):
            for tile in range(start, stop, TILE):
                if segmented and next_head(job.heads, tile, tile + TILE) < tile + TILE:
                    continue  # a segment starts in it, so nothing before it counts
                prefix, total = totals(job, number, tile - 1), totals(job, number, tile)
                for column in range(locate(job, number).width):
                    total[column] = combine(prefix[column], total[column])

    return fold
