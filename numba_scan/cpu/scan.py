"""Scans on the CPU: chooses the kernels, and shares their work among threads."""

import functools
from array import array
from collections import deque
from functools import partial
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np

from numba_scan import dtypes, threads
from numba_scan.cpu.compiler import Builder, Kernel, compile_kernel
from numba_scan.cpu.intrinsics import Access
from numba_scan.cpu.scan_kernels import (
    NARROW,
    TILE,
    Job,
    Spec,
    build_fold,
    build_reduce,
    build_scan,
    state_bytes,
)
from numba_scan.dtypes import DType
from numba_scan.operators.algebra import Operator
from numba_scan.operators.builtin import EXTREMES
from numba_scan.problems import ScanProblem, Strides

ELEMENTS_PER_THREAD = 1 << 18  # with fewer, waking a thread takes longer than it saves
ALWAYS_SUITS_NUMPY = TILE // 5  # elements, whatever else `suits_numpy` is told
_QUICK_IN_NUMPY = 1 << 20
_BAND_BYTES = 1 << 15  # of state for the columns of a line, which lives on the stack
_NARROWEST_BAND = 256  # that is made just to give every thread a line


def suits_numpy(
    dtype: DType, size: int, length: int, stride: int, copies: bool, is_new: bool
) -> bool:
    """Whether NumPy would round this scan as our kernels do, and finish it before them.

    `dtype` is the one computed in, and `stride` that of the scanned axis, in bytes. For floats, the
    answer must not depend on the number of threads, because it may change how they are rounded.
    `copies` says that NumPy would need a second array, and `is_new` that there is no `out`.
    """
    rows = size // (length or 1)
    if dtype.kind not in "biumM":
        return size + 4 * rows <= TILE + 4  # one tile, on which we round a sum just as NumPy does
    work = size * (1 if -64 < stride < 64 else 16) + 64 * rows
    if work <= _QUICK_IN_NUMPY:
        return True
    if copies or not -32 < stride < 32:
        return False
    if dtype.kind == "m":  # we test for NaT twice, the second time as we add a tile's carry
        return 64 * rows <= size and threads.available() < 4
    # Along a row, NumPy is as fast as one of our threads. A few that share the row gain only by
    # sharing the page faults of a large new result.
    is_row = rows == 1 or stride == dtype.itemsize
    is_quick = work <= 8 * _QUICK_IN_NUMPY or (rows == 1 and not is_new)
    return is_row and is_quick and threads.available() < 4


class _Plan(NamedTuple):
    spec: Spec
    kernel: Kernel
    size: int
    can_split: bool  # whether threads may share a line
    words: "array[int]"  # the `Job` for one thread, less its addresses
    lines: int  # for one thread


_WIDTH, _HEADS, _TOTALS, _ARRAYS = map(Job._fields.index, ("width", "heads", "totals", "sources"))


def scan(
    problem: ScanProblem,
    sources: tuple[int, ...],
    targets: tuple[int, ...],
    initial: tuple[Any, ...] | None,
    heads: int,
) -> None:
    """Do `problem` on the arrays at these addresses. Both methods are one and the same here.

    Sources and targets may be unaligned, and in either byte order.
    """
    plan = _plan(problem)
    words, addresses = plan.words[:], sources + targets
    if initial is not None and problem.initial is None:
        values = [array("B", value) for value in initial]
        initial = tuple([value.buffer_info()[0] for value in values])
    words[_HEADS], place = heads, _ARRAYS
    for address in addresses + initial if initial else addresses:
        words[place] = address
        place += 4
    count = threads.worthwhile(plan.size, ELEMENTS_PER_THREAD)
    if count == 1:
        plan.kernel(words.buffer_info()[0], 0, plan.lines, 0, problem.shape[1])
    else:
        _share(plan, problem.shape, words, count)


def _share(plan: _Plan, shape: tuple[int, int, int], words: "array[int]", count: int) -> None:
    spec, length, job = plan.spec, shape[1], words.buffer_info()[0]
    width, lines = _bands(shape, spec.widest, count)
    words[_WIDTH], tiles = width, -(-length // TILE)
    if plan.can_split and _splitting_pays(spec, plan.size, lines, tiles, count):
        totals = np.empty(lines * tiles * width * state_bytes(spec.operator), "u1")
        words[_TOTALS] = totals.ctypes.data
        _share_tiles(spec, job, lines, length, count)
    else:
        parts = threads.shares(lines, 2 * count)
        threads.run([partial(plan.kernel, job, *part, 0, length) for part in parts], count)


def _share_tiles(spec: Spec, job: int, lines: int, length: int, count: int) -> None:
    """Reduce, then scan, with all threads on every line.

    In the first pass one thread scans from the left until it meets the others, which reduce from
    the right. So if their cores are busy, nothing is read twice. The tail needs no totals.
    """
    scan, reduce, fold = (_compile(b, spec) for b in (build_scan, build_reduce, build_fold))
    tiles = -(-length // TILE)
    body = tiles - max(2 * tiles // (2 * count + 1), 1)
    stretches = deque((a * TILE, b * TILE) for a, b in threads.shares(body, 4 * count))
    lead = stretches.popleft()[1]

    def scan_from_left() -> None:
        nonlocal lead
        scan(job, 0, lines, 0, lead)
        for start, stop in threads.drain(stretches.popleft):
            scan(job, 0, lines, start, stop)
            lead = stop

    def reduce_from_right() -> None:
        for stretch in threads.drain(stretches.pop):
            reduce(job, 0, lines, *stretch)

    threads.run([scan_from_left] + [reduce_from_right] * (count - 1), count)
    fold(job, 0, lines, lead, body * TILE)
    shares = threads.shares(tiles - lead // TILE, count)
    cuts = sorted({min(lead + first * TILE, body * TILE) for first, _ in shares})
    threads.run([partial(scan, job, 0, lines, *part) for part in pairwise([*cuts, length])], count)


def _splitting_pays(spec: Spec, size: int, lines: int, tiles: int, count: int) -> bool:
    """Whether threads finish sooner by sharing every line, though that reads most of it twice."""
    is_cheap = _is_integer(spec.operator) and spec.operator.name != "custom" and not spec.segmented
    if is_cheap and count < 4 and size < 12 * ELEMENTS_PER_THREAD:
        return False  # one thread is done before a few have passed the line between caches
    whole = -(-lines // count) * tiles
    shared = 1.5 * lines * -(-tiles // count)
    return tiles > 2 and shared < whole


def _bands(shape: tuple[int, int, int], widest: int, count: int) -> tuple[int, int]:
    """The columns in a line, and the number of lines."""
    outer, _, inner = shape
    bands = -(-inner // widest)
    if outer < count:
        each = -(-count // outer)
        bands = max(bands, min(-(-bands // each) * each, inner // _NARROWEST_BAND))
    width = -(-inner // bands)
    return width, outer * -(-inner // width)


@functools.lru_cache(256)
def _plan(problem: ScanProblem) -> _Plan:
    stored, (outer, length, inner) = problem.operator, problem.shape
    operator = stored._replace(
        sources=tuple(map(dtypes.native, stored.sources)),
        targets=tuple(map(dtypes.native, stored.targets)),
    )
    grouping = _grouping(operator)
    spec = Spec(
        operator,
        nested=grouping == "by tiles" and length > TILE,
        exclusive=problem.exclusive,
        segmented=problem.segmented,
        widest=inner if inner <= NARROW else max(_BAND_BYTES // state_bytes(operator), NARROW + 1),
        sources=_accesses(problem.sources, stored.sources, inner),
        targets=_accesses(problem.targets, stored.targets, inner),
    )
    width, lines = _bands(problem.shape, spec.widest, 1)
    words = array("q", [length, inner, width, problem.seeded, 0, 0])
    initial = problem.initial or ((0, 0, 0),) * len(operator.dtypes)
    for strides in problem.sources + problem.targets + initial:
        words.extend((0, *strides))
    kernel = _compile(build_scan, spec)
    return _Plan(spec, kernel, outer * length * inner, grouping != "none", words, lines)


def _compile(build: Builder, spec: Spec) -> Kernel:
    return compile_kernel(build, spec, foreign=spec.operator.name == "custom")


def _grouping(operator: Operator) -> Literal["any", "by tiles", "none"]:
    """Which regrouping of a line gives the same bits with any number of threads.

    A product of floats could be regrouped with its exponent carried apart, as on the GPU. But one
    thread would have to do the same, and be several times slower than NumPy.
    """
    if operator.name in EXTREMES or _is_integer(operator):
        return "any"
    return "none" if operator.name in ("multiply", "recurrence") else "by tiles"


def _is_integer(operator: Operator) -> bool:
    return all(dtypes.kind(dtype) in "biu" for dtype in operator.dtypes)


def _accesses(
    strides: tuple[Strides, ...], of: tuple[DType, ...], inner: int
) -> tuple[Access, ...]:
    """Only the commonest strides between columns get a kernel of their own."""
    return tuple(
        Access(step if inner > 1 and step in (0, dtype.itemsize) else None, not dtype.isnative)
        for (_, _, step), dtype in zip(strides, of, strict=True)
    )
