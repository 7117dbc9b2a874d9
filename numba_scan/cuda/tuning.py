"""Tile shapes and other figures that change speed, as data.

`scan_tuning` and its like are the only way in, so tests can swap in small tiles.
"""

import math
from typing import NamedTuple

SECTOR_BYTES = 32  # the unit in which L2 is read and written


class Hardware(NamedTuple):
    """What a multiprocessor of one architecture has."""

    threads: int
    shared_bytes: int  # the most that one block may use
    starts_early: bool = False  # whether it has programmatic dependent launch


_HARDWARE = {
    75: Hardware(1024, 64 << 10),
    80: Hardware(2048, 163 << 10),
    86: Hardware(1536, 99 << 10),
    90: Hardware(2048, 227 << 10, starts_early=True),
    100: Hardware(2048, 227 << 10, starts_early=True),
    120: Hardware(1536, 99 << 10, starts_early=True),
}
ARCHITECTURES = tuple(_HARDWARE)


def hardware(architecture: int) -> Hardware:
    """An architecture that is not listed gets the limits that all since sm_80 meet."""
    return _HARDWARE.get(architecture, _HARDWARE[86])


class FaultInjection(NamedTuple):
    """Trouble that a look-back kernel is compiled to make for itself, to exercise the fallback."""

    stall_every: int = 0  # one tile in this many goes on only once another block has helped it
    reverse: bool = False  # the first block takes the last tile
    counter: int = 0  # the address of a uint64 that counts the fallbacks taken
    stall_polls: int = 1 << 14  # when a stall ends anyway, since no block need ever come to help


class ScanTuning(NamedTuple):
    threads: int = 256
    blocks_per_sm: int = 2
    state_words: int = 64  # 32-bit registers that each thread fills with its part of the tile
    halved_from: float = math.inf  # a sum of so many int64 has half the tile, and one more block
    window: int = 128  # the tiles that a look-back covers in one round trip; at most `threads`
    column_window: int = 64  # the same, where a tile has columns
    column_reads: int = 4  # the most slots that a thread reads for that
    patience: int = 32  # polls before a block does a late tile's work itself
    short_patience: int = 4  # the same, once any block of the launch has run out of patience
    column_bytes: int = 128  # the width of a tile whose columns run on into the next tile
    long_vector_bytes: int = 32  # of results, where a lane takes more than 16 bytes a round
    prefetch_bytes: int = 26 << 20  # how far a block prefetches beyond its tile, in traffic
    pin_from: int = 96 << 20  # traffic from which rows pin that; shorter scans start sooner without
    pinned_bytes: tuple[int, int] = (16 << 20, 22 << 20)  # how far they go: plain sums, and others
    column_prefetch_bytes: int = 16 << 20  # less, since L2 keeps what a column tile stores
    checkpoint_batch: int = 992  # aggregates that the two-pass method folds between barriers
    state_share: float = 0.009  # of the result, which the look-back's state may take
    free_state_bytes: int = 1 << 20  # what it may take in any case
    injection: FaultInjection = FaultInjection()


def scan_tuning(architecture: int) -> ScanTuning:
    if architecture == 90:
        return ScanTuning(halved_from=1 << 26)
    # The others have not been measured. Their compilers spill a full tile, and prefetching would
    # overrun a small L2.
    if architecture == 100:
        return ScanTuning(state_words=40)
    return ScanTuning(state_words=40 if architecture > 100 else 48, prefetch_bytes=0)
