"""What the sorting functions ask of a back end, with NumPy's rules already applied.

Every array is dense and in C order, with the sorted axis last: the caller has moved it there.
"""

from dataclasses import dataclass
from typing import NamedTuple

from numba_scan.core.dtypes import DType
from numba_scan.core.keys import KeyOrder
from numba_scan.core.problems import Method


@dataclass(eq=False, slots=True)
class SortProblem:
    """Sort each of `rows` rows of `length` keys, stably. Neither number is 0."""

    dtype: DType
    descending: bool
    bits: tuple[int, int] | None  # never an empty range
    orders: tuple[KeyOrder, ...]  # `keys.key_orders` of the three above
    rows: int
    length: int
    method: Method
    # Whether the sorted keys are wanted.
    keys: bool = True
    # The bytes of each index wanted (4 or 8, and enough), or 0 for none. An index counts from
    # the start of its row. Indices may come with `keys`, but not with `values`.
    index_size: int = 0
    # For each array of values that moves with the keys, the bytes that belong to one key (above 0).
    values: tuple[int, ...] = ()
    # If not 0, there is one row, and `segments + 1` offsets cut it into parts that are sorted
    # apart. Offsets on the host have been checked. Those on a GPU may be anything.
    segments: int = 0


class Offsets(NamedTuple):
    address: int = 0
    size: int = 8  # they are int64, or on a GPU also int32


class SortAddresses(NamedTuple):
    """Where a problem's arrays start, with 0 for those that it lacks.

    Keys, indices and offsets are aligned to their size, and values may have any alignment. A target
    either overlaps no other array, or (keys and values only) is exactly its own source.
    """

    source: int
    target: int = 0
    indices: int = 0
    value_sources: tuple[int, ...] = ()
    value_targets: tuple[int, ...] = ()
    offsets: Offsets = Offsets()
