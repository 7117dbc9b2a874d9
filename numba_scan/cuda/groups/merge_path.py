"""Shares out a segmented reduction evenly, whatever the lengths of its segments.

Put a *marker* after each segment's last element. Elements and markers together form the *merge
path*, and a tile is a fixed number of steps along it. So a tile may be a piece of one segment, or
thousands of empty ones, and is about the same work. This is from Merrill and Garland, "Merge-based
Parallel Sparse Matrix-Vector Multiplication", 2016.
"""

from typing import Any, NamedTuple

from numba import cuda, int32, int64

from numba_scan.core.dtypes import DType
from numba_scan.cuda.arguments import Report, send
from numba_scan.cuda.dialect import stream_waiter
from numba_scan.cuda.indexing import divide, thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import ballot, lowest_bit
from numba_scan.cuda.ptx.memory import load, store
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.tuning import hardware
from numba_scan.operators.casts import stored_types
from numba_scan.operators.dialect import Compiled

THREADS = 256
PROBES = 8  # in a round of the search, each by a lane of its own


class Segments(NamedTuple):
    """Rows that lie end to end, all cut at the same offsets. Segments are numbered throughout."""

    rows: int = 0
    length: int = 0  # of a row
    room: int = 0  # for the results of a row
    offsets: int = 0  # their address, or 0 if each row is one segment
    stride: int = 0
    used: int = 0  # the address of the number of a row's segments that are in use, or 0 for all
    splits: int = 0  # the address of the number of markers before each tile but the first


class Span(NamedTuple):
    """A tile's share of the merge path."""

    first: int  # element
    size: int
    segment: int  # the one that the tile starts in
    markers: int
    per_row: int


class PathSpec(NamedTuple):
    offset: DType
    architecture: int


class PathCode(NamedTuple):
    per_row: Compiled  # (segments) -> how many a row has
    bounds: Compiled  # (segments, a segment's number in its row) -> its start and end in the row
    span_of: Compiled  # (segments, tile, the steps in a tile) -> Span
    check: Compiled  # (segments, span, a segment's number, start and end, report). Sends it if bad.


def path_code(offset: DType) -> PathCode:
    (Offset,) = stored_types((offset,))

    @device
    def per_row(segments: Segments) -> int64:
        if segments.used:
            return min(int64(load(segments.used, Offset)), segments.room)
        return segments.room

    @device
    def bounds(segments: Segments, number: int64) -> Any:
        if not segments.offsets:
            return int64(0), segments.length
        address = segments.offsets + number * segments.stride
        return int64(load(address, Offset)), int64(load(address + segments.stride, Offset))

    @device
    def split(segments: Segments, count: int64, tile: int64, steps: int64) -> Any:
        """The numbers of elements and of markers before a tile."""
        step = tile * steps
        if step >= segments.rows * (segments.length + count):
            return segments.rows * segments.length, segments.rows * count
        if segments.offsets and tile > 0:
            markers = load(segments.splits + 8 * (tile - 1), int64)
        else:
            markers = divide(step, segments.length + 1)[0]
        return step - markers, markers

    @device
    def span_of(segments: Segments, tile: int64, steps: int64) -> Span:
        """Bad offsets can make the splits go backwards, but never lead outside the array."""
        count = per_row(segments)
        first, segment = split(segments, count, tile, steps)
        end, next_segment = split(segments, count, tile + 1, steps)
        size = int32(min(max(end - first, 0), steps))
        return Span(first, size, segment, next_segment - segment, count)

    @device
    def check(
        segments: Segments, span: Span, number: int64, start: int64, end: int64, report: Report
    ) -> None:
        is_bad = start > end or (number == 0 and start != 0)
        is_bad |= number == span.per_row - 1 and end != segments.length
        if is_bad and report.address:
            send(report)

    return PathCode(per_row, bounds, span_of, check)


def build_partition(spec: PathSpec) -> Kernel:
    per_row, bounds, _, _ = path_code(spec.offset)
    wait_for_stream = stream_waiter(spec.architecture)

    @cuda.jit
    def partition(segments: Segments, tiles: int64, steps: int64) -> None:
        """A group of lanes for each tile but the first searches for the markers before it."""
        thread = int64(cuda.blockIdx.x) * THREADS + thread_index()
        tile, member = min(thread // PROBES + 1, tiles - 1), thread % PROBES
        wait_for_stream()
        count = per_row(segments)
        row, step = divide(tile * steps, segments.length + count)
        low, high = max(step - segments.length, 0), min(step, count)
        while ballot(low < high):
            spacing = (high - low + PROBES - 1) // PROBES
            probe = min(low + (member + 1) * spacing, high) - 1
            is_later = low < high and bounds(segments, probe)[1] + probe >= step
            earlier = min(lowest_bit(ballot(is_later) >> (thread & 32 - PROBES)), PROBES)
            if low < high:
                high = min(low + (earlier + 1) * spacing - 1, high) if earlier < PROBES else high
                low = min(low + earlier * spacing, high)
        if member == 0 and thread // PROBES + 1 < tiles:
            store(segments.splits + 8 * (tile - 1), row * count + low)

    starts_early = hardware(spec.architecture).starts_early
    return Kernel(partition, (Segments(), 0, 0), THREADS, starts_early=starts_early)
