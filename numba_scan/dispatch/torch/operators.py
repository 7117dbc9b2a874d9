"""The operators `torch.ops.numba_scan.*`, one for each primitive. Importing this registers them."""

import functools
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

from numba_scan.core.primitive import PRIMITIVES, Primitive
from numba_scan.core.rules import Batch
from numba_scan.dispatch import eager
from numba_scan.dispatch.torch import autograd
from numba_scan.dispatch.torch.calls import Call, TracedNumber
from numba_scan.dispatch.torch.encoding import SCHEMA, decode, encode
from numba_scan.dispatch.torch.namespace import TORCH
from numba_scan.interop.torch import _compat

_LIBRARY = torch.library.Library("numba_scan", "DEF")
_TAGS = torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides


def apply(call: Call) -> Sequence[Tensor]:
    tensors, sizes, text = encode(call)
    overloads = _register(call.primitive)
    is_mixed = any(x.is_cuda for x in tensors) and any(x.is_cpu for x in tensors)
    return (overloads.from_host if is_mixed else overloads.default)(tensors, sizes, text)


@functools.cache
def _register(primitive: Primitive[Any]) -> Any:
    # A CUDA graph would replay the values that host tensors had when it was captured. So calls that
    # read any have an overload of their own, which the compiler leaves out of its graphs.
    for suffix, tags in (("", _TAGS), (".from_host", (*_TAGS, torch.Tag.cudagraph_unsafe))):
        name = primitive.name + suffix
        _LIBRARY.define(name + SCHEMA, tags=tags)
        operator = getattr(getattr(torch.ops.numba_scan, primitive.name), suffix[1:] or "default")
        _LIBRARY.impl(name, functools.partial(_run, primitive), "CompositeExplicitAutograd")
        _LIBRARY.impl(name, functools.partial(_differentiate, primitive, operator), "Autograd")
        _LIBRARY.impl(name, functools.partial(_old_vmap, primitive), "Batched")
        qualified = f"numba_scan::{name}"
        torch.library.register_fake(qualified, functools.partial(_fake, primitive), lib=_LIBRARY)
        torch.library.register_vmap(qualified, functools.partial(_vmap, primitive), lib=_LIBRARY)
    return getattr(torch.ops.numba_scan, primitive.name)


def _run(primitive: Primitive[Any], tensors: list[Tensor], *rest: Any) -> Sequence[Tensor]:
    call = decode(primitive, [x.detach() if x.requires_grad else x for x in tensors], *rest)
    inputs = tuple([x.tensor.item() if type(x) is TracedNumber else x for x in call.inputs])
    return eager.apply(primitive, inputs, call.options, (), call.device, None)


def _fake(primitive: Primitive[Any], *arguments: Any) -> list[Tensor]:
    return decode(primitive, *arguments).empty_results()


def _differentiate(
    primitive: Primitive[Any], operator: Any, tensors: list[Tensor], *rest: Any
) -> Sequence[Tensor]:
    if not (_compat.is_intercepted() or any(map(autograd.has_derivative, tensors))):
        with _compat.below_autograd():
            return operator(tensors, *rest)
    backward, forward = torch.is_grad_enabled(), _compat.is_forward_mode_enabled()

    def run(call: Call) -> Sequence[Tensor]:
        # A `Function` turns both modes off, but the outer levels of `torch.func` need them.
        with (
            torch.set_grad_enabled(backward),
            _compat.forward_mode(forward),
            _compat.below_autograd(),
        ):
            return operator(tensors, *rest)

    with _compat.single_level():
        return list(autograd.apply(decode(primitive, tensors, *rest), run))


def _vmap(
    primitive: Primitive[Any], info: Any, axes: Any, tensors: list[Tensor], *rest: Any
) -> tuple[list[Tensor], list[int]]:
    results = _batch(primitive, list(zip(tensors, axes[0], strict=True)), *rest)
    return results, [0] * len(results)


def _old_vmap(primitive: Primitive[Any], tensors: list[Tensor], *rest: Any) -> list[Tensor]:
    results = _batch(primitive, list(map(_compat.from_old_batch, tensors)), *rest)
    return list(map(_compat.to_old_batch, results))


def _batch(
    primitive: Primitive[Any], tensors_and_axes: list[tuple[Tensor, int | None]], *rest: Any
) -> list[Tensor]:
    """Each tensor comes with its batch axis, or None. The results have theirs in front."""
    tensors = [x if axis is None else x.movedim(axis, 0) for x, axis in tensors_and_axes]
    moved = [x for x, (_, axis) in zip(tensors, tensors_and_axes, strict=True) if axis is not None]
    call, size = decode(primitive, tensors, *rest), moved[0].shape[0]
    batched = [any(value is x for x in moved) for value in call.inputs]

    def one_call(pick: Callable[[Tensor], Tensor]) -> Call:
        inputs = [pick(x) if has else x for x, has in zip(call.inputs, batched, strict=True)]
        return call._replace(inputs=tuple(inputs))

    # The arguments must suit each call by itself, and not just the batched one.
    one_call(lambda x: x.new_empty(x.shape[1:])).infer()
    results = primitive.batch(Batch(TORCH, call.inputs, batched, size, call.options))
    if results is None:
        if size == 0:
            raise ValueError(f"cannot map this call of {primitive.name} over an empty batch")
        each = [apply(one_call(itemgetter(index))) for index in range(size)]
        results = [torch.stack(result) for result in zip(*each, strict=True)]
    return list(results)


for _primitive in PRIMITIVES.values():
    _register(_primitive)
