"""The tile of a segmented reduction: a scan in shared memory, of which only totals are stored.

`merge_path` says which elements and markers a tile has. Each thread scans a *strip* of neighbouring
elements, and the block then scans the strips' totals. A segment's total is the result at its last
element. Only the tile's first segment can have begun earlier, so only it needs the look-back.

A *head* is the first element of a segment. Nothing from the left reaches it or what follows it.
"""

from typing import Any, NamedTuple

from numba import cuda, int32, int64, uint32

from numba_scan.core.dtypes import DType
from numba_scan.cuda.dialect import dialect
from numba_scan.cuda.groups.merge_path import Segments, path_code
from numba_scan.cuda.indexing import divide, thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import ballot, prefetch_range
from numba_scan.cuda.ptx.memory import (
    advance,
    load,
    load_each,
    registers,
    shared,
    shared_or,
    store,
    store_each,
)
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.ptx.words import register_count, reinterpret, shuffle
from numba_scan.cuda.scan.head_flags import Report
from numba_scan.cuda.scan.spec import KernelParts
from numba_scan.cuda.scan.tile import Aggregate, Items, Tile, TileCode
from numba_scan.cuda.scan.tile_state import TileStates
from numba_scan.cuda.scan.tuning import ScanTuning
from numba_scan.operators.algebra import Algebra, Operator, algebra
from numba_scan.operators.dialect import Compiled

_LOADED_WORDS = 16  # that a thread has in flight


class ReductionSpec(NamedTuple):
    operator: Operator
    offset: DType
    scalar_initial: bool  # whether its bits are arguments, in place of addresses
    strip: int  # an odd number, so that threads which walk their strips use different banks
    prefetch_tiles: int
    tuning: ScanTuning
    architecture: int

    def parts(self) -> KernelParts:
        rules = algebra(self.operator, dialect(self.architecture))
        sources, results = (0,) * len(self.operator.sources), (0,) * len(self.operator.targets)
        setup = Setup(sources, results, results, Segments(), Report(0, 0))
        parameters = sources, results, results * (1 + self.scalar_initial), 0, (0, 0), setup
        code = _tile(self, rules)
        return KernelParts(rules, code, self.tuning, self.architecture, parameters, _unpack)


class Setup(NamedTuple):
    """The kernel's arguments beside the addresses of the arrays."""

    source_strides: tuple[int, ...]
    target_strides: tuple[int, ...]
    initial_strides: tuple[int, ...]
    segments: Segments
    report: Report  # its address is 0 if the offsets are our own
    seeded: int = 0
    # What the scan's kernels read.
    tiles: int = 0
    window: int = 0
    in_place: int = 0
    prefetch: int = 0


class Arrays(NamedTuple):
    sources: tuple[int, ...]
    targets: tuple[int, ...]
    initial: tuple[int, ...]
    setup: Setup


class Span(NamedTuple):
    """A tile's part of the merge path."""

    first: int  # element
    size: int
    segment: int  # the one that the tile starts in
    markers: int
    per_row: int


class Scanned(NamedTuple):
    """A tile in shared memory. The last three have an entry for each thread."""

    states: Any  # each strip, scanned by itself
    heads: Any  # a bit for each head in the strip
    carries: Any  # the result at the strip's last element


@device
def _unpack(
    sources: Any, targets: Any, initial: Any, heads: int64, memory: Any, setup: Setup
) -> tuple[Arrays, TileStates]:
    return Arrays(sources, targets, initial, setup), TileStates(
        memory[0], memory[1], setup.tiles, 1
    )


def _span_finder(spec: ReductionSpec) -> Compiled:
    per_row, TILE = path_code(spec.offset).per_row, spec.tuning.threads * spec.strip

    @device
    def split(segments: Segments, count: int64, tile: int64) -> Any:
        """The numbers of elements and of markers before a tile."""
        step = tile * TILE
        if step >= segments.rows * (segments.length + count):
            return segments.rows * segments.length, segments.rows * count
        if segments.offsets and tile > 0:
            markers = load(segments.splits + 8 * (tile - 1), int64)
        else:
            markers = divide(step, segments.length + 1)[0]
        return step - markers, markers

    @device
    def span_of(segments: Segments, tile: int64) -> Span:
        """Bad offsets can make the splits go backwards, but never lead outside the array."""
        count = per_row(segments)
        first, segment = split(segments, count, tile)
        end, next_segment = split(segments, count, tile + 1)
        size = int32(min(max(end - first, 0), TILE))
        return Span(first, size, segment, next_segment - segment, count)

    return span_of


def _prefetcher(spec: ReductionSpec) -> Compiled:
    """Make the function that fetches a later tile into L2, so that DRAM never waits for blocks."""
    AHEAD, span_of = spec.prefetch_tiles, _span_finder(spec)
    if not AHEAD:
        return device(lambda arrays, tile: None)

    @device
    def fetch(address: int64, stride: int64, first: int64, count: int64) -> None:
        low, high = (
            (address + first * stride + 15) & -16,
            (address + (first + count) * stride) & -16,
        )
        if 0 < stride <= 16 and high > low:
            prefetch_range(low, high - low)

    @device
    def prefetch(arrays: Arrays, tile: Tile) -> None:
        setup, segments = arrays.setup, arrays.setup.segments
        if thread_index() == 0 and tile.idx + AHEAD < setup.tiles:
            span = span_of(segments, tile.idx + AHEAD)
            for array in range(len(arrays.sources)):
                fetch(arrays.sources[array], setup.source_strides[array], span.first, span.size)
            if segments.rows == 1:
                fetch(segments.offsets, segments.stride, span.segment, span.markers)

    return prefetch


def _strip_scanner(spec: ReductionSpec, rules: Algebra) -> Compiled:
    """Make the function that fills in `Scanned`, from the elements' own states and the heads."""
    State, combine = rules.State, rules.combine
    STRIP, WARPS = spec.strip, spec.tuning.threads // 32

    @device
    def scan_strips(tile: Scanned) -> None:
        lasts, has_head = shared(State, WARPS), shared(uint32, WARPS)
        thread = thread_index()
        lane, warp, first = int32(thread & 31), int32(thread >> 5), int32(thread * STRIP)
        heads, running = tile.heads[thread], tile.states[first]
        for item in unrolled(STRIP - 1):
            state = tile.states[first + item + 1]
            running = state if heads & uint32(2 << item) else combine(running, state)
            tile.states[first + item + 1] = running

        lanes = ballot(heads)
        up_to_here = uint32(
            lanes << (31 - lane)
        )  # from the top bit down: this lane, the one before
        for level in unrolled(5):
            left = shuffle(running, lane - (1 << level))
            if lane >> level and not up_to_here >> (32 - (1 << level)):
                running = combine(left, running)
        if lane == 31:
            lasts[warp], has_head[warp] = running, lanes
        cuda.syncthreads()

        if warp > 0 and not up_to_here:
            earlier = lasts[0]
            for other in range(1, WARPS - 1):
                if other < warp:
                    earlier = lasts[other] if has_head[other] else combine(earlier, lasts[other])
            running = combine(earlier, running)
        tile.carries[thread] = running
        cuda.syncthreads()

    return scan_strips


def _tile(spec: ReductionSpec, rules: Algebra) -> TileCode:
    Source, Initial, State = rules.Source, rules.Initial, rules.State
    lift, seed, combine, lower = rules.lift, rules.seed, rules.combine, rules.lower
    bounds, span_of = path_code(spec.offset).bounds, _span_finder(spec)
    prefetch_later_tile, scan_strips = _prefetcher(spec), _strip_scanner(spec, rules)
    THREADS, STRIP, SCALAR_INITIAL = spec.tuning.threads, spec.strip, spec.scalar_initial
    TILE, BATCH = THREADS * STRIP, max(_LOADED_WORDS // register_count(Source), 1)
    BATCHES = -(-STRIP // BATCH)

    @device
    def locate(arrays: Arrays, number: int64) -> Tile:
        return Tile(0, number, 1)

    @device
    def place(segments: Segments, span: Span, segment: int64) -> Any:
        """A segment's start and end, counted from the tile's first element."""
        row, number = divide(segment, span.per_row)
        start, end = bounds(segments, number)
        shift = row * segments.length - span.first
        return start + shift, end + shift

    @device
    def load_states(arrays: Arrays, span: Span, states: Any) -> None:
        """Past the end of the tile, its last element is read again."""
        strides, elements = arrays.setup.source_strides, registers(Source, BATCH)
        sources, last = advance(arrays.sources, strides, span.first), uint32(span.size - 1)
        for batch in unrolled(BATCHES):
            for turn in unrolled(BATCH):
                if batch * BATCH + turn < STRIP:
                    position = uint32((batch * BATCH + turn) * THREADS + thread_index())
                    elements[turn] = load_each(
                        advance(sources, strides, min(position, last)), Source
                    )
            for turn in unrolled(BATCH):
                if batch * BATCH + turn < STRIP:
                    states[(batch * BATCH + turn) * THREADS + thread_index()] = lift(elements[turn])

    @device
    def mark_heads(segments: Segments, span: Span, heads: Any) -> None:
        """Those of the segments after the first. Each starts after a marker of this tile."""
        last = min(span.segment + span.markers, segments.rows * span.per_row - 1)
        for segment in range(span.segment + 1 + thread_index(), last + 1, THREADS):
            start, end = place(segments, span, segment)
            if 0 <= start < min(end, span.size):
                strip = uint32(uint32(start) // uint32(STRIP))
                shared_or(heads, strip, uint32(1 << (start - strip * STRIP)))

    @device
    def result_at(tile: Scanned, position: uint32) -> Any:
        strip = uint32(position // uint32(STRIP))
        is_continued = strip > 0 and not uint32(
            tile.heads[strip] << (31 - position + strip * STRIP)
        )
        state = tile.states[position]
        return combine(tile.carries[strip - 1], state) if is_continued else state

    @device
    def scan(arrays: Arrays, tile: Tile, items: Items) -> Any:
        scanned = Scanned(shared(State, TILE), shared(uint32, THREADS), shared(State, THREADS))
        segments, thread = arrays.setup.segments, thread_index()
        span = span_of(segments, tile.idx)
        prefetch_later_tile(arrays, tile)
        # What is past the end counts as heads, so that a user's operator is never applied to it.
        own = min(max(span.size - thread * STRIP, 0), STRIP)
        scanned.heads[thread] = uint32(-1 << own) & uint32((1 << STRIP) - 1)
        start = int64(0)
        if span.segment < segments.rows * span.per_row:
            start = place(segments, span, span.segment)[0]
        cuda.syncthreads()

        aggregate = scanned.carries[0]  # if there are no elements, no other tile will use it
        if span.size:
            load_states(arrays, span, scanned.states)
            mark_heads(segments, span, scanned.heads)
            if thread == 0 and 0 < start < span.size:  # what comes before it is in no segment
                shared_or(scanned.heads, start // STRIP, uint32(1 << start % STRIP))
            cuda.syncthreads()
            scan_strips(scanned)
            aggregate = result_at(scanned, uint32(span.size - 1))
        needs_prefix = start < 0 and tile.idx > 0
        return Aggregate(aggregate, span.markers != 0 or not needs_prefix, needs_prefix), (
            scanned,
            span,
        )

    @device
    def initial_at(arrays: Arrays, result: int64) -> Any:
        return seed(
            load_each(advance(arrays.initial, arrays.setup.initial_strides, result), Initial)
        )

    if SCALAR_INITIAL:
        initial_at = device(lambda arrays, result: seed(reinterpret(arrays.initial, Initial)))

    @device
    def finish(arrays: Arrays, tile: Tile, items: Items, partial: Any, prefixes: Any) -> None:
        (scanned, span), setup, segments = partial, arrays.setup, arrays.setup.segments
        for segment in range(span.segment + thread_index(), span.segment + span.markers, THREADS):
            row, number = divide(segment, span.per_row)
            start, end = bounds(segments, number)
            is_bad = start > end or (number == 0 and start != 0)
            is_bad |= number == span.per_row - 1 and end != segments.length
            if is_bad and setup.report.address:
                store(setup.report.address, setup.report.code)

            result, shift = row * segments.room + number, row * segments.length - span.first
            if start >= end:
                total = initial_at(arrays, result)
            else:
                if 0 < end + shift <= span.size:
                    total = result_at(scanned, uint32(end + shift - 1))
                    if start + shift < 0:
                        total = combine(prefixes[0], total)
                else:  # its marker is all that this tile has of it
                    total = prefixes[0]
                if setup.seeded:
                    total = combine(initial_at(arrays, result), total)
            store_each(advance(arrays.targets, setup.target_strides, result), lower(total))

    return TileCode(locate, scan, finish, items=1, columns=1, reads=1)
