"""Block shapes and other figures that change the speed of selection, as data."""

from typing import NamedTuple


class Shape(NamedTuple):
    """How a block selects."""

    threads: int
    blocks_per_sm: int
    capacity: int  # the candidates that it can hold and sort; a multiple of `threads`
    digit_bits: int = 11  # a histogram has 2**digit_bits bins, and at least one for each thread
    run_bytes: int = 64  # what a thread reads at a time


class SelectTuning(NamedTuple):
    # Short rows are held in registers, with the first of these numbers of keys a lane that needs
    # at most so many lanes.
    short_shapes: tuple[tuple[int, int], ...] = ((8, 16), (32, 32))
    short_most_k: int = 16
    # A tournament takes the first of these that holds 2k candidates, or else the last.
    tournament_shapes: tuple[Shape, ...] = (Shape(256, 4, 512), Shape(1024, 1, 4096))
    descent_rounds: int = 4  # a tree grows until each thread reads only so many runs of a level
    waves: int = 2  # how many times a tournament's blocks fill the GPU
    rank_shape: Shape = Shape(256, 4, 1024)
    few: int = 128  # a bracket with so few keys is sorted, and not narrowed further
    unshared_length: int = 1 << 15  # up to which one block finds a rank, however idle the GPU is
    # Sorting is as fast in rows that are shorter, or have fewer keys for each that is wanted.
    shortest_selected: int = 1025
    least_ratio: int = 4
    most_ranks: int = 3


def select_tuning(architecture: int) -> SelectTuning:
    if architecture < 80:  # it has less shared memory
        return SelectTuning(tournament_shapes=(Shape(256, 4, 512), Shape(1024, 1, 2048)))
    return SelectTuning()
