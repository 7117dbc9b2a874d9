"""PyTorch's sorts, and `topk`."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, return_types

from numba_scan import dispatch
from numba_scan.dispatch.recall import recalling
from numba_scan.functions.arguments import as_size, resolve_method
from numba_scan.functions.sort_primitive import SORT, SortOptions
from numba_scan.functions.topk import TOPK, TopkOptions
from numba_scan.torch.conventions import Pair, deliver_pair, like, with_an_axis, with_numpys_names


@recalling
@with_numpys_names
def sort(
    input: Tensor,
    dim: int = -1,
    descending: bool = False,
    *,
    stable: bool | None = False,
    out: Pair | None = None,
) -> Any:
    """`torch.sort`. It is always stable, and NaN is the largest value."""
    values, indices = _sort(input, dim, descending, wants_keys=True)
    return return_types.sort(deliver_pair((values, indices), out))


@recalling
@with_numpys_names
def argsort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False
) -> Tensor:
    """`torch.argsort`. It is always stable, and NaN is the largest value."""
    return _sort(input, dim, descending, wants_keys=False)[0]


@recalling
@with_numpys_names
def topk(
    input: Tensor,
    k: int,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
    *,
    out: Pair | None = None,
) -> Any:
    """`torch.topk`. It is always sorted, takes the earliest of equal values, and NaN is largest."""
    keys = with_an_axis(input)
    if not 0 <= k <= keys.size(dim):
        raise RuntimeError(f"selected index k out of range: {k} of {keys.size(dim)}")
    options = TopkOptions(
        as_size(k), operator.index(dim), bool(largest), resolve_method(None), nan_is_greatest=True
    )
    values, indices = dispatch.apply(TOPK, (keys,), options, (), None, None)
    if k:
        values, indices = like(input, values), like(input, indices)
    return return_types.topk(deliver_pair((values, indices), out))


def _sort(input: Tensor, dim: int, descending: bool, wants_keys: bool) -> Sequence[Tensor]:
    options = SortOptions(
        operator.index(dim),
        bool(descending),
        bits=None,
        method=resolve_method(None),
        keys=wants_keys,
        indices=True,
        nan_is_greatest=True,
    )
    results = dispatch.apply(SORT, (with_an_axis(input), None), options, (), None, None)
    return [_laid_out_as(input, result) for result in results]


def _laid_out_as(input: Tensor, result: Tensor) -> Tensor:
    """PyTorch's sorts keep the order that the input's axes have in memory."""
    if input.is_contiguous() or result.stride() == input.stride():
        return like(input, result)
    return torch.empty_like(input, dtype=result.dtype).copy_(result)
