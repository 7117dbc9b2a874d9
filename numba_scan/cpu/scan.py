"""Scans on the CPU: chooses the kernels, and shares their work among threads."""

import functools
import math
from array import array
from collections import deque
from collections.abc import Sequence
from functools import partial
from itertools import pairwise, zip_longest
from typing import Any, Literal

import numpy as np

from numba_scan.core import dtypes, threads
from numba_scan.core.dtypes import DType
from numba_scan.core.layout import Layout
from numba_scan.core.problems import ScanProblem, Strides
from numba_scan.cpu import object_scan, pages
from numba_scan.cpu.compiler import Builder, Kernel, compile_kernel, with_quick_start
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
from numba_scan.operators.algebra import Operator
from numba_scan.operators.builtin import EXTREMES

Views = tuple[int, ...]  # for each of some arrays, its address and three strides

ELEMENTS_PER_THREAD = 1 << 18  # with fewer, waking a thread takes longer than it saves
LEAST_SHARED_PART = 1 << 15  # elements. With fewer, threads mostly wait for the GIL.
ROW_COST = 32
_QUICK_IN_NUMPY = 1 << 20
_BAND_BYTES = 1 << 15  # of state for the columns of a line, which lives on the stack
_NARROWEST_BAND = 256  # that is made just to give every thread a line


def always_suits_numpy(dtype: DType) -> int:
    """So many elements, of which a row counts for `ROW_COST` more, always go to NumPy.

    For floats that is one tile, on which we round a sum just as NumPy does. Longer ones never go.
    """
    return _QUICK_IN_NUMPY // 16 if dtype.kind in "biumM" else TILE + ROW_COST


def suits_numpy(
    dtype: DType, size: int, length: int, stride: int, copies: bool, is_new: bool
) -> bool:
    """Whether NumPy would finish a larger scan before our kernels, and with the same bits.

    `dtype` is the one computed in, and `stride` that of the scanned axis, in bytes.
    `copies` says that NumPy would need a second array, and `is_new` that there is no `out`.
    """
    if dtype.kind not in "biumM":
        return False
    rows = size // length
    work = size * (1 if -64 < stride < 64 else 16) + 64 * rows
    if work <= _QUICK_IN_NUMPY:
        return True
    if copies or not -32 < stride < 32:
        return False
    if dtype.kind == "m":  # threads that share a row test for NaT twice, and one gains nothing
        return 64 * rows <= size and threads.available() < 4
    # Along a row, NumPy is as fast as one of our threads. A few that share the row gain only by
    # sharing the page faults of a large new result.
    is_row = rows == 1 or stride == dtype.itemsize
    count = threads.available()
    shares_faults = is_new and not pages.are_claimed(size * dtype.itemsize, count)
    is_quick = work <= 8 * _QUICK_IN_NUMPY or (rows == 1 and not shares_faults)
    return is_row and is_quick and count < 4


def suits_one_pass(dtype: DType, size: int) -> bool:
    """Whether one thread should scan what must be flattened, rather than a few copy it first.

    Floats are grouped by the tiles of the flat array, so they need the copy.
    """
    return dtype.kind in "bium" and threads.worthwhile(size, ELEMENTS_PER_THREAD) < 4


def threads_to_copy(size: int) -> int:
    count = threads.worthwhile(size, ELEMENTS_PER_THREAD)
    return 1 if _suits_one_thread(size, count) else count


def _suits_one_thread(size: int, count: int) -> bool:
    """Whether one thread ends a cheap pass before `count` have handed it between their caches."""
    return count < 4 and size < 12 * ELEMENTS_PER_THREAD


_WIDTH, _TOTALS = map(Job._fields.index, ("width", "totals"))


class Scanner:
    """Scans of any shape with one operator, whose arrays may be in either byte order.

    Nothing is remembered by shape, so a length that has not been seen before starts just as soon.
    """

    def __init__(self, stored: Operator, exclusive: bool, segmented: bool) -> None:
        self._stored = stored.sources + stored.targets
        self._operator = stored._replace(
            sources=tuple(map(dtypes.native, stored.sources)),
            targets=tuple(map(dtypes.native, stored.targets)),
        )
        self._exclusive, self._segmented = exclusive, segmented
        self._grouping = _grouping(self._operator)
        # Times do not round. Tiles only make it repeatable how threads that share a row overflow.
        self._always_nests = self._grouping == "by tiles" and not _is_time_sum(self._operator)
        self._widest = max(_BAND_BYTES // state_bytes(stored), NARROW + 1)
        self._no_initial = (0, 0, 0, 0) * len(stored.dtypes)
        self._kernel = functools.lru_cache(64)(self._choose_kernel)

    def run(
        self,
        shape: tuple[int, int, int],
        arrays: Views,
        initial: Views = (),
        seeded: bool = False,
        heads: int = 0,
        alone: bool = False,
    ) -> None:
        """Scan along the middle axis of `shape`. `arrays` are the sources and then the targets.

        `alone` does the lines in order on this thread, so `initial` may view earlier results.
        """
        outer, length, inner = shape
        widest = inner if inner <= NARROW else self._widest
        spec, kernel = self._kernel(length > TILE, widest, arrays[3::4] if inner > 1 else None)
        views = arrays + (initial or self._no_initial)
        job = array("q", (length, inner, inner, seeded, heads, 0, *views))
        size = outer * length * inner
        count = 1 if alone else threads.worthwhile(size, ELEMENTS_PER_THREAD)
        lines = outer
        if inner > widest or count > 1:
            job[_WIDTH], lines = _bands(shape, widest, count)
        address = job.buffer_info()[0]
        if count == 1:
            kernel(address, 0, lines, 0, length)
            return
        tiles = -(-length // TILE)
        splits = self._grouping != "none" and _splitting_pays(spec, size, lines, tiles, count)
        if splits or lines > 1:
            self._claim_targets(shape, arrays, count)
        if splits:
            totals = np.empty(lines * tiles * job[_WIDTH] * state_bytes(spec.operator), "u1")
            job[_TOTALS] = totals.ctypes.data
            spec = spec._replace(nested=self._grouping == "by tiles")
            _share_tiles(spec, address, lines, length, count)
        else:
            parts = threads.shares(lines, 2 * count)
            threads.run([partial(kernel, address, *part, 0, length) for part in parts], count)

    def run_parts(self, shape: tuple[int, int, int], parts: Sequence[Views]) -> None:
        """`run` on each of `parts`. Threads share every part or take whole ones, if more can."""
        size = math.prod(shape)
        count = min(threads.worthwhile(size * len(parts), ELEMENTS_PER_THREAD), len(parts))
        deals = size >= LEAST_SHARED_PART and count > threads.worthwhile(size, ELEMENTS_PER_THREAD)

        def run_share(share: slice) -> None:
            for arrays in parts[share]:
                self.run(shape, arrays, alone=deals)

        if deals:
            threads.for_shares(run_share, len(parts), count)
        else:
            run_share(slice(None))

    @functools.cached_property
    def on_objects(self) -> Kernel:
        """Takes the `id` of two NumPy arrays that are not empty, and the axis."""
        return with_quick_start(_compile(object_scan.build, self._spec(False, 1, None)))

    def _claim_targets(self, shape: tuple[int, int, int], arrays: Views, count: int) -> None:
        for index, dtype in enumerate(self._operator.targets, len(self._operator.sources)):
            view = arrays[4 * index : 4 * index + 4]
            pages.claim(view[0], Layout(dtype, shape, view[1:]), count)

    def _choose_kernel(self, *choices: Any) -> tuple[Spec, Kernel]:
        spec = self._spec(*choices)
        return spec, _compile(build_scan, spec)

    def _spec(self, is_long: bool, widest: int, steps: tuple[int, ...] | None) -> Spec:
        """Of the `steps` between columns, only the commonest get a kernel of their own."""
        accesses = tuple(
            Access(step if step in (0, dtype.itemsize) else None, not dtype.isnative)
            for dtype, step in zip_longest(self._stored, steps or ())
        )
        sources = len(self._operator.sources)
        return Spec(
            self._operator,
            nested=is_long and self._always_nests,
            exclusive=self._exclusive,
            segmented=self._segmented,
            widest=widest,
            sources=accesses[:sources],
            targets=accesses[sources:],
        )


scanner = functools.lru_cache(256)(Scanner)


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
    starts: Views = ()
    if initial is not None and problem.initial is not None:
        starts = _views(initial, problem.initial)
    elif initial is not None:
        values = [array("B", value) for value in initial]
        starts = _views([value.buffer_info()[0] for value in values], [(0, 0, 0)] * len(values))
    arrays = _views(sources + targets, problem.sources + problem.targets)
    kernels = scanner(problem.operator, problem.exclusive, problem.segmented)
    kernels.run(problem.shape, arrays, starts, problem.seeded, heads)


def _views(addresses: Sequence[int], strides: Sequence[Strides]) -> Views:
    views: Views = ()
    for address, steps in zip(addresses, strides, strict=True):
        views += (address, *steps)
    return views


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
    operator = spec.operator
    is_cheap = operator.name == "add" or (_is_integer(operator) and operator.name != "custom")
    gain = size if _is_integer(operator) else size // 2  # other sums do more work when they share
    if is_cheap and not spec.segmented and _suits_one_thread(gain, count):
        return False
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


def _is_time_sum(operator: Operator) -> bool:
    return operator.name == "add" and operator.dtypes[0].kind == "m"


def _is_integer(operator: Operator) -> bool:
    return all(dtypes.kind(dtype) in "biu" for dtype in operator.dtypes)
