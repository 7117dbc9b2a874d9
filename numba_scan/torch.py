"""PyTorch's scans and sorts, with its own signatures, return types and rules.

Write `numba_scan.torch.cumsum` for `torch.cumsum`, and change nothing else. Importing this module
also registers the operators that a saved `torch.export` program needs.
"""

import functools
import importlib
import operator
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor, return_types

from numba_scan import dispatch
from numba_scan.dispatch.recall import recalling
from numba_scan.functions.arguments import as_size, resolve_method
from numba_scan.functions.scan import SCAN, ScanOptions
from numba_scan.functions.sort_primitive import SORT, SortOptions
from numba_scan.functions.topk import TOPK, TopkOptions

__all__ = ["argsort", "cummax", "cummin", "cumprod", "cumsum", "logcumsumexp", "sort", "topk"]

dispatch.server("torch")  # which checks its version
importlib.import_module("numba_scan.dispatch.torch.operators")

Pair = tuple[Tensor, Tensor]
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_ALIASES = {"axis": "dim", "x": "input", "a": "input", "x1": "input"}


def _with_numpys_names(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """PyTorch's own functions also take some keywords by the names that NumPy has for them."""

    @functools.wraps(function)
    def renamed(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        for alias, name in _ALIASES.items() if keywords else ():
            if alias in keywords and name not in keywords:
                keywords[name] = keywords.pop(alias)
        return function(*arguments, **keywords)

    return renamed


@_with_numpys_names
def cumsum(
    input: Tensor, dim: int, *, dtype: torch.dtype | None = None, out: Tensor | None = None
) -> Tensor:
    """`torch.cumsum`."""
    return _accumulate(input, "add", dim, dtype, out)


@_with_numpys_names
def cumprod(
    input: Tensor, dim: int, *, dtype: torch.dtype | None = None, out: Tensor | None = None
) -> Tensor:
    """`torch.cumprod`."""
    return _accumulate(input, "multiply", dim, dtype, out)


@_with_numpys_names
def logcumsumexp(input: Tensor, dim: int, *, out: Tensor | None = None) -> Tensor:
    """`torch.logcumsumexp`, for real numbers."""
    return _deliver(_scan(input, "logaddexp", dim, None), out)


@recalling
@_with_numpys_names
def cummax(input: Tensor, dim: int, *, out: Pair | None = None) -> Any:
    """`torch.cummax`. Each index is that of the last element that attains the maximum."""
    return return_types.cummax(_deliver_pair(_extremes(input, "maximum", dim), out))


@recalling
@_with_numpys_names
def cummin(input: Tensor, dim: int, *, out: Pair | None = None) -> Any:
    """`torch.cummin`. Each index is that of the last element that attains the minimum."""
    return return_types.cummin(_deliver_pair(_extremes(input, "minimum", dim), out))


@recalling
@_with_numpys_names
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
    return return_types.sort(_deliver_pair((values, indices), out))


@recalling
@_with_numpys_names
def argsort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False
) -> Tensor:
    """`torch.argsort`. It is always stable, and NaN is the largest value."""
    return _sort(input, dim, descending, wants_keys=False)[0]


@recalling
@_with_numpys_names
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
    keys = _with_an_axis(input)
    if not 0 <= k <= keys.size(dim):
        raise RuntimeError(f"selected index k out of range: {k} of {keys.size(dim)}")
    options = TopkOptions(
        as_size(k), operator.index(dim), bool(largest), resolve_method(None), nan_is_greatest=True
    )
    values, indices = dispatch.apply(TOPK, (keys,), options, (), None, None)
    if k:
        values, indices = _like(input, values), _like(input, indices)
    return return_types.topk(_deliver_pair((values, indices), out))


def _accumulate(
    input: Tensor, op: str, dim: int, dtype: torch.dtype | None, out: Tensor | None
) -> Tensor:
    if dtype is None and out is not None:
        dtype = out.dtype
    elif dtype is None and torch.is_autocast_enabled("cuda") and input.is_cuda:
        dtype = torch.float32 if input.dtype in (torch.float16, torch.bfloat16) else None
    return _deliver(_scan(input, op, dim, dtype), out)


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
    inputs = _with_an_axis(input), None, None, None
    results = dispatch.apply(SCAN, inputs, options, (), None, None)
    return [_like(input, result).contiguous() for result in results]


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
    results = dispatch.apply(SORT, (_with_an_axis(input), None), options, (), None, None)
    return [_laid_out_as(input, result) for result in results]


def _with_an_axis(x: Tensor) -> Tensor:
    """PyTorch reads a 0-d tensor as one element along dimension 0."""
    if not isinstance(x, Tensor):
        raise TypeError(f"input must be a Tensor, not {type(x).__name__}")
    return x if x.ndim else x.reshape(1)


def _like(input: Tensor, result: Tensor) -> Tensor:
    """The inverse of `_with_an_axis`."""
    return result if input.ndim else result.reshape(())


def _laid_out_as(input: Tensor, result: Tensor) -> Tensor:
    """PyTorch's sorts keep the order that the input's axes have in memory."""
    if input.is_contiguous() or result.stride() == input.stride():
        return _like(input, result)
    return torch.empty_like(input, dtype=result.dtype).copy_(result)


def _deliver(result: Tensor, out: Tensor | None) -> Tensor:
    if out is None:
        return result
    _check_out(result, out)
    return (out if out.shape == result.shape else out.resize_(result.shape)).copy_(result)


def _deliver_pair(results: Pair, out: Pair | None) -> Pair:
    if out is None:
        return results
    _check_out(results[1], out[1])  # before anything is written
    return _deliver(results[0], out[0]), _deliver(results[1], out[1])


def _check_out(result: Tensor, out: Tensor) -> None:
    if torch.is_grad_enabled() and (result.requires_grad or out.requires_grad):
        raise RuntimeError("a call with out= has no gradient, but a tensor needs one")
    if (out.dtype, out.device) != (result.dtype, result.device):
        raise RuntimeError(
            f"out must be {result.dtype} on {result.device}, not {out.dtype} on {out.device}"
        )
