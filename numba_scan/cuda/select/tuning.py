"""Block shapes and other figures that change the speed of selection, as data."""

import functools
from typing import NamedTuple

from numba_scan.cuda.tuning import hardware


class Shape(NamedTuple):
    """How a block selects."""

    threads: int
    blocks_per_sm: int
    capacity: int  # the candidates that it can hold and sort; a multiple of `threads`
    digit_bits: int  # a histogram has 2**digit_bits bins, and at least one for each thread

    def row_blocks(self, multiprocessors: int, rows: int, most: int) -> int:
        """How many blocks share each row, so that they fill the GPU once."""
        return max(min(self.blocks_per_sm * multiprocessors // rows, most), 1)


class SelectTuning(NamedTuple):
    # A short row is held in registers, in the first of these that it fits: (keys a lane, lanes).
    short_shapes: tuple[tuple[int, int], ...] = ((8, 4), (32, 32))
    short_most_k: int = 16
    # A tournament takes the first of these that holds 2k candidates, or else the last.
    tournament_shapes: tuple[Shape, ...] = (Shape(128, 8, 512, 10), Shape(1024, 1, 4096, 11))
    segment_shape: Shape = Shape(32, 20, 128, 7)  # comes before those for segments
    enough_segment_blocks: int = 1 << 15  # beyond so many, a block takes several segments
    descent_rounds: int = 4  # a tree grows until each thread reads only so many strips of a level
    rank_shape: Shape = Shape(128, 8, 1024, 10)
    few: int = 128  # a bracket with so few keys is sorted, and not narrowed further

    # Where selecting beats sorting.
    shortest_selected: int = 1536
    tournament_ratio: int = 48  # the fewest keys for each that is wanted
    compaction_ratio: int = 4  # the same, in a row that is too long for one block to sort
    # One block sorts a row of up to this length, in about two selections' time. One block also
    # selects in it, however idle the GPU is. The last figure is for longer rows.
    block_length: int = 1 << 14
    most_ranks: int = 3


@functools.cache
def select_tuning(architecture: int) -> SelectTuning:
    tuning, shared_bytes = SelectTuning(), hardware(architecture).shared_bytes
    return tuning._replace(
        tournament_shapes=tuple(_fitted(shape, shared_bytes) for shape in tuning.tournament_shapes),
        segment_shape=_fitted(tuning.segment_shape, shared_bytes),
        rank_shape=_fitted(tuning.rank_shape, shared_bytes),
    )


def _fitted(shape: Shape, shared_bytes: int) -> Shape:
    """`shape`, with fewer blocks or else fewer candidates if shared memory is short."""
    needed = 16 * shape.capacity + (4 << shape.digit_bits) + 2048
    if needed > shared_bytes:
        return _fitted(shape._replace(capacity=shape.capacity // 2), shared_bytes)
    return shape._replace(blocks_per_sm=min(shape.blocks_per_sm, shared_bytes // needed))
