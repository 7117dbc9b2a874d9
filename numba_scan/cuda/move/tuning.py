"""The figures that change the speed of `take` and `scatter`, as data."""

import functools
from typing import NamedTuple


class MoveTuning(NamedTuple):
    blocks_per_sm: int = 32  # the most in a launch
    # So long a permutation is first sorted into buckets of 2**bucket_bits, which is at least 256.
    buckets_from: int = 1 << 22
    bucket_bits: int = 12


@functools.cache
def move_tuning(architecture: int) -> MoveTuning:
    return MoveTuning()
