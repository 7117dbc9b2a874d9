"""Scans on the CPU: chooses the kernels, and shares their work among threads.

With many lines, each thread scans its own in one pass. A few long lines are shared instead, by
reduce-then-scan. `scan_kernels` says what lines and tiles are.
"""

import math
from array import array
from collections import deque
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np

from numba_scan.core import dtypes, threads
from numba_scan.core.array import Array
from numba_scan.core.host_compiler import Kernel, compile_kernel
from numba_scan.core.problems import ScanProblem
from numba_scan.cpu import scan_kernels as kernels
from numba_scan.cpu.scan_kernels import NARROW, TILE, Job, Spec
from numba_scan.operators.algebra import Operator
from numba_scan.operators.builtin import EXTREMES

ELEMENTS_PER_THREAD = 1 << 18  # with fewer, waking a thread takes longer than it saves
_LINE_STATE_BYTES = 1 << 15  # the running results of a line's columns live on the stack
_NARROWEST_SPLIT = 256  # columns. Lines are made no narrower just to give every thread one.

# Where the fields that change from call to call lie among the words of a `Job`.
_WIDTH, _HEADS, _TOTALS = map(Job._fields.index, ("width", "heads", "totals"))
_ADDRESSES = slice(Job._fields.index("sources"), None, 4)


class Prepared(NamedTuple):
    """What every call with one problem has in common."""

    spec: Spec
    kernel: Kernel
    job: "array[int]"  # the words of a `Job` for one thread, without addresses
    lines: int  # for one thread
    shape: tuple[int, ...]
    no_initial: tuple[int, ...]  # null addresses, if it has no initial values


def is_not_worth_compiling(problem: ScanProblem) -> bool:
    """Whether it is a plain count of a few bools, as `unique` makes of its own flags."""
    operator = problem.operator
    if problem.initial or problem.heads or operator.transform or operator.name != "add":
        return False
    are_counted = operator.sources[0].kind == "b" and operator.dtypes[0].kind == "i"
    return are_counted and operator.targets == operator.dtypes and problem.sources[0].size <= TILE


def scan(prepared: Prepared, heads: int, *addresses: int) -> None:
    """Do a scan at these real addresses: of its sources, targets and any initial values."""
    spec, kernel, template, lines, shape, no_initial = prepared
    job = template[:]
    job[_ADDRESSES] = array("q", addresses + no_initial)
    job[_HEADS] = heads
    address, length, size = job.buffer_info()[0], shape[1], math.prod(shape)
    count = threads.worthwhile(size, ELEMENTS_PER_THREAD)
    if count == 1:
        kernel(address, 0, lines, 0, length)
        return
    job[_WIDTH], lines = _cut_into_lines(shape, spec.widest, count)
    tiles, grouping = -(-length // TILE), _grouping(spec.operator)
    if grouping != "none" and _sharing_lines_pays(size, lines, tiles, count):
        totals = np.empty(
            lines * tiles * job[_WIDTH] * kernels.state_bytes(spec.operator), np.uint8
        )
        job[_TOTALS] = totals.ctypes.data
        _reduce_then_scan(
            spec._replace(nested=grouping == "by tiles"), address, lines, length, count
        )
    else:
        parts = threads.shares(lines, 2 * count)
        threads.run([partial(kernel, address, *part, 0, length) for part in parts], count)


def prepare(problem: ScanProblem) -> Prepared:
    operator, (_, length, inner) = problem.operator, problem.shape
    widest = max(_LINE_STATE_BYTES // kernels.state_bytes(operator), NARROW + 1)
    # A sum of times does not round. It needs tiles only when threads share a line, so that it
    # overflows in the same way each time.
    is_time_sum = operator.name == "add" and operator.dtypes[0].kind == "m"
    spec = Spec(
        operator,
        nested=length > TILE and _grouping(operator) == "by tiles" and not is_time_sum,
        exclusive=problem.exclusive,
        segmented=problem.heads != 0,
        widest=inner if inner <= NARROW else widest,
        source_steps=_fixed_steps(problem.sources),
        target_steps=_fixed_steps(problem.targets),
    )
    width, lines = _cut_into_lines(problem.shape, spec.widest, 1)
    no_initial = () if problem.initial else (0,) * len(operator.initials)
    job = array("q", (length, inner, width, problem.seeded, 0, 0))
    for each in (*problem.arrays, *problem.initial):
        job.extend((0, *each.strides))
    job.extend(4 * no_initial)
    kernel = compile_kernel(kernels.build_scan, spec)
    return Prepared(spec, kernel, job, lines, problem.shape, no_initial)


def _fixed_steps(arrays: Sequence[Array]) -> tuple[int | None, ...]:
    """Each array's stride between columns, if they are adjacent or broadcast, and else None."""
    return tuple(
        x.strides[2] if x.shape[2] > 1 and x.strides[2] in (0, x.dtype.itemsize) else None
        for x in arrays
    )


def _cut_into_lines(shape: tuple[int, ...], widest: int, count: int) -> tuple[int, int]:
    """The columns in a line, and the number of lines, for `count` threads."""
    outer, _, inner = shape
    across = -(-inner // widest)  # lines side by side
    if outer < count:
        wanted = -(-count // outer)
        across = max(across, min(-(-across // wanted) * wanted, inner // _NARROWEST_SPLIT))
    width = -(-inner // across)
    return width, outer * -(-inner // width)


def _sharing_lines_pays(size: int, lines: int, tiles: int, count: int) -> bool:
    """Whether threads finish sooner by sharing every line, though that reads most of it twice."""
    if count < 4 and size < 16 * ELEMENTS_PER_THREAD:
        return False  # a few threads lose what they gain by passing it between their caches
    tiles_if_whole = -(-lines // count) * tiles
    tiles_if_shared = 1.5 * lines * -(-tiles // count)
    return tiles > 2 and tiles_if_shared < tiles_if_whole


def _reduce_then_scan(spec: Spec, job: int, lines: int, length: int, count: int) -> None:
    """Scan with all threads on every line.

    In the first pass one thread scans from the left until it meets the others, which reduce from
    the right. So if their cores are busy, nothing is read twice. The last thread's share of the
    second pass is left out of the first, since nothing after it needs its totals.
    """
    scan, reduce, fold = (
        compile_kernel(b, spec)
        for b in (kernels.build_scan, kernels.build_reduce, kernels.build_fold)
    )
    tiles = -(-length // TILE)
    body = tiles - max(2 * tiles // (2 * count + 1), 1)
    stretches = deque((a * TILE, b * TILE) for a, b in threads.shares(body, 4 * count))
    scanned = stretches.popleft()[1]

    def scan_from_left() -> None:
        nonlocal scanned
        scan(job, 0, lines, 0, scanned)
        for start, stop in threads.drain(stretches.popleft):
            scan(job, 0, lines, start, stop)
            scanned = stop

    def reduce_from_right() -> None:
        for stretch in threads.drain(stretches.pop):
            reduce(job, 0, lines, *stretch)

    threads.run([scan_from_left] + [reduce_from_right] * (count - 1), count)
    fold(job, 0, lines, scanned, body * TILE)
    shares = threads.shares(tiles - scanned // TILE, count)
    cuts = sorted({min(scanned + first * TILE, body * TILE) for first, _ in shares})
    threads.run([partial(scan, job, 0, lines, *part) for part in pairwise([*cuts, length])], count)


def _grouping(operator: Operator) -> Literal["any", "by tiles", "none"]:
    """Which regrouping of a line gives the same bits with any number of threads.

    A product of floats could be regrouped with its exponent carried apart, as on the GPU. But one
    thread would have to do the same, and be several times slower than NumPy.
    """
    if operator.name in EXTREMES or all(dtypes.kind(dtype) in "biu" for dtype in operator.dtypes):
        return "any"
    is_serial = operator.name in ("multiply", "recurrence") or operator.maps_vectors
    return "none" if is_serial else "by tiles"


@np.errstate(all="ignore")
def finish_adjoint(
    flags: np.ndarray | None,
    adjoint: np.ndarray,
    products: np.ndarray,
    a: np.ndarray,
    g: np.ndarray,
    starts: np.ndarray | None = None,
) -> None:
    """The steps that a recurrence's backward scan leaves out. See `functions/adjoint.py`."""

    def read(array: np.ndarray, positions: Any) -> np.ndarray:
        values = array[:, positions]
        wide = np.empty(values.shape, dtypes.accumulated(adjoint.dtype))
        dtypes.assign(wide, values)
        return wide

    def write(array: np.ndarray, positions: Any, values: np.ndarray) -> None:
        narrow = np.empty(values.shape, array.dtype)
        dtypes.assign(narrow, values)
        array[:, positions] = narrow

    last = adjoint.shape[1] - 1
    ends = np.array([last])
    if flags is not None:
        is_head = np.unpackbits(flags, count=last + 1, bitorder="little")
        ends = np.append(is_head[1:].nonzero()[0], last)
    value = read(g, last)
    if last and last - 1 not in ends[-2:]:
        value += read(a, last - 1) * read(adjoint, last - 1)
    write(adjoint, last, value)
    values = read(adjoint, ends)
    write(products, ends, np.zeros_like(values) if starts is None else values * read(starts, ends))
