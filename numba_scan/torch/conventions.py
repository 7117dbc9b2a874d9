"""What all of PyTorch's functions share: keywords, kinds of error, 0-d tensors and `out`."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import torch
from torch import Tensor

from numba_scan.core.errors import UnsupportedInputError

Pair = tuple[Tensor, Tensor]
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_ALIASES = {"axis": "dim", "keepdims": "keepdim", "x": "input", "a": "input", "x1": "input"}


def with_numpys_names(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """PyTorch's own functions also take some keywords by the names that NumPy has for them."""

    @functools.wraps(function)
    def renamed(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        for alias, name in _ALIASES.items() if keywords else ():
            if alias in keywords and name not in keywords:
                keywords[name] = keywords.pop(alias)
        return function(*arguments, **keywords)

    return renamed


def with_pytorchs_errors(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Our primitives raise NumPy's kinds of error."""

    @functools.wraps(function)
    def translated(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        try:
            return function(*arguments, **keywords)
        except IndexError:  # that for a bad axis is a `ValueError` too
            raise
        except UnsupportedInputError as error:
            raise NotImplementedError(str(error)) from None
        except ValueError as error:
            raise RuntimeError(str(error)) from None

    return translated


def check_tensor(x: object, name: str) -> None:
    if not isinstance(x, Tensor):
        raise TypeError(f"{name} must be a Tensor, not {type(x).__name__}")


def with_an_axis(x: Tensor) -> Tensor:
    """PyTorch reads a 0-d tensor as one element along dimension 0."""
    check_tensor(x, "input")
    return x if x.ndim else x.reshape(1)


def like(input: Tensor, result: Tensor) -> Tensor:
    """The inverse of `with_an_axis`."""
    return result if input.ndim else result.reshape(())


def deliver(result: Tensor, out: Tensor | None) -> Tensor:
    if out is None:
        return result
    _check_out(result, out)
    return (out if out.shape == result.shape else out.resize_(result.shape)).copy_(result)


def deliver_pair(results: Pair, out: Pair | None) -> Pair:
    if out is None:
        return results
    _check_out(results[1], out[1])  # before anything is written
    return deliver(results[0], out[0]), deliver(results[1], out[1])


def _check_out(result: Tensor, out: Tensor) -> None:
    if torch.is_grad_enabled() and (result.requires_grad or out.requires_grad):
        raise RuntimeError("a call with out= has no gradient, but a tensor needs one")
    if (out.dtype, out.device) != (result.dtype, result.device):
        raise RuntimeError(
            f"out must be {result.dtype} on {result.device}, not {out.dtype} on {out.device}"
        )
