"""The thresholds of the search, as data. None of them changes a result."""

import functools
from typing import NamedTuple


class SearchTuning(NamedTuple):
    # A tree pays for so many queries, in a row with at most so many keys for each of them.
    tree_from: int = 1 << 18
    keys_per_query: int = 64
    leaf_bits: int = 4  # a leaf has 2**leaf_bits keys
    near: int = 4096  # a warp whose answers are at most so far apart does without the tree


@functools.cache
def search_tuning(architecture: int) -> SearchTuning:
    return SearchTuning()
