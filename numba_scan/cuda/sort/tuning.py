"""The sorts' tile shapes and thresholds, as data. None of them changes a result.

`sort_tuning` is the only way in, so tests can swap in small tiles.
"""

import functools
from typing import NamedTuple

from numba_scan.cuda.tuning import FaultInjection, hardware

_RESERVED_BYTES = 1024  # of shared memory, that the driver takes for each further block


class TileShape(NamedTuple):
    threads: int  # at least 256
    items: int  # keys for each thread
    blocks_per_sm: int
    value_group: int = 8  # a thread loads its values in groups of so many, one group ahead
    prefetch_tiles: int = 0  # how far ahead a block fetches into L2, which needs sm_90
    whole_sectors: bool = False  # see `_writer` in onesweep/tile.py

    @property
    def tile_size(self) -> int:
        return self.threads * self.items


class SortTuning(NamedTuple):
    """Where shared memory or the registers cannot hold a shape's `items`, `fit_tile` cuts them."""

    shared_bytes: int  # that the blocks on one multiprocessor may use together
    starts_early: bool  # whether a small pass can be set up while the one before is ending

    # Each entry has the most bytes of a key and of a value that its shape is for, and a pass takes
    # the first that will do. Large tiles pay, because more of their keys are written together.
    shapes: tuple[tuple[int, int, TileShape], ...] = (
        (4, 0, TileShape(384, 52, 2, prefetch_tiles=56)),
        (8, 0, TileShape(384, 28, 2, prefetch_tiles=32, whole_sectors=True)),
        (16, 16, TileShape(768, 32, 1, value_group=24, prefetch_tiles=16, whole_sectors=True)),
    )
    window: int = 2  # predecessors that a look-back reads at once
    spin_limit: int = 32  # fruitless polls before a block counts a stalled predecessor itself
    injection: FaultInjection = FaultInjection()
    wide_from: int = 2**30 - 2**16  # the length at which counts no longer fit beside a flag

    # Sorts that cannot fill the GPU take smaller tiles, and look further back at once.
    small_keys_per_sm: int = 12000
    small_shape: TileShape = TileShape(512, 12, 2, value_group=4)
    small_window: int = 8

    # Histograms of parts with so many keys take the second of each pair, to keep up with memory.
    long_part: int = 1 << 22
    histogram_threads: tuple[int, int] = (512, 1024)
    histogram_copies: tuple[int, int] = (2, 32)

    # Rows and segments are sorted by one thread, one warp or one block, if they fit.
    longest_in_warp: int = 512  # a power of two
    longest_in_block: int = 16384  # or as many as shared memory holds
    tiny_blocks: int = 12  # on each multiprocessor, for segments that fit one thread
    warp_blocks: int = 20  # the same, for those that fit one warp
    listed_threads: int = 4096  # for each multiprocessor, in a launch that shares out a list
    # Longer rows are merged if that takes at most so many rounds for each digit that they have.
    merges_per_digit: float = 0.25
    small_merges_per_digit: float = 0.5  # the same, in sorts that cannot fill the GPU

    counting_from: tuple[int, int] = (1 << 21, 1 << 25)  # 8- and 16-bit integers are then counted

    # One row of so many 32- and 64-bit keys may finish within blocks: see hybrid/.
    hybrid_from: tuple[int, int] = (1 << 27, 1 << 22)
    bucket_interval: int = 1920  # smaller buckets are sorted together, about so many keys at a time
    # The most keys in the mean bucket, as a share of what a block holds, for the same two sizes.
    fullest_buckets: tuple[float, float] = (0.45, 0.53)
    # The sample weighs the passes that it would save against the block sort's time, which depends
    # on how well the keys that share a block are spread. It holds buckets against these sizes:
    tied_share: float = 1 / 8  # of a 256th of the fullest bucket: more tied keys crowd the bins
    large_bucket: float = 1.0  # of an interval: what the buckets that share a block span together
    lone_bucket: float = 1 / 3  # of a large one: it is worth a block of its own
    dense_bucket: float = 1 / 64  # of a large one: smaller ones leave too many gaps between them

    def shared_budget(self, blocks: int) -> int:
        """The bytes of shared memory for each block, if `blocks` are to share a multiprocessor."""
        return (self.shared_bytes - (blocks - 1) * _RESERVED_BYTES) // blocks


@functools.cache
def sort_tuning(architecture: int) -> SortTuning:
    tuning = SortTuning(hardware(architecture).shared_bytes, hardware(architecture).starts_early)
    if architecture in (90, 100):
        return tuning
    # Only sm_90 has been measured. The others get a shape with registers to spare.
    tuning = tuning._replace(shapes=((16, 16, TileShape(256, 48, 2)),))
    if architecture == 80:
        return tuning
    return tuning._replace(
        small_shape=TileShape(256, 12, 2, value_group=4), warp_blocks=16, tiny_blocks=8
    )
