"""PyTorch's scans."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, return_types

from numba_scan import dispatch
from numba_scan.dispatch.recall import recalling
from numba_scan.functions.arguments import resolve_method
from numba_scan.functions.scan import SCAN, ScanOptions
from numba_scan.torch.conventions import (
    Pair,
    deliver,
    deliver_pair,
    like,
    with_an_axis,
    with_numpys_names,
)


@with_numpys_names
def cumsum(
    input: Tensor, dim: int, *, dtype: torch.dtype | None = None, out: Tensor | None = None
) -> Tensor:
    """`torch.cumsum`."""
    return _accumulate(input, "add", dim, dtype, out)


@with_numpys_names
def cumprod(
    input: Tensor, dim: int, *, dtype: torch.dtype | None = None, out: Tensor | None = None
) -> Tensor:
    """`torch.cumprod`."""
    return _accumulate(input, "multiply", dim, dtype, out)


@with_numpys_names
def logcumsumexp(input: Tensor, dim: int, *, out: Tensor | None = None) -> Tensor:
    """`torch.logcumsumexp`, for real numbers."""
    return deliver(_scan(input, "logaddexp", dim, None), out)


@recalling
@with_numpys_names
def cummax(input: Tensor, dim: int, *, out: Pair | None = None) -> Any:
    """`torch.cummax`. Each index is that of the last element that attains the maximum."""
    return return_types.cummax(deliver_pair(_extremes(input, "maximum", dim), out))


@recalling
@with_numpys_names
def cummin(input: Tensor, dim: int, *, out: Pair | None = None) -> Any:
    """`torch.cummin`. Each index is that of the last element that attains the minimum."""
    return return_types.cummin(deliver_pair(_extremes(input, "minimum", dim), out))


def _accumulate(
    input: Tensor, op: str, dim: int, dtype: torch.dtype | None, out: Tensor | None
) -> Tensor:
    if dtype is None and out is not None:
        dtype = out.dtype
    elif dtype is None and torch.is_autocast_enabled("cuda") and input.is_cuda:
        dtype = torch.float32 if input.dtype in (torch.float16, torch.bfloat16) else None
    return deliver(_scan(input, op, dim, dtype), out)


@recalling
def _scan(input: Tensor, op: str, dim: int, dtype: torch.dtype | None) -> Tensor:
    options = ScanOptions(op, operator.index(dim), (dtype,), resolve_method(None))
    return _contiguous_scan(input, options)[0]


def _extremes(input: Tensor, op: str, dim: int) -> Pair:
    options = ScanOptions(op, operator.index(dim), (None,), resolve_method(None), indices=True)
    values, indices = _contiguous_scan(input, options)
    return values, indices


def _contiguous_scan(input: Tensor, options: ScanOptions) -> Sequence[Tensor]:
    """PyTorch's scans are contiguous, whatever the input is."""
    inputs = with_an_axis(input), None, None, None
    results = dispatch.apply(SCAN, inputs, options, (), None, None)
    return [like(input, result).contiguous() for result in results]
