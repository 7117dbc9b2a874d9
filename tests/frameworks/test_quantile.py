"""Derivatives and batches of `median` and `quantile`, and Dask arrays."""

import numpy as np
import pytest

from numba_scan import median, quantile

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # PyTorch's, in forward mode
X = np.random.default_rng(0).standard_normal((3, 4, 5))
CALLS = {
    "median": median,
    "odd": lambda x: median(x, -1, keepdims=True),
    "axes apart": lambda x: quantile(x, [0.1, 0.5, 0.95, 1.0], (2, 0)),
    "table": lambda x: quantile(x, [[0.3, 0.6], [0.0, 0.4]], 1, keepdims=True, method="midpoint"),
    "nearest": lambda x: quantile(x, 0.7, 0, method="nearest"),
}
each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


@each_call
def test_pytorch(device, call):
    torch = pytest.importorskip("torch")
    x = torch.tensor(X, device=device, requires_grad=True)
    checks = {"fast_mode": True, "check_batched_grad": True}
    assert torch.autograd.gradcheck(call, x, check_forward_ad=True, **checks)
    assert torch.autograd.gradgradcheck(
        lambda x: call(x) ** 2, x, check_fwd_over_rev=True, **checks
    )
    batch, gradient = torch.stack([x, -x, x * x]), torch.func.grad(lambda x: call(x).square().sum())
    for function in (call, gradient):
        expected = torch.stack([function(each) for each in batch])
        torch.testing.assert_close(torch.vmap(function)(batch), expected)


@pytest.mark.slow
@each_call
def test_jax(device, call):
    jax = pytest.importorskip("jax")
    from jax.test_util import check_grads

    with jax.enable_x64():
        x = jax.device_put(X, jax.devices(device)[0])
        check_grads(jax.jit(lambda x: call(x) ** 2), (x,), order=2, eps=1e-6)
        found = jax.vmap(call)(jax.numpy.stack([x, -x]))
    np.testing.assert_array_equal(found, [call(X), call(-X)])


@pytest.mark.parametrize("length", [8, 4000, 100_000])
def test_ties_follow_a_stable_sort(device, length):
    torch = pytest.importorskip("torch")
    x = torch.tensor(np.arange(length) % 2, dtype=torch.float32, device=device, requires_grad=True)
    median(x).backward()  # of the last 0 and the first 1
    expected = np.zeros(length)
    expected[[length - 2, 1]] = 0.5
    np.testing.assert_array_equal(x.grad.cpu(), expected)


def test_nothing_to_differentiate(device):
    torch = pytest.importorskip("torch")
    x = torch.ones((2, 3), device=device, requires_grad=True)
    quantile(x, [], 1).sum().backward()
    assert x.grad.tolist() == [[0] * 3] * 2


@pytest.mark.slow
@each_call
def test_dask(call):
    da = pytest.importorskip("dask.array")
    chunks = -1 if call is median else (-1, 3, -1) if call is CALLS["axes apart"] else 2
    found = call(da.from_array(X, chunks))
    assert (found.shape, found.dtype) == (call(X).shape, X.dtype)
    np.testing.assert_array_equal(found.compute(), call(X), strict=True)
    with pytest.raises(ValueError, match=r"rechunk\({0: -1, 1: -1, 2: -1}\)"):
        median(da.from_array(X, 2))
