"""What the kernels for short rows and segments are told: where those lie, and what to write."""

from typing import Any, NamedTuple

from numba import int32, int64

from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import load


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
