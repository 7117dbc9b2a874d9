"""What compactions and reductions ask of a back end.

The arrays that are written must be ones that the plan `takes`, and must overlap nothing.
"""

from collections.abc import Sequence
from typing import NamedTuple

from numba_scan.core.array import Array
from numba_scan.core.problems import Method
from numba_scan.operators.algebra import Operator


class Compaction(NamedTuple):
    """Keep the places where `flags` is not zero, or with `runs` the first place of each run.

    A *run* is a stretch of equal neighbours. All arrays but `length` have one axis. Those that
    are written have no gaps, and get an entry for each of the first `size` places that are kept.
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
    """Reduce `rows` rows of `length` elements, each to one result for each of its segments.

    The arrays have one axis, in which the rows lie end to end.
    """

    operator: Operator
    method: Method
    rows: int
    length: int
    sources: Sequence[Array]
    targets: Sequence[Array]
    # What an empty segment gives: host scalars, or arrays with an entry for each result.
    initial: Sequence[Array]
    seeded: bool  # whether that is also the leftmost operand of every other segment
    offsets: Array | None = None  # with None, a row is one segment
    # 0-d: if it is given, only so many segments of a row are in use, and they may end early.
    used: Array | None = None


class KeyedReduction(NamedTuple):
    """Reduce each run of equal `keys`. All arrays but `length` have one axis.

    `firsts` and `totals` have no gaps, and get an entry for each run that they have room for.
    """

    operator: Operator
    method: Method
    keys: Array
    sources: Sequence[Array]
    firsts: Array  # each run's first key
    totals: Sequence[Array]
    length: Array  # 0-d: gets the number of runs
