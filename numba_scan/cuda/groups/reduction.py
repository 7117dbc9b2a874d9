"""The tile of a reduction of rows, or of segments that offsets give.

`merge_path` says which elements and markers a tile has, and `strips` scans the elements. A
segment's total is the result at its last element. Only the tile's first segment can have begun
earlier, so only it needs the look-back.
"""

from typing import Any, NamedTuple

from numba import cuda, int64, uint32

from numba_scan.core.dtypes import DType
from numba_scan.cuda.arguments import Report
from numba_scan.cuda.dialect import dialect
from numba_scan.cuda.groups.merge_path import Segments, Span, path_code
from numba_scan.cuda.groups.strips import strip_code
from numba_scan.cuda.indexing import divide, thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import advance, shared_or, store_each
from numba_scan.cuda.scan.elements import Initial, initial_reader, no_initial
from numba_scan.cuda.scan.prefetch import prefetch_elements
from numba_scan.cuda.scan.tile import Aggregate, Items, Tile, TileCode
from numba_scan.cuda.scan.tuning import ScanTuning
from numba_scan.operators.algebra import Algebra, Operator, algebra


class ReductionSpec(NamedTuple):
    operator: Operator
    offset: DType
    strip: int
    prefetches: bool
    tuning: ScanTuning
    architecture: int

    def algebra(self) -> Algebra:
        return algebra(self.operator, dialect(self.architecture))

    def tile_code(self) -> TileCode:
        return _tile(self, self.algebra())


class ReductionArrays(NamedTuple):
    sources: tuple[int, ...]
    strides: tuple[int, ...]
    targets: tuple[int, ...]
    target_strides: tuple[int, ...]
    initial: Initial  # with an entry for each result, along the middle axis
    segments: Segments = Segments()
    report: Report = Report()  # its address is 0 if the offsets are our own


def _tile(spec: ReductionSpec, rules: Algebra) -> TileCode:
    combine, lower, read_initial = rules.combine, rules.lower, initial_reader(rules)
    THREADS, STRIP = spec.tuning.threads, spec.strip
    allocate, padding, load_strips, scan_strips, result_at = strip_code(rules, THREADS, STRIP)
    _, bounds, span_of, check = path_code(spec.offset)
    PREFETCHES, TILE = spec.prefetches, THREADS * STRIP
    IN_MEMORY = len(rules.Source) - bool(spec.operator.ties)  # positions come last, and are not

    @device
    def extent_of(segments: Segments, span: Span, segment: int64) -> Any:
        """A segment's start and end, counted from the tile's first element."""
        row, number = divide(segment, span.per_row)
        start, end = bounds(segments, number)
        shift = row * segments.length - span.first
        return start + shift, end + shift

    @device
    def prefetch(arrays: ReductionArrays, span: Span) -> None:
        strides, segments = arrays.strides, arrays.segments
        for array in range(IN_MEMORY):
            prefetch_elements(arrays.sources[array], strides[array], span.first, span.size)
        if segments.rows == 1:
            prefetch_elements(segments.offsets, segments.stride, span.segment, span.markers)

    @device
    def mark_heads(segments: Segments, span: Span, heads: Any) -> None:
        """Those of the segments after the first. Each starts after a marker of this tile."""
        last = min(span.segment + span.markers, segments.rows * span.per_row - 1)
        for segment in range(span.segment + 1 + thread_index(), last + 1, THREADS):
            start, end = extent_of(segments, span, segment)
            if 0 <= start < min(end, span.size):
                strip = uint32(uint32(start) // uint32(STRIP))
                shared_or(heads, strip, uint32(1 << (start - strip * STRIP)))

    @device
    def scan(arrays: ReductionArrays, tile: Tile, items: Items) -> Any:
        scanned, segments, thread = allocate(), arrays.segments, thread_index()
        span = span_of(segments, tile.idx, TILE)
        if PREFETCHES and thread == THREADS - 1:
            prefetch(arrays, span)
        scanned.heads[thread] = padding(span.size)
        cuda.syncthreads()
        if span.size:
            strides = arrays.strides
            load_strips(scanned, advance(arrays.sources, strides, span.first), strides, span.size)
        start = int64(0)
        if span.segment < segments.rows * span.per_row:
            start = extent_of(segments, span, span.segment)[0]

        aggregate = scanned.carries[0]  # if there are no elements, no other tile will use it
        if span.size:
            mark_heads(segments, span, scanned.heads)
            if thread == 0 and 0 < start < span.size:  # what comes before it is in no segment
                shared_or(scanned.heads, start // STRIP, uint32(1 << start % STRIP))
            cuda.syncthreads()
            scan_strips(scanned)
            aggregate = result_at(scanned, uint32(span.size - 1))
        needs_prefix = start < 0 and tile.idx > 0
        is_inclusive = span.markers != 0 or not needs_prefix
        return Aggregate(aggregate, is_inclusive, needs_prefix), (scanned, span)

    @device
    def finish(
        arrays: ReductionArrays, tile: Tile, items: Items, partial: Any, prefixes: Any
    ) -> None:
        (scanned, span), segments = partial, arrays.segments
        for segment in range(span.segment + thread_index(), span.segment + span.markers, THREADS):
            row, number = divide(segment, span.per_row)
            start, end = bounds(segments, number)
            check(segments, span, number, start, end, arrays.report)
            result, shift = row * segments.room + number, row * segments.length - span.first
            if start >= end:
                total = read_initial(arrays.initial, 0, result, 0)
            else:
                if 0 < end + shift <= span.size:
                    total = result_at(scanned, uint32(end + shift - 1))
                    if start + shift < 0:
                        total = combine(prefixes[0], total)
                else:  # its marker is all that this tile has of it
                    total = prefixes[0]
                if arrays.initial.start.seeded:
                    total = combine(read_initial(arrays.initial, 0, result, 0), total)
            store_each(advance(arrays.targets, arrays.target_strides, result), lower(total))

    sources, targets = (0,) * len(rules.Source), (0,) * len(rules.Target)
    example = ReductionArrays(sources, sources, targets, targets, no_initial(spec.operator))
    return TileCode(scan, finish, example)
