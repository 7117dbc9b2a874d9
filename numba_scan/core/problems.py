"""What each operation of a `Planner` is asked to do, with NumPy's rules already applied."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from numba_scan.core.array import Array
from numba_scan.core.dtypes import DType
from numba_scan.core.keys import KeyOrder, key_orders
from numba_scan.operators.algebra import Operator

Method = Literal["auto", "lookback", "two_pass"]
Strides = tuple[int, int, int]  # in bytes, along (outer, length, inner)
# How two keys make a quantile: `near`, `(near + far) / 2`, or `near + (far - near) * weight`.
Formula = Literal["take", "mean", "lerp"]
HOST_TILE = 1 << 15  # the elements that the CPU scans from left to right, as NumPy does


@dataclass(eq=False, slots=True)
class ScanProblem:
    """Scan non-empty arrays of `shape` = (outer, length, inner) along the middle axis.

    A back end gets it together with the address of element (0, 0, 0) of each array. Strides may be
    negative, which is how a scan is reversed, or zero. Elements are aligned to their size. A
    target either overlaps nothing that is read, or lies exactly on a source.
    """

    operator: Operator
    shape: tuple[int, int, int]
    sources: tuple[Strides, ...]
    targets: tuple[Strides, ...]
    method: Method
    in_place: bool = False
    # Each result is the one before it, and the first of a row or segment is the initial value.
    exclusive: bool = False
    # Whether the initial value is the leftmost operand of each row or segment.
    seeded: bool = False
    # The initial value is read at the first element of a row or segment, with these strides. With
    # None it is one value for all, whose bits a GPU takes in place of an address.
    initial: tuple[Strides, ...] | None = None
    # Whether a bitmap of 32-bit words says where segments start: bit i for element i of the scan's
    # own order. Element 0 starts one regardless. Only for outer = inner = 1.
    segmented: bool = False
    # Whether the initial value is also stored just before each line's first result, where no
    # source lies. Only on a GPU, where it saves a launch.
    stores_initial: bool = False


@dataclass(eq=False, slots=True)
class SortProblem:
    """Sort each of `rows` rows of `length` keys, stably. Neither number is 0.

    Every array is dense and in C order, with the sorted axis last.
    """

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


class Key(NamedTuple):
    """One of several arrays to sort by."""

    array: Array
    descending: bool = False


def sort_of_table(
    key: Key, method: Method, order: Array, is_begun: bool
) -> tuple[SortProblem, SortAddresses]:
    """The sort that makes `order`, or that moves it along with keys which it overwrites.

    Both arrays are dense, with shape (rows, length).
    """
    (dtype, (rows, length), _), size = key.array.layout, order.layout.dtype.itemsize
    orders, keys = key_orders(dtype, key.descending), key.array.address
    problem = SortProblem(dtype, key.descending, None, orders, rows, length, method)
    if is_begun:
        problem.values = (size,)
        return problem, SortAddresses(keys, keys, 0, (order.address,), (order.address,))
    problem.keys, problem.index_size = False, size
    return problem, SortAddresses(keys, 0, order.address)


class Cut(NamedTuple):
    """One quantile: the ranks of the keys on either side of it, which differ by at most 1."""

    near: int
    far: int
    weight: float  # of the far key, from 0 to 1/2

    @property
    def lower(self) -> int:
        return min(self.near, self.far)


class QuantileProblem(NamedTuple):
    """Find each of `cuts` in each row. A row that holds a NaN or a NaT gives that for all.

    The results are dense, with shape (cuts, rows). If indices are wanted, they are int64 with shape
    (cuts, 2, rows): where the near and the far key of a stable sort lie in their row.
    """

    keys: SortProblem  # which is ascending
    cuts: tuple[Cut, ...]
    formula: Formula
    dtype: DType  # of the results

    @property
    def lower_ranks(self) -> list[int]:
        return sorted({cut.lower for cut in self.cuts})


class Compaction(NamedTuple):
    """Keep the places where `flags` is not zero, or with `runs` the first place of each run.

    A *run* is a stretch of equal neighbours. All arrays but `length` have one axis. Those that
    are written have no gaps, overlap nothing, and get an entry for each of the first `size` places
    that are kept.
    """

    flags: Array
    length: Array  # 0-d: gets the number of places, even if that is more than `size`
    size: int
    method: Method
    runs: bool = False
    sources: Sequence[Array] = ()  # whose elements at those places go to `targets`
    targets: Sequence[Array] = ()
    # These three have the dtype of `length`, and the last two are only for runs.
    indices: Array | None = None  # the places themselves
    counts: Array | None = None  # the length of each run
    offsets: Array | None = None  # 0, and then the end of each run
    equal_nan: bool = False  # whether neighbours that are NaN or NaT belong to one run


class Reduction(NamedTuple):
    """Reduce each row along `axis`, to one result for each of its segments.

    The targets have that axis too, and may overlap the other arrays.
    """

    operator: Operator
    method: Method
    axis: int  # not negative
    sources: Sequence[Array]
    targets: Sequence[Array]
    # What an empty segment gives: arrays in the shape of the targets, or for a GPU host scalars.
    initial: Sequence[Array]
    seeded: bool  # whether that is also the leftmost operand of every other segment
    offsets: Array | None = None  # with None, a row is one segment
    # If the offsets are those of runs: the keys, and the 0-d number of runs. Only so many segments
    # are then in use, and they may end before the row does.
    keys: Array | None = None
    used: Array | None = None


class KeyedReduction(NamedTuple):
    """Reduce each run of equal `keys`, which lie along the first axis of the sources.

    `firsts` and `totals` have no gaps, and get an entry for each run that they have room for.
    """

    operator: Operator
    method: Method
    keys: Array
    sources: Sequence[Array]
    firsts: Array  # each run's first key
    totals: Sequence[Array]
    length: Array  # 0-d: gets the number of runs


class Search(NamedTuple):
    """Count, for each query, the keys of its row that come before it.

    All arrays have two axes, and are not empty. `queries` and `results` are dense.
    """

    keys: Array
    queries: Array
    common: DType  # what NumPy would compare them in. Real numbers are compared exactly anyway.
    right: bool  # whether a key comes before a query that it equals
    sorter: Array | None
    results: Array
