"""`torch.func`, against loops and against PyTorch's own functions."""

import numpy as np
import pytest

from numba_scan import argsort, cumprod, cumsum, linear_recurrence, scan, sort, sort_by_key, topk

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # PyTorch's, in forward mode
OFFSETS = [0, 2, 2, 5]
CALLS = {  # of x with shape (3, 5), and y with shape (5,)
    "flattened": lambda x, y: cumsum(x) * y[0],
    "initial": lambda x, y: scan(x, "multiply", initial=y[:3], include_initial=True),
    "scalar initial": lambda x, y: scan(x, "logaddexp", initial=y[0], reverse=True),
    "segments": lambda x, y: scan(x, "maximum", offsets=OFFSETS, initial=y[:3]),
    "own keys": lambda x, y: scan(x, keys=y > 0),
    "recurrence": lambda x, y: linear_recurrence(y, x),
    "packed": lambda x, y: linear_recurrence(0.5, x, offsets=OFFSETS, initial=y[:3]),
    "sort": lambda x, y: sort(x, None) + sort(y)[0],
    "sort_by_key": lambda x, y: sort_by_key(y, x.T, offsets=OFFSETS)[1],
    "argsort": lambda x, y: x[:, argsort(y, offsets=OFFSETS)],
    "topk": lambda x, y: topk(x * y, 2, axis=0).values,
}


@pytest.fixture
def random(device):
    torch.manual_seed(0)
    return lambda *shape: torch.randn(shape, dtype=torch.float64, device=device)


@pytest.mark.parametrize("axes", [(1, 0), (1, None), (None, 0)], ids=str)
@pytest.mark.parametrize("name", CALLS)
def test_vmap_matches_a_loop(random, name, axes):
    x, y = random(3, 4, 5), random(4, 5)
    batch = x if axes[0] else x[:, 0], y if axes[1] == 0 else y[0]
    each = [CALLS[name](x[:, i * bool(axes[0])], y[i * (axes[1] == 0)]) for i in range(4)]
    torch.testing.assert_close(torch.vmap(CALLS[name], axes)(*batch), torch.stack(each))


@pytest.mark.parametrize("name", CALLS)
def test_jacobians_match_autograd(random, name):
    inputs = random(3, 5), random(5)
    expected = torch.autograd.functional.jacobian(CALLS[name], inputs)
    for jacobian in (torch.func.jacrev, torch.func.jacfwd):
        torch.testing.assert_close(jacobian(CALLS[name], (0, 1))(*inputs), expected)
    vectorized = torch.autograd.functional.jacobian(CALLS[name], inputs, vectorize=True)
    torch.testing.assert_close(vectorized, expected)


@pytest.mark.parametrize("outer", ["jacrev", "jacfwd"])
@pytest.mark.parametrize("inner", ["jacrev", "jacfwd"])
def test_transforms_nest(random, outer, inner):
    def second(function):
        return getattr(torch.func, outer)(getattr(torch.func, inner)(function))

    x = random(4)
    torch.testing.assert_close(second(cumprod)(x), second(lambda x: x.cumprod(0))(x))


def test_vmap_takes_a_custom_operator(random):
    x = random(3, 5)
    got = torch.vmap(lambda row: scan(row, lambda a, b: a + b))(x)
    torch.testing.assert_close(got, x.cumsum(1))


def test_each_call_of_a_batch_is_checked(random):
    x = random(3, 5)
    with pytest.raises(np.exceptions.AxisError):
        torch.vmap(lambda row: cumsum(row, -2))(x)
    with pytest.raises(ValueError, match="initial has shape"):
        torch.vmap(lambda row: scan(row, initial=x[:, 0]))(x)
    with pytest.raises(ValueError, match="offsets must run"):
        torch.vmap(lambda row: sort(row, offsets=[0, 2]))(x)
