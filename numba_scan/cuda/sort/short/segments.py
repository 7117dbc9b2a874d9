"""What the kernels for short rows and segments are told: where those lie, and what to write."""

from typing import Any, NamedTuple

from numba import cuda, int32, int64

from numba_scan.cuda.arguments import Report, send
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import load, store
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.sort.onesweep import parts as at

THREADS, ITEMS = 256, 8
CHECKED_BY_A_BLOCK = THREADS * ITEMS  # segments


class Segments(NamedTuple):
    offsets: int = 0  # their address, or 0 for rows
    number: int = 0  # of rows or segments
    length: int = 0  # of a row, or with offsets of the whole array
    offset_size: int = 8  # they are signed integers


class Moves(NamedTuple):
    """What to write. A target of 0 is left out."""

    keys: int = 0
    key_target: int = 0
    values: int = 0
    value_target: int = 0
    indices: int = 0
    index_size: int = 0
    whole_indices: int = 0  # whether they count from the array's start, or else the segment's


@device
def bounds(segments: Segments, segment: int64) -> Any:
    """Where a row or a segment starts and ends."""
    if not segments.offsets:
        return segment * segments.length, (segment + 1) * segments.length
    address = segments.offsets + segment * segments.offset_size
    if segments.offset_size == 4:
        return int64(load(address, int32)), int64(load(address + 4, int32))
    return load(address, int64), load(address + 8, int64)


def build_check(_: None) -> Kernel:
    @cuda.jit
    def check_offsets(segments: Segments, control: int64, report: Report) -> None:
        """Note in the control block whether the offsets are bad.

        Segments that overlapped would make blocks race, and a pass write out of bounds. So the
        kernels that follow ignore bad offsets, and the report makes a later call raise.
        """
        first = int64(cuda.blockIdx.x) * (THREADS * ITEMS) + thread_index()
        is_bad, last = False, segments.number - 1
        for item in unrolled(ITEMS):
            segment = min(first + item * THREADS, last)
            start, end = bounds(segments, segment)
            is_bad |= (start < 0) | (end < start) | ((segment == 0) & (start != 0))
            is_bad |= (segment == last) & (end != segments.length)
        if cuda.syncthreads_or(int32(is_bad)) and thread_index() == 0:
            store(control + at.BAD_OFFSETS, int64(1))
            send(report)

    return Kernel(check_offsets, (Segments(), 0, Report()), THREADS)
