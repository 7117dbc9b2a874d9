"""The gradients of the operators. Importing this registers them."""

from typing import Any

import torch
from torch import Tensor

from numba_scan.api.torch import operators


def _kind_of(tensor: Tensor | None) -> Any:
    return None if tensor is None else (tensor.shape, tensor.dtype, tensor.device)


def _fit(gradient: Tensor, kind: Any) -> Tensor:
    """Undo the broadcast, the cast and the move that an input of this kind went through."""
    shape, dtype, device = kind
    if gradient.is_complex() and not dtype.is_complex:
        gradient = gradient.real
    return gradient.sum_to_size(shape).to(device, dtype)


def _remember_scan(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, op, axis, _, include_initial, exclusive, reverse, initial, offsets, keys, *where = inputs
    if op != "add":
        raise RuntimeError(f"a scan with {op} has no gradient; pass tensor.detach()")
    ctx.options = axis, include_initial, exclusive, reverse, where
    ctx.kinds = _kind_of(x), _kind_of(initial)
    ctx.save_for_backward(offsets, keys)


def _scan_backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
    """An element is in every sum from its own onwards, so its gradient is the opposite scan."""
    axis, include_initial, exclusive, reverse, where = ctx.options
    offsets, keys = ctx.saved_tensors

    def opposite_scan(exclusive: bool) -> Tensor:
        options = False, exclusive, not reverse, None, offsets, keys
        return operators.scan(upstream, "add", axis, None, *options, *where)

    to_x = to_initial = None
    if ctx.needs_input_grad[0]:
        to_x = opposite_scan(exclusive)
        if include_initial:
            to_x = to_x.narrow(axis, int(not reverse), to_x.shape[axis] - 1)
        to_x = _fit(to_x, ctx.kinds[0])
    if ctx.needs_input_grad[7]:
        if offsets is None:
            totals = upstream.sum(axis)
        else:
            bounds = offsets.to(upstream.device, torch.int64)
            heads = bounds[1:] - 1 if reverse else bounds[:-1]
            sums = torch.cat([opposite_scan(False), upstream.new_zeros(1)])
            totals = sums[torch.where(bounds[:-1] < bounds[1:], heads, upstream.shape[0])]
        to_initial = _fit(totals, ctx.kinds[1])
    return to_x, *[None] * 6, to_initial, *[None] * 4


def _remember_recurrence(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    a, b, initial, *ctx.options = inputs
    ctx.kinds = _kind_of(a), _kind_of(b), _kind_of(initial)
    ctx.save_for_backward(a, output if a.requires_grad else None, initial)


def _recurrence_backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
    """The gradient of `b` solves the opposite recurrence, and the other two follow from it."""
    axis, reverse, *where = ctx.options
    a, h, initial = ctx.saved_tensors
    wants_a, wants_b, wants_initial = ctx.needs_input_grad[:3]
    a = a.conj_physical().expand(upstream.shape)
    if initial is not None:
        initial = initial.to(upstream.device, upstream.dtype).conj_physical()
    h = h.conj_physical() if wants_a else None
    if torch.is_grad_enabled():  # for `create_graph`: the same, from steps that have gradients
        following = a.roll(1 if reverse else -1, axis)
        adjoint = operators.linear_recurrence(following, upstream, None, axis, not reverse, *where)
        products = [_times_previous(adjoint, h, initial, axis, reverse)] if wants_a else []
    else:
        operands = a, upstream, h, initial
        adjoint, *products = operators.recurrence_adjoint(*operands, axis, reverse, *where)

    to_a, to_initial = _fit(products[0], ctx.kinds[0]) if wants_a else None, None
    if wants_initial:
        count = min(upstream.shape[axis], 1)
        start = upstream.shape[axis] - count if reverse else 0
        first = a.narrow(axis, start, count) * adjoint.narrow(axis, start, count)
        to_initial = _fit(first.sum(axis), ctx.kinds[2])
    return to_a, _fit(adjoint, ctx.kinds[1]) if wants_b else None, to_initial, *[None] * 4


def _times_previous(
    adjoint: Tensor, h: Tensor, initial: Tensor | None, axis: int, reverse: bool
) -> Tensor:
    if not h.shape[axis]:
        return adjoint * h
    start = h.select(axis, 0)
    start = torch.zeros_like(start) if initial is None else initial.expand(start.shape)
    parts = [start.unsqueeze(axis), h.narrow(axis, int(reverse), h.shape[axis] - 1)]
    return adjoint * torch.cat(parts[::-1] if reverse else parts, axis)


def _remember_topk(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.shape, ctx.axis = inputs[0].shape, inputs[2]
    ctx.save_for_backward(output[1])


def _topk_backward(ctx: Any, upstream: Tensor, _: Any) -> tuple[Tensor | None, ...]:
    (indices,) = ctx.saved_tensors
    return upstream.new_zeros(ctx.shape).scatter(ctx.axis, indices, upstream), *[None] * 5


def _refuse(ctx: Any, *_: Any) -> None:
    raise RuntimeError("this operator has no gradient; call the function in numba_scan instead")


for _name, _backward, _remember in (
    ("scan", _scan_backward, _remember_scan),
    ("linear_recurrence", _recurrence_backward, _remember_recurrence),
    ("topk", _topk_backward, _remember_topk),
    ("sort", _refuse, None),
    ("recurrence_adjoint", _refuse, None),
):
    torch.library.register_autograd(f"numba_scan::{_name}", _backward, setup_context=_remember)
