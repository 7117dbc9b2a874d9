"""The one hook through which tests make trouble for Onesweep, to exercise its fallback."""

from typing import Any, NamedTuple

from numba import cuda, int64, uint64

from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import atomic_reference
from numba_scan.cuda.sort.onesweep.passes import TileWork
from numba_scan.cuda.tuning import FaultInjection


class Faults(NamedTuple):
    """Device functions that compile to nothing unless a fault is asked for."""

    tile_for: Any  # (ticket, tiles) -> the tile that a block takes
    before_publishing: Any  # (TileWork, the address of the tile states)
    on_fallback: Any  # ()


def fault_hook(injection: FaultInjection, is_published: Any) -> Faults:
    """`is_published(work, states)` says whether anyone has published the tile's counts yet."""
    STALL_EVERY, STALL_POLLS = injection.stall_every, injection.stall_polls
    REVERSE, COUNTER = injection.reverse, injection.counter

    @device
    def tile_for(ticket: int64, tiles: int64) -> int64:
        return tiles - 1 - ticket if REVERSE else ticket

    @device
    def stall(work: TileWork, states: int64) -> None:
        if work.has_successor and work.tile % STALL_EVERY == 0:
            if thread_index() == 0:
                polls = 0
                while not is_published(work, states) and polls < STALL_POLLS:
                    polls += 1
            cuda.syncthreads()

    @device
    def count_fallback() -> None:
        if thread_index() == 0:
            cuda.atomic.add(atomic_reference(COUNTER, uint64), 0, 1)

    return Faults(
        tile_for,
        stall if STALL_EVERY else device(lambda work, states: None),
        count_fallback if COUNTER else device(lambda: None),
    )
