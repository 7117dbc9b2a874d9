"""The scan across the lanes of a warp, for any operator."""

from typing import Any

from numba import int32, int64, uint32

from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.ptx.words import shuffle
from numba_scan.operators.dialect import Compiled


def lane_scanner(extend: Compiled, vector: int) -> Compiled:
    """Make `scan_lanes`, for lanes that each hold a scanned `vector` of states from `first` on.

    `extend(states, first, reach, left, joins)` combines `left` into the vector if `joins`, as far
    as item `reach`. `heads_below` has a bit for each lower lane in which a segment starts.
    """
    LAST = vector - 1

    @device
    def scan_lanes(states: Any, first: int64, reach: int32, heads_below: uint32) -> None:
        """Sklansky's scan: in groups of 2, 4, ..., 32 lanes, the left half joins the right half."""
        lane = int32(thread_index() & 31)
        for level in unrolled(5):
            half_start = int32(lane >> level << level)
            left = shuffle(states[first + LAST], half_start - 1)
            joins = (lane >> level) & 1 != 0 and uint32(heads_below >> half_start) == 0
            extend(states, first, reach, left, joins)

    return scan_lanes
