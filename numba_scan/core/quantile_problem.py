"""What `median` and `quantile` ask of a back end, with NumPy's rules already applied."""

from typing import Literal, NamedTuple

from numba_scan.core.dtypes import DType
from numba_scan.core.sort_problem import SortProblem

# How two keys make a result: `near`, `(near + far) / 2`, or `near + (far - near) * weight`.
Formula = Literal["take", "mean", "lerp"]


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
