"""Block shapes and other figures that change the speed of sampling, and never what it draws."""

import functools
from typing import NamedTuple

from numba_scan.cuda.select.tuning import Shape
from numba_scan.cuda.tuning import hardware


class SampleTuning(NamedTuple):
    # A row takes the first of these in which it has at most so many keys for each thread.
    shapes: tuple[Shape, ...] = (
        Shape(32, 16, 128, 7),
        Shape(256, 3, 1024, 10),
        Shape(1024, 1, 2048, 11),
    )
    keys_per_thread: int = 64
    # A row that takes the last shape is *long*: it gets a shortlist, and blocks may share it.
    shortlist_ratio: int = 8  # the fewest keys of a row for each on its shortlist
    shortest_share: int = 1 << 14  # of each of the blocks that share a row
    # With a `top_k` up to this, `topk` goes first, if a row has so many keys for each one kept.
    most_selected: int = 1024
    selection_ratio: int = 64
    shortest_selected: int = 1 << 14  # a shorter row is quicker in one launch


@functools.cache
def sample_tuning(architecture: int) -> SampleTuning:
    tuning = SampleTuning()
    if hardware(architecture).shared_bytes < 128 << 10:
        return tuning._replace(shapes=(*tuning.shapes[:-1], Shape(1024, 1, 1024, 10)))
    return tuning
