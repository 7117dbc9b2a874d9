"""Tile shapes for compactions and reductions. The look-back's own figures are the scan's."""

import functools
from typing import NamedTuple

from numba_scan.cuda.scan.tuning import ScanTuning
from numba_scan.cuda.tuning import hardware


class GroupsTuning(NamedTuple):
    threads: int = 256
    # The most predecessors that a look-back reads at once. Where a tile moves a second array too,
    # fewer tiles finish meanwhile, and half as many are enough.
    window: int = 128
    compaction_blocks: int = 6  # on a multiprocessor
    reduction_blocks: int = 5
    state_words: int = 32  # of shared memory, for each thread of a reduction. At most 32.
    prefetches: bool = True  # whether a block asks L2 for its whole tile at once. It needs sm_90.

    # Reductions down columns
    column_blocks: int = 4  # on a multiprocessor
    column_bytes: int = 256  # the width of a tile, unless the array has too few rows to fill it
    loaded_words: int = 16  # that a thread has in flight
    strips: tuple[int, int] = (64, 1024)  # the fewest and the most steps that a thread takes
    enough_threads: int = 1 << 17  # strips are shortened until they have work for so many
    patience: int = 8  # a tile takes so much longer than a scan's, and the spin limit with it


@functools.cache
def groups_tuning(architecture: int) -> GroupsTuning:
    if architecture == 90:
        return GroupsTuning()
    blocks = min(hardware(architecture).threads // GroupsTuning().threads, 4)  # not measured
    return GroupsTuning(
        compaction_blocks=blocks, reduction_blocks=blocks, column_blocks=blocks, prefetches=False
    )


@functools.lru_cache(256)
def for_lookback(scans: ScanTuning, tuned: GroupsTuning, blocks_per_sm: int) -> ScanTuning:
    window = min(scans.window, tuned.window)
    return scans._replace(
        threads=tuned.threads, blocks_per_sm=blocks_per_sm, window=window, prefetch_bytes=0
    )
