"""One `autograd.Function` that runs any primitive's derivative rules."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from numba_scan.core.rules import Point
from numba_scan.dispatch.torch.calls import Call
from numba_scan.dispatch.torch.namespace import TORCH, Unsaved
from numba_scan.interop.torch import _compat

Run = Callable[[Call], Sequence[Tensor]]


def apply(call: Call, run: Run) -> Sequence[Tensor]:
    """`run(call)`, with derivatives."""
    return _Differentiable.apply((call, run, torch.is_grad_enabled()), *call.inputs)


def has_derivative(value: Any) -> bool:
    """Whether it is a tensor that needs a gradient or carries a tangent."""
    if not isinstance(value, Tensor):
        return False
    return (value.requires_grad and torch.is_grad_enabled()) or _compat.has_tangent(value)


class _Differentiable(_compat.SingleLevelFunction):
    @staticmethod
    def forward(ctx: Any, task: tuple[Call, Run, bool], *inputs: Any) -> tuple[Tensor, ...]:
        call, run, may_go_backward = task
        call.check_derivative()
        results = tuple(run(call))
        values, wanted = [*inputs, *results], ctx.needs_input_grad[1:]
        ctx.primitive, ctx.options, ctx.input_count = call.primitive, call.options, len(inputs)
        ctx.set_materialize_grads(False)

        # Tensors must be kept through `ctx`, so that PyTorch can free them and notice changes.
        tensors = [value if isinstance(value, Tensor) else None for value in values]
        ctx.outlines = [
            value if tensor is None else Unsaved(tensor.shape, tensor.dtype, tensor.device)
            for value, tensor in zip(values, tensors, strict=True)
        ]
        ctx.save_for_forward(*tensors)
        if may_go_backward and any(wanted) and any(map(_is_inexact, results)):
            at = Point(TORCH, inputs, results, call.options)
            saved = call.primitive.saved_positions(at, wanted)
            ctx.save_for_backward(*[x if n in saved else None for n, x in enumerate(tensors)])
        return results

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        wanted = ctx.needs_input_grad[1:]
        if all(cotangent is None for cotangent in cotangents):
            return None, *[None] * len(wanted)
        at, conjugates = _point(ctx, ctx.saved_tensors), list(map(_conjugate, cotangents))
        gradients = ctx.primitive.vjp(at, conjugates, wanted)
        return None, *[
            _conjugate(TORCH.fit(gradient, x)) if is_wanted and gradient is not None else None
            for gradient, x, is_wanted in zip(gradients, at.inputs, wanted, strict=True)
        ]

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        with _compat.forward_mode():  # for the outer level of `jvp` within `jvp`
            at = _point(ctx, [x if x is None else _compat.primal(x) for x in ctx.saved_tensors])
            if not any(map(_is_inexact, at.results)):
                return (None,) * len(at.results)
            found = ctx.primitive.jvp(at, tangents)
            return tuple(
                torch.zeros_like(result) if tangent is None and _is_inexact(result) else tangent
                for tangent, result in zip(found, at.results, strict=True)
            )


def _point(ctx: Any, saved: Sequence[Tensor | None]) -> Point[Any]:
    values = [
        outline if tensor is None else _compat.after_its_transform(tensor)
        for tensor, outline in zip(saved, ctx.outlines, strict=True)
    ]
    return Point(TORCH, values[: ctx.input_count], values[ctx.input_count :], ctx.options)


def _is_inexact(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _conjugate(tensor: Tensor | None) -> Tensor | None:
    """PyTorch's gradients are the conjugates of those that a plain transpose gives."""
    return tensor.conj().resolve_conj() if tensor is not None and tensor.is_complex() else tensor
