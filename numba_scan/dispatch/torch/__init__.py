"""PyTorch's tensors, for all primitives. A call takes the shortest of three ways.

Plain tensors go straight to the kernels. If a derivative is wanted, the call is wrapped in one
`autograd.Function`. If a tracer, a transform or a subclass must see it, it becomes an operator.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from numba_scan import dispatch
from numba_scan.core import dtypes
from numba_scan.core.primitive import Device, Group, Primitive
from numba_scan.dispatch import eager
from numba_scan.dispatch.recall import BY_VALUE
from numba_scan.dispatch.torch import autograd
from numba_scan.dispatch.torch.autograd import has_derivative
from numba_scan.dispatch.torch.calls import Call, as_tensors
from numba_scan.dispatch.torch.namespace import TORCH
from numba_scan.interop.torch import NO_GRADIENT, PLAIN, _compat, our_dtype

TORCH.dispatcher = dispatch.apply
BY_VALUE.add(torch.dtype)


def apply(
    primitive: Primitive[Any], inputs: Group, options: Any, outs: Group, device: Device, stream: Any
) -> Sequence[Any]:
    needs_operator, needs_derivative = _compat.is_intercepted(), _compat.in_forward_mode()
    for value in inputs + outs:
        if value is None:
            continue
        if type(value) in PLAIN:
            if value.requires_grad and torch.is_grad_enabled():
                needs_derivative = True
        elif isinstance(value, Tensor):
            needs_operator = True
    if not (needs_operator or needs_derivative):
        return eager.apply(primitive, inputs, options, outs, device, stream)

    if outs or stream is not None or not (needs_operator or any(map(has_derivative, inputs))):
        _check_unseen(Call(primitive, inputs, options, device), outs)
        with torch.no_grad():
            return eager.apply(primitive, inputs, options, outs, device, stream)
    call = Call(primitive, as_tensors(inputs), options, device)
    if not needs_operator:
        return autograd.apply(call, Call.run)
    from numba_scan.dispatch.torch import operators  # registering them takes time

    return operators.apply(call)


def _check_unseen(call: Call, outs: tuple[Any, ...]) -> None:
    """Check that nothing is lost if PyTorch does not learn of this call."""
    if _compat.is_traced() or _compat.is_transformed():
        raise RuntimeError(
            "a call with out= or stream= cannot be traced or transformed by PyTorch; use the "
            "result that is returned, and choose the stream with torch.cuda.stream"
        )
    if any(map(has_derivative, outs)):
        raise RuntimeError(NO_GRADIENT)
    if any(map(has_derivative, call.inputs)):
        given = [our_dtype(out.dtype) for out in outs if isinstance(out, Tensor)]
        results = call._replace(inputs=as_tensors(call.inputs)).infer(given)
        if any(dtypes.kind(result.dtype) in "fc" for result in results):
            raise RuntimeError(NO_GRADIENT)
