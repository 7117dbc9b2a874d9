"""PyTorch's scans, sorts and counts, with its own signatures, return types and rules.

Write `numba_scan.torch.cumsum` for `torch.cumsum`, and change nothing else. Importing this module
also registers the operators that a saved `torch.export` program needs.
"""

import importlib

from numba_scan import dispatch

importlib.import_module("torch")
dispatch.server("torch")  # which checks its version, before anything uses its private parts

# ruff: noqa: E402
from numba_scan.torch.groups import bincount, repeat_interleave, searchsorted, unique
from numba_scan.torch.medians import median
from numba_scan.torch.scans import cummax, cummin, cumprod, cumsum, logcumsumexp
from numba_scan.torch.sorts import argsort, sort, topk

__all__ = [
    "argsort",
    "bincount",
    "cummax",
    "cummin",
    "cumprod",
    "cumsum",
    "logcumsumexp",
    "median",
    "repeat_interleave",
    "searchsorted",
    "sort",
    "topk",
    "unique",
]

importlib.import_module("numba_scan.dispatch.torch.operators")
