"""PyTorch's functions that search, count and repeat."""

from typing import Any

import torch
from torch import Tensor

from numba_scan import dispatch, repeat
from numba_scan import unique as numpys_unique
from numba_scan.dispatch.recall import recalling
from numba_scan.dispatch.sized import apply_sized
from numba_scan.functions.arguments import as_count, as_size, resolve_method
from numba_scan.functions.bincount import BINCOUNT, BincountOptions
from numba_scan.functions.searchsorted import SEARCHSORTED, SearchOptions
from numba_scan.interop.torch import _compat
from numba_scan.torch.conventions import (
    check_tensor,
    deliver,
    with_numpys_names,
    with_pytorchs_errors,
)


@with_pytorchs_errors
@with_numpys_names
def searchsorted(
    sorted_sequence: Tensor,
    input: Tensor | float,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`torch.searchsorted`. NaN is the largest value, as it is in `sort`."""
    check_tensor(sorted_sequence, "sorted_sequence")
    if not isinstance(input, (int, float)):
        check_tensor(input, "input")
    if side not in (None, "left", "right"):
        raise RuntimeError(f"side must be 'left' or 'right', not {side!r}")
    if right and side == "left":
        raise RuntimeError("side='left' contradicts right=True; pass only one of them")
    if sorter is not None:
        check_tensor(sorter, "sorter")
        if sorter.dtype != torch.int64 or sorter.shape != sorted_sequence.shape:
            raise RuntimeError("sorter must be int64, in the shape of sorted_sequence")
    indices = _search(*_promoted(sorted_sequence, input), sorter, bool(right) or side == "right")
    return deliver(indices.int() if out_int32 else indices, out)


@recalling
def _search(keys: Tensor, queries: Tensor | float, sorter: Tensor | None, right: bool) -> Tensor:
    options = SearchOptions("right" if right else "left", resolve_method(None))
    return dispatch.apply(SEARCHSORTED, (keys, queries, sorter), options, (), None, None)[0]


def _promoted(keys: Tensor, queries: Tensor | float) -> tuple[Tensor, Tensor | float]:
    """Our search compares any two dtypes exactly. PyTorch first rounds both to a common one."""
    if not isinstance(queries, Tensor):
        is_rounded = isinstance(queries, float) and not keys.is_floating_point()
        return keys.to(torch.get_default_dtype()) if is_rounded else keys, queries
    if keys.dtype == queries.dtype or not (keys.is_floating_point() or queries.is_floating_point()):
        return keys, queries
    # This is `torch.result_type`, which the compiler cannot trace.
    dtype = torch.promote_types(keys.dtype, queries.dtype)
    if not queries.ndim and keys.is_floating_point():
        dtype = keys.dtype
    return keys.to(dtype), queries.to(dtype)


@with_pytorchs_errors
@with_numpys_names
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """`torch.bincount`. The weights are added in a fixed order, and have a derivative."""
    check_tensor(input, "input")
    dtype = None
    if weights is not None:
        check_tensor(weights, "weights")
        dtype = torch.float32 if weights.dtype == torch.float32 else torch.float64
    options = BincountOptions(None, as_count(minlength, "minlength"), resolve_method(None), dtype)
    inputs = input, weights if input.numel() else None  # PyTorch's empty bins are then int64
    return apply_sized(BINCOUNT, inputs, options, (), None, None)[0]


@with_pytorchs_errors
@with_numpys_names
def repeat_interleave(
    input: Tensor | None = None,
    repeats: Tensor | int | None = None,
    dim: int | None = None,
    *,
    output_size: int | None = None,
) -> Tensor:
    """`torch.repeat_interleave`. Given only the counts, it repeats their own positions."""
    if input is None or repeats is None:
        if dim is not None:
            raise TypeError("repeat_interleave takes a dim only with both input and repeats")
        input, repeats = _with_positions(repeats if input is None else input)
    check_tensor(input, "input")
    if not isinstance(repeats, Tensor):
        copies = repeat(input, as_size(repeats), dim)
        if output_size is not None and output_size != copies.size(dim or 0):
            raise RuntimeError(f"output_size must be {copies.size(dim or 0)}, not {output_size}")
        return copies
    if output_size is None:
        return repeat(input, repeats, dim)
    copies, length = repeat(input, repeats, dim, size=as_count(output_size, "output_size"))
    if not _compat.is_transformed():  # `vmap` has no rule for an assertion
        _compat.assert_async(length == output_size, "output_size must be the sum of repeats")
    return copies


def _with_positions(repeats: Any) -> tuple[Tensor, Tensor]:
    check_tensor(repeats, "repeats")
    if repeats.ndim != 1:
        raise RuntimeError(f"repeats must be one-dimensional, but has shape {tuple(repeats.shape)}")
    return torch.arange(repeats.shape[0], dtype=repeats.dtype, device=repeats.device), repeats


@with_pytorchs_errors
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """`torch.unique`. It is always sorted, and each NaN is a value of its own."""
    check_tensor(input, "input")
    return numpys_unique(input, False, return_inverse, return_counts, dim, equal_nan=False)
