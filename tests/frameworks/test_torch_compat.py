"""PyTorch's private parts still do what `interop/torch/_compat.py` expects of them.

Those that make an operator differentiable, batched or symbolic are tried in `test_transforms.py`
and `test_compile.py`.
"""

import importlib

import pytest

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
compat = importlib.import_module("numba_scan.interop.torch._compat")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # PyTorch's own


def test_it_notices_whatever_watches_operators():
    from torch.fx.experimental.proxy_tensor import make_fx
    from torch.utils.flop_counter import FlopCounterMode

    def seen_under(wrap):
        seen = []

        def function(x):
            seen.append((compat.is_intercepted(), compat.is_traced(), compat.is_transformed()))
            return x + 1

        wrap(function)(torch.ones(2))
        return seen[0]

    def counted(function):
        def call(x):
            with FlopCounterMode(display=False):
                return function(x)

        return call

    for plain in (torch.no_grad(), torch.inference_mode(), torch.autocast("cpu")):
        assert seen_under(plain) == (False, False, False)
    assert seen_under(counted) == (True, False, False)
    assert seen_under(make_fx) == (True, True, False)
    assert seen_under(lambda f: lambda x: torch.jit.trace(f, x)) == (True, True, False)
    assert seen_under(torch.vmap) == (True, False, True)


def test_forward_mode():
    forward_ad = torch.autograd.forward_ad
    assert not compat.in_forward_mode()
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(torch.ones(2), torch.ones(2))
        assert compat.in_forward_mode()
        assert forward_ad.unpack_dual(compat.primal(dual)).tangent is None
        with compat.forward_mode(False):
            assert not compat.is_forward_mode_enabled()


@pytest.mark.cuda
def test_streams_and_allocation():
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        assert compat.current_stream(stream.device_index) == stream.cuda_stream
    tensor = compat.empty_on_current_gpu((2, 3), (1, 2), torch.int16)
    assert (tensor.is_cuda, tensor.stride(), tensor.dtype) == (True, (1, 2), torch.int16)
