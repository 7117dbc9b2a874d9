"""Tile shapes and other figures that change a scan's speed, as data.

`scan_tuning` is the only way in, so tests can swap in small tiles.
"""

import functools
from typing import NamedTuple

from numba_scan.cuda.tuning import FaultInjection

# The share of `state_words` that a row tile fills if its elements have few bytes or take much work.
# A larger tile is then worth tight registers.
ROOMY_ROW_SHARE = 1.25
# The same for a recurrence's column tile, by the registers of its state. A wide state would spill,
# and a spill waits for its load.
RECURRENCE_COLUMN_SHARES = {2: 1, 3: 0.9375, 4: 0.875, 5: 0.8125, 6: 0.75, 7: 0.6875, 8: 0.625}


class ScanTuning(NamedTuple):
    threads: int = 256
    blocks_per_sm: int = 2
    state_words: int = 64  # the 32-bit registers that a thread fills with its part of the tile
    long_vector_bytes: int = 32  # of results, where a lane takes more than 16 bytes in a round
    column_bytes: int = 128  # the width of a column tile, if its columns continue in the next tile

    # Rows that start in mid-sector get tiles twice as wide, then four times, if so many would fit.
    widen_from: tuple[int, int] = (4, 48)
    # Column tiles of 16-bit elements, which are resident in shared memory.
    resident_items: int = 104  # the elements of a thread, in all arrays; 0 for no such tiles
    large_resident_items: int = 156  # the same for over two arrays, or ones only a tile wide
    resident_columns: int = 128  # at most `threads`
    resident_chunk: int = 13  # the rows that a thread loads together
    resident_blocks_per_sm: int = 3  # and one fewer of the large ones

    # Lines that have one owner each. A warp owns a row if there are `fewest_walked_rows`.
    fewest_walked_rows: int = 1024
    walked_items: int = 16  # the most that a lane holds of a tile
    walked_vector: int = 16  # the results in place of `long_vector_bytes`
    walking_warps: int = 24  # on a multiprocessor
    # A thread owns a line if there are so many: with matrices, with a light operator whose
    # state is wide, and with any other.
    fewest_serial_lines: tuple[int, int, int] = (3 << 10, 6 << 10, 12 << 10)
    shortest_serial_line: int = 64
    movers: int = 128  # the threads that load and store for a block's owners, and the most of those
    serial_threads_per_sm: int = 512  # limits a light operator's registers, if it moves vectors
    enough_serial_blocks: int = 192
    serial_bytes: int = 48 << 10  # the most that a tile's elements and results take
    longest_column_chunk: int = 128
    longest_row_chunk: int = 64  # at most `movers`
    batch_words: int = 32  # the registers that an owner fills with elements at a time
    piece: int = 512  # the positions in which the segments of one owner start
    # One segment may hold nearly all the elements, and leave all but its own owners idle. So no
    # more pieces than this count towards `fewest_serial_lines`, which limits how slow that can be.
    counted_pieces: int = 6
    window: int = 128  # the predecessors that a look-back reads at once; at most `threads`
    column_window: int = 64  # the same for column tiles
    resident_window: int = 128  # and for resident ones
    column_reads: int = 4  # the most descriptors that one thread reads for that
    spin_limit: int = 32  # the polls after which a block falls back
    short_spin_limit: int = 4  # the same, once any block of the launch has fallen back
    checkpoint_batch: int = 992  # the aggregates that the two-pass method folds between barriers

    # How far ahead of its own tile a block prefetches, counted in bytes read and written.
    prefetch_bytes: int = 26 << 20
    column_prefetch_bytes: int = 16 << 20  # less, since L2 keeps what a column tile stores
    pin_from: int = 96 << 20  # a scan of rows that moves this much pins what it prefetches
    pinned_bytes: tuple[int, int] = (16 << 20, 22 << 20)  # how far then: plain sums, and others

    injection: FaultInjection = FaultInjection()


@functools.cache
def scan_tuning(architecture: int) -> ScanTuning:
    if architecture == 90:
        return ScanTuning()
    # The others have not been measured. Their compilers spill a full tile, and prefetching would
    # overrun a small L2.
    if architecture == 100:
        return ScanTuning(state_words=40)
    return ScanTuning(
        state_words=40 if architecture > 100 else 48, prefetch_bytes=0, resident_items=0
    )
