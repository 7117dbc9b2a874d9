"""Every use of PyTorch's private parts. `tests/frameworks/test_torch_compat.py` tries each."""

import sys
from typing import Any

import torch
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad

# The public forms of these cost microseconds, of the few that a small call may take. The code that
# PyTorch's compiler generates uses the same ones.
current_stream = getattr(
    torch._C,
    "_cuda_getCurrentRawStream",
    lambda index: torch.cuda.current_stream(index).cuda_stream,
)
empty_on_current_gpu = torch._C._dynamo.guards._empty_strided_cuda

# An `autograd.Function` that acts as the derivative of one of PyTorch's own operators does: on one
# level of `torch.func` at a time. The public class cannot be used inside an operator.
SingleLevelFunction: Any = torch.autograd.function._SingleLevelFunction
single_level = enable_single_level_autograd_function
# A context in which an operator skips its derivative, for the current level only.
below_autograd = torch._C._AutoDispatchBelowAutograd

# Gives something true if `torch.compile` looks at each Python function that this thread calls.
frame_watcher = torch._C._dynamo.eval_frame.get_eval_frame_callback

# Checks a 0-d tensor on its own device, with no wait.
assert_async = torch._assert_async

_included_keys = torch._C._dispatch_tls_local_include_set
_KEYS: Any = torch._C.DispatchKey
_ORDINARY = torch._C.DispatchKeySet(_KEYS.BackendSelect).add(_KEYS.ADInplaceOrView).raw_repr()


def is_intercepted() -> bool:
    """Whether a tracer, a dispatch mode or a transform wants to see this thread's operators."""
    return _included_keys().raw_repr() | _ORDINARY != _ORDINARY


def is_watched() -> bool:
    """`is_intercepted() or in_forward_mode()`, in less time."""
    return _included_keys().raw_repr() | _ORDINARY != _ORDINARY or forward_ad._current_level >= 0


def is_traced() -> bool:
    """Whether operators are being recorded into a program."""
    tracer = sys.modules.get("torch.fx.experimental.proxy_tensor")  # which is slow to import
    return torch.jit.is_tracing() or (tracer is not None and tracer.get_proxy_mode() is not None)


def is_transformed() -> bool:
    """Whether a transform of `torch.func` is running."""
    return torch._C._are_functorch_transforms_active()


def after_its_transform(tensor: torch.Tensor) -> torch.Tensor:
    """`torch.func.vjp` has returned when the backward pass runs, but what it saved is wrapped."""
    return torch._C._functorch.unwrap_if_dead(tensor)


def in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def has_tangent(tensor: torch.Tensor) -> bool:
    """It names the level, which a compiled graph may enter without telling Python."""
    return torch._unpack_dual(tensor, 0).tangent is not None


def primal(tensor: torch.Tensor) -> torch.Tensor:
    """`tensor` without its tangent."""
    return forward_ad.unpack_dual(tensor, level=0).primal


def is_zero_tensor(tensor: torch.Tensor) -> bool:
    """Whether it is one of autograd's zeros, which have no memory."""
    return tensor._is_zerotensor()


def forward_mode(is_on: bool = True) -> Any:
    """A context. PyTorch turns forward mode off in a `Function`, even for the levels outside it."""
    return forward_ad._set_fwd_grad_enabled(is_on)


def is_forward_mode_enabled() -> bool:
    return torch._C._is_fwd_grad_enabled()


def depends_on_data(size: int) -> bool:
    """Whether this is a size whose value the tracer does not know, such as that of `x[mask]`."""
    if not isinstance(size, torch.SymInt):
        return False
    from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols  # and so SymPy

    return has_free_unbacked_symbols(size)


def substitute(size: Any, pairs: list[tuple[Any, Any]]) -> Any:
    """`size`, with the first symbolic integer of each pair replaced by the second."""
    if not depends_on_data(size):
        return size
    formula = size.node.expr.xreplace({old.node.expr: new.node.expr for old, new in pairs})
    return size.node.shape_env.create_symintnode(formula, hint=None)


# `autograd.grad(is_grads_batched=True)` and `jacobian(vectorize=True)` use PyTorch's older vmap.


def from_old_batch(tensor: torch.Tensor) -> tuple[torch.Tensor, int | None]:
    """The whole batch that a tensor stands for and its axis, or else the tensor and None."""
    if not torch._C._functorch.is_legacy_batchedtensor(tensor):
        return tensor, None
    whole = torch._remove_batch_dim(tensor, 1, 1, 0)
    if torch._C._functorch.is_legacy_batchedtensor(whole):
        raise RuntimeError("is_grads_batched and vectorize cannot be nested here; use torch.vmap")
    return whole, 0


def to_old_batch(whole: torch.Tensor) -> torch.Tensor:
    return torch._add_batch_dim(whole, 0, 1)
