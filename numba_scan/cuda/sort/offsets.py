"""Checks offsets that are on the GPU, before any kernel relies on them."""

from numba import cuda, int32, int64

from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx.memory import store
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.sort import parts as at
from numba_scan.cuda.sort.segments import Segments, bounds

THREADS, ITEMS = 256, 8


def build(_: None) -> Kernel:
    @cuda.jit
    def check_offsets(segments: Segments, control: int64, report: int64, code: int64) -> None:
        """Note in the control block whether the offsets are bad.

        Segments that overlapped would make blocks race, and a pass write out of bounds. So the
        kernels that follow ignore bad offsets, and `code` at `report` makes a later call raise.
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
            store(report, code)

    return Kernel(check_offsets, (Segments(), 0, 0, 0), THREADS)
