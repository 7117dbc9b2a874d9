"""PyTorch's median, which is the lower of two middle values."""

import math
import operator
from typing import Any

import torch
from torch import Tensor, return_types

from numba_scan import dispatch
from numba_scan.dispatch.recall import recalling
from numba_scan.functions.arguments import resolve_method
from numba_scan.functions.quantile_primitive import QUANTILE, QuantileOptions
from numba_scan.functions.reduce import reduce
from numba_scan.interop.torch import _compat
from numba_scan.torch.conventions import Pair, deliver_pair, with_an_axis, with_numpys_names


@with_numpys_names
def median(
    input: Tensor, dim: int | None = None, keepdim: bool = False, *, out: Pair | None = None
) -> Any:
    """`torch.median`. Each index is a stable sort's, or that of the row's first NaN."""
    keys = with_an_axis(input)
    if keys.is_complex():
        raise NotImplementedError(f"input must be real to have a median, not {keys.dtype}")
    if dim is None:
        if keepdim or out is not None:
            raise TypeError("median takes keepdim and out only with a dim")
        return _of_all(keys)
    values, indices = _along(keys, operator.index(dim))
    if not (keepdim and input.ndim):
        values, indices = values.squeeze(dim), indices.squeeze(dim)
    return return_types.median(deliver_pair((values, indices), out))


def _along(keys: Tensor, dim: int) -> Pair:
    """The results keep `dim`."""
    if not keys.size(dim):
        raise IndexError(f"cannot take a median along dim {dim}, which is empty")
    plain = keys.detach()
    values, pairs = _select(plain, dim)
    indices = pairs[0]
    if not keys.is_floating_point():
        return values, indices
    # A row with a NaN has that as its value, but the index is still that of its middle rank.
    _, first_nan = reduce(plain, "maximum", axis=dim, return_indices=True)
    indices = torch.where(values.isnan(), first_nan.unsqueeze(dim), indices)
    return keys.gather(dim, indices), indices


def _of_all(keys: Tensor) -> Tensor:
    if not keys.numel():
        return (keys.sum() * math.nan).to(keys.dtype)
    (value,) = _select(keys, None)
    return _shared_among_ties(keys, value.detach()) if _may_be_differentiated(keys) else value


def _may_be_differentiated(keys: Tensor) -> bool:
    """Under `torch.func`, a tensor does not show what the outer transforms want of it."""
    is_watched = _compat.is_transformed() or _compat.in_forward_mode()
    return keys.is_floating_point() and (
        is_watched or (keys.requires_grad and torch.is_grad_enabled())
    )


def _shared_among_ties(keys: Tensor, value: Tensor) -> Tensor:
    """`value` again, with its derivative shared evenly among the keys that equal it.

    `max` has that rule too, so the keys beyond `value` are masked. They are first negated if
    `value` is negative, or else a median of -inf would tie with the mask.
    """
    sign = torch.ones_like(value).copysign(value)
    signed = keys * sign
    return signed.masked_fill(signed > value.abs(), -math.inf).max() * sign


@recalling
def _select(keys: Tensor, dim: int | None) -> tuple[Tensor, ...]:
    """With a `dim`, it is kept, and the indices of `QuantileOptions` come too."""
    options = QuantileOptions(
        axes=None if dim is None else (dim,),
        keepdims=dim is not None,
        method="lower",
        sort_method=resolve_method(None),
        q=(0.5,),
        q_shape=(),
        q_type="Python float",
        with_indices=dim is not None,
    )
    return tuple(dispatch.apply(QUANTILE, (keys,), options, (), None, None))
