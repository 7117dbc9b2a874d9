"""The operators `torch.ops.numba_scan.*`.

Each has a function that allocates its results, which is all that the compiler runs, and one that
fills them. So the shapes and strides that the compiler plans for are those that it gets.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from numba_scan.api.scan import general, recurrence, rules
from numba_scan.api.sort import functions as sorts
from numba_scan.core.layout import dense
from numba_scan.interop.torch import ADAPTER, our_dtype, torch_dtype
from numba_scan.out_of_core.room import at_any_size

_WHERE = "str? device, str? method"
_ORDER = "int axis, bool descending, Tensor? offsets, int[]? bits"


def _operator(schema: str, allocate: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Register a function under its own name, and put the operator in its place."""

    def register(run: Callable[..., Any]) -> Any:
        name = f"numba_scan::{run.__name__}"
        torch.library.define(name, schema, tags=(torch.Tag.pt2_compliant_tag,))
        # An operator may be given tensors that require a gradient, which `gradients.py` supplies.
        torch.library.impl(name, ("cpu", "cuda"), torch.no_grad()(at_any_size(run)))
        torch.library.register_fake(name, allocate)
        return getattr(torch.ops.numba_scan, run.__name__).default

    return register


def _allocate_scan(
    x: Tensor, op: str, axis: int, dtype: torch.dtype | None, include_initial: bool, *_: Any
) -> Tensor:
    source = dense(our_dtype(x.dtype), (1,))
    wanted = None if dtype is None else our_dtype(dtype)
    request = rules.request(op, False, ADAPTER, (source,), (wanted,), (None,), 0, "auto")
    dtype = torch_dtype(request.results[0].dtype)
    if not include_initial:
        return torch.empty_like(x, dtype=dtype)
    shape = list(x.shape)
    shape[axis] += 1
    return x.new_empty(shape, dtype=dtype)


@_operator(
    "(Tensor x, str op, int axis, ScalarType? dtype, bool include_initial, bool exclusive, "
    f"bool reverse, Tensor? initial, Tensor? offsets, Tensor? keys, {_WHERE}) -> Tensor",
    _allocate_scan,
)
def scan(x: Tensor, op: str, axis: int, dtype: torch.dtype | None, *rest: Any) -> Tensor:
    names = "include_initial exclusive reverse initial offsets keys device method"
    options = dict(zip(names.split(), rest, strict=True))
    out = _allocate_scan(x, op, axis, dtype, *rest)
    return general.scan(x, op, axis=axis, dtype=out.dtype, out=out, **options)


def _allocate_recurrence(a: Tensor, b: Tensor, *_: Any) -> Tensor:
    return torch.empty_like(torch.broadcast_tensors(a, b)[1])


@_operator(
    f"(Tensor a, Tensor b, Tensor? initial, int axis, bool reverse, {_WHERE}) -> Tensor",
    _allocate_recurrence,
)
def linear_recurrence(
    a: Tensor, b: Tensor, initial: Tensor | None, axis: int, reverse: bool, device: Any, method: Any
) -> Tensor:
    """`b` has the dtype of the result."""
    np.broadcast_shapes(a.shape, b.shape)  # raises the same error as a plain call
    out = _allocate_recurrence(a, b)
    return recurrence.linear_recurrence(
        a, b, axis=axis, initial=initial, reverse=reverse, out=out, device=device, method=method
    )


def _allocate_adjoint(a: Tensor, upstream: Tensor, h: Tensor | None, *_: Any) -> list[Tensor]:
    return [torch.empty_like(upstream) for _ in range(1 if h is None else 2)]


@_operator(
    "(Tensor a, Tensor upstream, Tensor? h, Tensor? initial, int axis, bool reverse, "
    f"{_WHERE}) -> Tensor[]",
    _allocate_adjoint,
)
def recurrence_adjoint(
    a: Tensor,
    upstream: Tensor,
    h: Tensor | None,
    initial: Tensor | None,
    axis: int,
    reverse: bool,
    device: Any,
    method: Any,
) -> list[Tensor]:
    """`g[i] = a[i + 1] * g[i + 1] + upstream[i]` and, given `h`, `g[i] * h[i - 1]`, in one pass.

    With `reverse`, their mirror images. The arrays are shifted by taking views, so the first and
    last steps, which lack a neighbour, are done apart.
    """
    results = _allocate_adjoint(a, upstream, h)
    g, products, length = results[0], results[-1], upstream.shape[axis]
    if not g.numel():
        return results

    def steps(array: Tensor, first: int, count: int = 1) -> Tensor:
        """Counted in the order in which `g` is solved."""
        return array.narrow(axis, first if reverse else length - first - count, count)

    start = steps(upstream, 0)
    steps(g, 0).copy_(start)
    if h is None:
        a, upstream, out = (steps(x, i, length - 1) for x, i in ((a, 0), (upstream, 1), (g, 1)))
        options = {"axis": axis, "reverse": not reverse, "device": device, "method": method}
        recurrence.linear_recurrence(a, upstream, initial=start.squeeze(axis), out=out, **options)
        return results

    middle, last = length - 2, length - 1
    if middle > 0:
        sources = steps(a, 0, middle), steps(upstream, 1, middle), steps(h, 2, middle)
        outs = steps(g, 1, middle), steps(products, 1, middle)
        seed = start.squeeze(axis)
        recurrence.weighted_recurrence(sources, outs, seed, axis, not reverse, device, method)
    end = steps(g, last)
    if last:
        torch.mul(start, steps(h, 1), out=steps(products, 0))
        torch.addcmul(steps(upstream, last), steps(a, middle), steps(g, middle), out=end)
    if initial is None:
        steps(products, last).zero_()
    else:
        torch.mul(end.squeeze(axis), initial, out=steps(products, last).squeeze(axis))
    return results


def _order(axis: int, descending: bool, offsets: Any, bits: Any, device: Any, method: Any) -> Any:
    order = {"axis": axis, "descending": descending, "offsets": offsets, "bits": bits}
    return order | {"device": device, "method": method}


def _allocate_sorted(keys: Tensor, values: list[Tensor], *_: Any) -> list[Tensor]:
    return [torch.empty_like(array) for array in (keys, *values)]


@_operator(f"(Tensor keys, Tensor[] values, {_ORDER}, {_WHERE}) -> Tensor[]", _allocate_sorted)
def sort(keys: Tensor, values: list[Tensor], *rest: Any) -> list[Tensor]:
    out = _allocate_sorted(keys, values)
    if values:
        sorts.sort_by_key(keys, tuple(values), out=(out[0], tuple(out[1:])), **_order(*rest))
    else:
        sorts.sort(keys, out=out[0], **_order(*rest))
    return out


def _allocate_indices(keys: Tensor, dtype: torch.dtype, *_: Any) -> Tensor:
    return keys.new_empty(keys.shape, dtype=dtype)


@_operator(f"(Tensor keys, ScalarType dtype, {_ORDER}, {_WHERE}) -> Tensor", _allocate_indices)
def argsort(keys: Tensor, dtype: torch.dtype, *rest: Any) -> Tensor:
    return sorts.argsort(keys, out=_allocate_indices(keys, dtype), **_order(*rest))


def _allocate_top(keys: Tensor, k: int, axis: int, *_: Any) -> tuple[Tensor, Tensor]:
    shape = list(keys.shape)
    shape[axis] = k
    return keys.new_empty(shape), keys.new_empty(shape, dtype=torch.int64)


@_operator(
    f"(Tensor keys, SymInt k, int axis, bool largest, {_WHERE}) -> (Tensor, Tensor)", _allocate_top
)
def topk(keys: Tensor, k: int, axis: int, largest: bool, device: Any, method: Any) -> Any:
    return sorts.topk(keys, k, axis=axis, largest=largest, device=device, method=method)
