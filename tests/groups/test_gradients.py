"""The derivatives of `reduce` and `reduce_by_key`, for each built-in operator on floats."""

import numpy as np
import pytest

from numba_scan import reduce, reduce_by_key
from tests.sort.checks import slow

OPS = ["add", "multiply", "logaddexp", "maximum", slow("minimum"), slow("fmax")]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
OFFSETS, KEYS = [0, 0, 3, 3, 4, 7], [1, 1, 2, 2, 2, 1, 3]
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # PyTorch's, in forward mode


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(params=DEVICES)
def check(request, torch, rng):
    """First and second derivatives, in both modes, for random inputs of these shapes."""

    def run(function, *shapes):
        values = [rng.normal(size=shape) for shape in shapes]
        inputs = [
            torch.tensor(x.tolist(), dtype=torch.float64, device=request.param) for x in values
        ]
        inputs = [x.requires_grad_() for x in inputs]
        assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True)
        assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)

    return run


def gradient(torch, function, values):
    x = torch.tensor(values, dtype=torch.float64, requires_grad=True)
    y = function(x)
    return torch.autograd.grad(y, x, torch.ones_like(y))[0].tolist()


@pytest.mark.parametrize("op", OPS)
def test_rows_and_segments(check, op):
    check(lambda x: reduce(x, op), (5,))
    check(lambda x, s: reduce(x, op, axis=0, initial=s), (3, 4), (4,))
    check(lambda s: reduce(s.new_ones(2, 0), op, initial=s), ())
    check(lambda x: reduce(x, op, offsets=OFFSETS, initial=0.25), (7,))
    check(lambda x: reduce(x, op, offsets=OFFSETS).nan_to_num(0, 0, 0), (2, 7))
    check(lambda x, s: reduce(x, op, axis=0, offsets=OFFSETS, initial=s), (7, 2), (5, 2))


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("size", [None, 0, 2, 6])
def test_runs(check, torch, op, size):
    def totals(x):
        return reduce_by_key(torch.tensor(KEYS, device=x.device), x, op, size=size)[1]

    check(totals, (7,))
    check(totals, (7, 2))


def test_a_maximum_goes_to_the_first_element_that_attains_it(torch, check):
    check(lambda x: reduce(x, "maximum", offsets=[0, 2, 5], return_indices=True)[0], (2, 5))
    assert gradient(torch, lambda x: reduce(x, "maximum"), [1, 3, 3, 2]) == [0, 1, 0, 0]
    assert gradient(torch, lambda x: reduce(x, "maximum"), [1, np.nan, np.inf]) == [0, 1, 0]
    assert gradient(torch, lambda x: reduce(x, "fmax"), [1, np.nan, 0]) == [1, 0, 0]


def test_zeros_and_infinities(torch):
    assert gradient(torch, lambda x: reduce(x, "multiply"), [2, 0, 3]) == [0, 6, 0]
    assert gradient(torch, lambda x: reduce(x, "multiply"), [0, 2, 0]) == [0, 0, 0]
    masked = [-np.inf, 0, 0, -np.inf, -np.inf]
    found = gradient(torch, lambda x: reduce(x, "logaddexp", offsets=[0, 3, 5]), masked)
    assert found == pytest.approx([0, 0.5, 0.5, 0, 0])


@pytest.mark.parametrize("op", ["multiply", "logaddexp"])
def test_runs_that_have_no_room_get_no_gradient(torch, op):
    keys = torch.tensor([1, 2, 2])
    found = gradient(torch, lambda x: reduce_by_key(keys, x, op, size=1)[1], [5, np.nan, np.inf])
    assert found == [1, 0, 0]


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("op", OPS)
def test_jax(rng, device, op):
    jax, check_grads = pytest.importorskip("jax"), pytest.importorskip("jax.test_util").check_grads
    with jax.default_device(jax.devices(device)[0]):
        x = jax.numpy.asarray(rng.permutation(14).reshape(7, 2) / 7 + 0.1, "float32")
        keys, start = jax.numpy.asarray(KEYS), x[0] + 0.05
        by_offsets = jax.jit(lambda x, s: reduce(x, op, axis=0, offsets=OFFSETS, initial=s))
        check_grads(by_offsets, (x, start), order=1, eps=1e-3, atol=2e-2, rtol=2e-2)
        by_keys = jax.jit(lambda x: reduce_by_key(keys, x, op, size=3)[1])
        check_grads(by_keys, (x,), order=1, eps=1e-3, atol=2e-2, rtol=2e-2)
