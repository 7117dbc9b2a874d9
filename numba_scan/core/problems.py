"""What each operation of a `Planner` is asked to do, with NumPy's rules already applied."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from numba_scan.core.array import Array
from numba_scan.core.dtypes import DType, kind
from numba_scan.core.keys import KeyOrder, key_orders
from numba_scan.core.layout import Shape
from numba_scan.core.ranks import Fraction
from numba_scan.core.requirement import Requirement, is_negative
from numba_scan.core.sampling import Settings
from numba_scan.operators.algebra import Operator

Method = Literal["auto", "lookback", "two_pass"]
# How two keys make a quantile: `near`, `(near + far) / 2`, or `near + (far - near) * weight`.
Formula = Literal["take", "mean", "lerp"]
BAD_OFFSETS = "offsets that do not rise from 0 to the length of its axis"
NEGATIVE_KEY = Requirement(is_negative, "a negative value in x")
HOST_TILE = 1 << 15  # the elements that the CPU scans from left to right, as NumPy does


class ScanProblem(NamedTuple):
    """Scan non-empty arrays of shape (outer, length, inner) along the middle axis.

    Strides may be negative, which is how a scan is reversed, or zero. Elements are aligned to their
    size. A target either overlaps nothing that is read, or lies exactly on a source.
    """

    operator: Operator
    sources: Sequence[Array]  # for a GPU, one may be a single value on the host, in any dtype
    targets: Sequence[Array]
    method: Method
    # It is read at the first element of each line or segment. A GPU also takes host scalars.
    initial: Sequence[Array] = ()
    seeded: bool = False  # whether it is the leftmost operand of each line or segment
    # Each result is the one before it, and the first of a line or segment is the initial value.
    exclusive: bool = False
    # Whether it is also stored just before each line's first result, where no source lies. Only on
    # a GPU, where that saves a launch.
    stores_initial: bool = False
    heads: int = 0  # the address that `Planner.head_flags` gave, or 0 if there are no segments
    segments: int = 1  # how many there are in a line, if that is known
    in_place: bool = False

    @property
    def shape(self) -> Shape:
        return self.sources[0].shape

    @property
    def arrays(self) -> list[Array]:
        return [*self.sources, *self.targets]


class Segments(NamedTuple):
    """An axis of some `length`, cut at offsets or wherever a key differs from its neighbour."""

    boundaries: Array
    length: int
    by_keys: bool = False
    fault: str = BAD_OFFSETS  # what a GPU reports if the offsets are bad


class Sort(NamedTuple):
    """Sort keys stably, into those of the targets that are given.

    `operations/sorts.py` takes arrays of any layout. A `Planner` takes dense tables that are not
    empty, and sorts each row. A target there overlaps nothing, or lies exactly on its own source.
    """

    keys: Array
    method: Method
    descending: bool = False
    bits: tuple[int, int] | None = None  # never an empty range
    key_target: Array | None = None
    # Where each key was in its row, in 4 or 8 bytes. There are then no `values`.
    indices: Array | None = None
    values: Sequence[Array] = ()  # which move with the keys, and may have any size and alignment
    value_targets: Sequence[Array] = ()
    # They cut one row into segments, which are sorted apart. They are int64, or on a GPU also
    # int32. Those on the host have been checked, but those on a GPU may be anything.
    offsets: Array | None = None
    nan_is_greatest: bool = False  # as in PyTorch. Otherwise it comes last in both directions.
    lengths: Array | None = None  # dense, for `topk` alone: how many keys of each row count

    @property
    def nan_first(self) -> bool:
        return self.nan_is_greatest and self.descending and kind(self.keys.dtype) == "f"

    @property
    def orders(self) -> tuple[KeyOrder, ...]:
        return key_orders(self.keys.dtype, self.descending, self.bits, self.nan_first)


class Key(NamedTuple):
    """One of several arrays to sort by."""

    array: Array
    descending: bool = False

    def sort(self, method: Method, order: Array, is_begun: bool) -> Sort:
        """The sort that makes `order`, or that moves it along with keys which it overwrites."""
        job = Sort(self.array, method, self.descending)
        if is_begun:
            return job._replace(key_target=self.array, values=[order], value_targets=[order])
        return job._replace(indices=order)


class RankPair(NamedTuple):
    """One quantile: the ranks of the keys on either side of it, which differ by at most 1."""

    near: int
    far: int
    weight: float  # of the far key, from 0 to 1/2

    @property
    def lower(self) -> int:
        return min(self.near, self.far)


class Quantiles(NamedTuple):
    """Find some quantiles of each row of a dense table. A row with a NaN or a NaT gives that.

    If all rows have the same number of keys, the quantiles are `pairs`. Otherwise the job is
    *ragged*, and they are `fractions`. A row with no key then gives NaN or NaT.
    """

    keys: Array
    method: Method
    pairs: tuple[RankPair, ...]
    formula: Formula
    target: Array  # dense, with shape (pairs, rows)
    # int64 with shape (pairs, 2, rows): where in its row a stable sort finds each near and far key.
    indices: Array | None = None
    fractions: tuple[Fraction, ...] = ()
    skips_nan: bool = False
    offsets: Array | None = None  # as for `Sort`. The segments then take the place of the rows.
    weights: Array | None = None  # with ragged `indices`: float64, that of each far key

    @property
    def lower_ranks(self) -> list[int]:
        return sorted({pair.lower for pair in self.pairs})


class Compaction(NamedTuple):
    """Keep the positions where `flags` is not zero, or with `runs` the first position of each run.

    A *run* is a range of equal neighbours. All arrays but `length` have one axis. Those that
    are written have no gaps, overlap nothing, and get an entry for each of the first `size`
    positions that are kept.
    """

    flags: Array
    length: Array  # 0-d: gets the number of positions, even if that is more than `size`
    size: int
    method: Method
    runs: bool = False
    sources: Sequence[Array] = ()  # whose elements at those positions go to `targets`
    targets: Sequence[Array] = ()
    # These three have the dtype of `length`, and the last two are only for runs.
    indices: Array | None = None  # the positions themselves
    counts: Array | None = None  # the length of each run
    offsets: Array | None = None  # 0, and then the end of each run
    equal_nan: bool = False  # whether neighbours that are NaN or NaT belong to one run


class Reduction(NamedTuple):
    """Reduce each row along `axis`, to one result for each of its segments.

    `operations/reduction.py` takes arrays of any layout. For a `Planner` they are readable and
    writable, and the targets have that axis even if each row is one segment.
    """

    operator: Operator
    axis: int  # not negative
    method: Method
    sources: Sequence[Array]
    targets: Sequence[Array]  # which may overlap the other arrays
    # What an empty segment gives: arrays in the shape of the targets, or for a GPU host scalars.
    initial: Sequence[Array] = ()
    seeded: bool = False  # whether that is also the leftmost operand of every other segment
    offsets: Array | None = None
    # With `keys`, the segments are their runs, along axis 0. `firsts` and the targets then have no
    # gaps, and get an entry for each run that they have room for.
    keys: Array | None = None
    firsts: Array | None = None  # each run's first key
    length: Array | None = None  # 0-d: the number of runs
    ends_early: bool = False  # whether the offsets are our own, and leave out what follows the last
    order: Array | None = None  # if given, the sources are read as `source[order]`, along axis 0


class Histogram(NamedTuple):
    """Count how often each integer occurs, or add up its `weights`. All arrays have one axis.

    The keys are dense. One that has no bin is left out, and a negative one is bad input.
    """

    keys: Array
    method: Method
    bins: Array
    length: Array  # 0-d: gets the number of bins that would leave no key out, or else `minlength`
    minlength: int
    weights: Array | None = None


class Sampling(NamedTuple):
    """Draw one key from each row of a dense table of floats, as the public `sample` explains.

    The other arrays have one entry for each row. A setting may be one value on the host.
    """

    logits: Array
    settings: Settings[Array]
    indices: Array
    log_probs: Array
    most_kept: int  # no row's `top_k` is greater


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
