"""PyTorch's scans and sorts, with its own signatures, return types and rules.

Write `numba_scan.torch.cumsum` for `torch.cumsum`, and change nothing else. Importing this module
also registers the operators that a saved `torch.export` program needs.
"""

import functools
import importlib
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor, return_types

import numba_scan
from numba_scan import dispatch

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
    return _deliver(_scan(input, "logaddexp", dim), out)


@_with_numpys_names
def cummax(input: Tensor, dim: int, *, out: Pair | None = None) -> Any:
    """`torch.cummax`. Each index is that of the last element that attains the maximum."""
    return return_types.cummax(_deliver_pair(_extremes(input, "maximum", dim), out))


@_with_numpys_names
def cummin(input: Tensor, dim: int, *, out: Pair | None = None) -> Any:
    """`torch.cummin`. Each index is that of the last element that attains the minimum."""
    return return_types.cummin(_deliver_pair(_extremes(input, "minimum", dim), out))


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
    keys = _with_an_axis(input)
    if descending and keys.is_floating_point():
        indices = argsort(keys, dim, descending)
        values = keys.gather(dim, indices)
    else:
        values, indices = numba_scan.sort(keys, dim, descending=descending, return_indices=True)
    results = _laid_out_as(input, values), _laid_out_as(input, indices)
    return return_types.sort(_deliver_pair(results, out))


@_with_numpys_names
def argsort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False
) -> Tensor:
    """`torch.argsort`. It is always stable, and NaN is the largest value."""
    keys = _with_an_axis(input).detach()
    indices = numba_scan.argsort(keys, dim, descending=descending)
    if descending and keys.is_floating_point():  # the NaNs came last, so rotate them to the front
        positions = _positions(indices, dim) - keys.isnan().sum(dim, keepdim=True)
        indices = indices.gather(dim, positions % keys.shape[dim])
    return _laid_out_as(input, indices)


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
    if largest and keys.is_floating_point():  # the NaNs are selected apart, and go in front
        is_nan, nans = numba_scan.topk(keys.isnan(), k, axis=dim)
        numbers = numba_scan.topk(keys.detach(), k, axis=dim).indices
        positions = (_positions(numbers, dim) - is_nan.sum(dim, keepdim=True)).clamp(min=0)
        indices = torch.where(is_nan, nans, numbers.gather(dim, positions))
        values = keys.gather(dim, indices)
    else:
        values, indices = numba_scan.topk(keys, k, axis=dim, largest=largest)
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


def _scan(input: Tensor, op: str, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    """PyTorch's scans are contiguous, whatever the input is."""
    return _like(
        input, numba_scan.scan(_with_an_axis(input), op, axis=dim, dtype=dtype)
    ).contiguous()


def _extremes(input: Tensor, op: str, dim: int) -> Pair:
    values = _scan(input, op, dim)
    attains = _with_an_axis((input == values) | input.isnan())
    return values, _like(input, _scan(attains * _positions(attains, dim), "maximum", dim))


def _positions(x: Tensor, dim: int) -> Tensor:
    """Each element's index along `dim`, in a shape that broadcasts against `x`."""
    shape = [1] * x.ndim
    shape[dim] = x.shape[dim]
    return torch.arange(x.shape[dim], device=x.device).reshape(shape)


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
