"""Prefix sums and radix sort for NVIDIA GPUs, written in Python."""

from numba_scan._version import VERSION as __version__
from numba_scan.functions.bincount import bincount
from numba_scan.functions.compress import compress, flatnonzero
from numba_scan.functions.cumulative import (
    cumprod,
    cumsum,
    cumulative_prod,
    cumulative_sum,
    nancumprod,
    nancumsum,
)
from numba_scan.functions.lexsort import lexsort
from numba_scan.functions.matrix_recurrence import matrix_recurrence
from numba_scan.functions.quantile import median, nanmedian, nanquantile, quantile
from numba_scan.functions.recurrence import linear_recurrence
from numba_scan.functions.reduce import reduce
from numba_scan.functions.reduce_by_index import reduce_by_index
from numba_scan.functions.repeat import repeat
from numba_scan.functions.rules import matrix_recurrence as _matrix_rules  # noqa: F401
from numba_scan.functions.rules import quantile as _quantile_rules  # noqa: F401
from numba_scan.functions.rules import reduce as _reduce_rules  # noqa: F401
from numba_scan.functions.rules import reduce_by_index as _by_index_rules  # noqa: F401
from numba_scan.functions.rules import scan as _scan_rules  # noqa: F401 - importing defines them
from numba_scan.functions.runs import reduce_by_key, run_length_encode
from numba_scan.functions.sample import sample
from numba_scan.functions.scan import scan
from numba_scan.functions.searchsorted import searchsorted
from numba_scan.functions.sort import argsort, sort, sort_by_key
from numba_scan.functions.topk import topk
from numba_scan.functions.unique import unique

__all__ = [
    "__version__",
    "argsort",
    "bincount",
    "compress",
    "cumprod",
    "cumsum",
    "cumulative_prod",
    "cumulative_sum",
    "flatnonzero",
    "lexsort",
    "linear_recurrence",
    "matrix_recurrence",
    "median",
    "nancumprod",
    "nancumsum",
    "nanmedian",
    "nanquantile",
    "quantile",
    "reduce",
    "reduce_by_index",
    "reduce_by_key",
    "repeat",
    "run_length_encode",
    "sample",
    "scan",
    "searchsorted",
    "sort",
    "sort_by_key",
    "topk",
    "unique",
]
