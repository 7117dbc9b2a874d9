"""Tile shapes for compactions and reductions. The look-back's own figures are the scan's."""

import functools
from typing import NamedTuple

from numba_scan.cuda.tuning import hardware


class GroupsTuning(NamedTuple):
    threads: int = 256
    flag_words: int = 2  # of 32 flags, for each thread of a compaction
    compaction_blocks: int = 6  # on a multiprocessor
    state_words: int = 32  # of shared memory, for each thread of a reduction. At most 32.
    reduction_blocks: int = 5
    prefetch_tiles: int = 256  # how far ahead a reduction fetches into L2. It needs sm_90.


@functools.cache
def groups_tuning(architecture: int) -> GroupsTuning:
    if architecture == 90:
        return GroupsTuning()
    blocks = min(hardware(architecture).threads // GroupsTuning().threads, 4)  # not measured
    return GroupsTuning(compaction_blocks=blocks, reduction_blocks=blocks, prefetch_tiles=0)
