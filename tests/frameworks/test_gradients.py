"""PyTorch's autograd, against finite differences and plain PyTorch."""

import numpy as np
import pytest

import numba_scan
from numba_scan import cumsum, linear_recurrence, scan, sort, topk

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
OFFSETS = [0, 0, 3, 3, 4, 7, 7]


@pytest.fixture
def random(device):
    generator = torch.Generator().manual_seed(0)

    def make(*shape, dtype=torch.float64):
        return torch.randn(shape, dtype=dtype, generator=generator).to(device).requires_grad_()

    return make


def check(function, *inputs):
    """The recorded call has the plain call's result, and first and second derivatives that fit."""
    plain = function(*[x.detach() for x in inputs])
    torch.testing.assert_close(function(*inputs), plain)
    assert torch.autograd.gradcheck(function, inputs)
    assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("ends", [{}, {"exclusive": True}, {"include_initial": True}], ids=str)
def test_sums(random, ends, reverse):
    check(lambda x: scan(x, reverse=reverse, **ends), random(2, 5))
    for initial in (random(2), random()):
        check(lambda x, s: scan(x, reverse=reverse, initial=s, **ends), random(2, 5), initial)


@pytest.mark.parametrize("reverse", [False, True])
def test_segmented_sums(random, device, reverse):
    keys = torch.tensor([1, 1, 2, 2, 2, 1, 3], device=device)
    check(lambda x, s: scan(x, keys=keys, initial=s, reverse=reverse), random(7), random())
    options = {"offsets": OFFSETS, "exclusive": True, "reverse": reverse}
    check(lambda x, s: scan(x, initial=s, **options), random(7), random(6))


def test_drop_ins(random, device):
    holes = torch.tensor([0, np.nan, 0, 0, np.nan], device=device)
    check(cumsum, random(2, 5))
    check(cumsum, random())
    check(lambda x: cumsum(a=x, axis=0), random(5, 2))
    check(lambda x: numba_scan.nancumsum(x + holes, 1), random(2, 5))
    check(lambda x: numba_scan.cumulative_sum(x, include_initial=True), random(5))


def test_only_initial_needs_a_gradient(random):
    x = random(2, 5).detach()
    scan(x)
    check(lambda start: scan(x, initial=start), random(2))
    check(lambda start: linear_recurrence(x, x, initial=start), random(2))


def test_a_cast_is_undone(random):
    x = random(5, dtype=torch.float32)
    result = cumsum(x, dtype="float64")
    result.sum().backward()
    assert (result.dtype, x.grad.dtype) == (torch.float64, torch.float32)
    assert x.grad.tolist() == [5, 4, 3, 2, 1]


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("axis", [1, -1])
def test_recurrence(random, axis, reverse):
    def solve(a, b, initial=None):
        return linear_recurrence(a, b, axis=axis, initial=initial, reverse=reverse)

    check(solve, random(2, 3, 3), random(2, 3, 3))
    check(solve, random(2, 3, 3), random(2, 3, 3), random(2, 3))
    check(solve, random(3), random(2, 3, 3), random(3))
    check(lambda a, b: solve(a.mT, b.mT), random(2, 3, 3), random(2, 3, 3))


def test_recurrence_with_scalars(random):
    check(lambda b: linear_recurrence(0.9, b, initial=0.1), random(5))
    check(lambda a: linear_recurrence(a, 0.9), random(5))
    on_host = torch.tensor(0.7, dtype=torch.float64, requires_grad=True)
    check(linear_recurrence, on_host, random(5))


def test_complex_recurrence(random):
    a, start = random(2, 4, dtype=torch.complex128), random(2, dtype=torch.complex128)
    check(lambda a, b, start: linear_recurrence(a, b, initial=start), a, random(2, 4), start)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("length", [1, 2, 6])
def test_recurrence_at_both_ends(random, length, reverse):
    def solve(a, b, initial=None):
        return linear_recurrence(a, b, axis=0, initial=initial, reverse=reverse)

    a = random(length, 2)
    check(solve, a, random(length, 2))
    check(solve, a, random(length, 2), random(2))
    check(lambda b: solve(a.detach(), b), random(length, 2))


@pytest.mark.cuda
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_no_gradient_waits_for_the_gpu():
    x = torch.rand(4, 50, device="cuda", requires_grad=True)
    offsets = torch.tensor([0, 5, 50], device="cuda")

    def step():
        results = [cumsum(x), scan(x, initial=2.0), scan(x[0], offsets=offsets, initial=x[1, :2])]
        results += [linear_recurrence(x, x), linear_recurrence(0.5, x, initial=1.0)]
        results += [linear_recurrence(x, x, initial=x[:, 0]), sort(x), topk(x, 3)[0]]
        return torch.autograd.grad(sum(result.sum() for result in results), x)

    want = step()
    torch.cuda.set_sync_debug_mode("error")
    try:
        got = step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(got, want)


@pytest.mark.parametrize("length", [0, 1])
def test_recurrence_of_hardly_any_steps(random, length):
    a, b, start = random(2, length), random(2, length), random(2)
    linear_recurrence(a, b, initial=start).sum().backward()
    assert torch.equal(a.grad, start.detach()[:, None].expand(2, length))
    assert torch.equal(b.grad, torch.ones_like(b))
    assert torch.equal(start.grad, a.detach().sum(1))


def test_recurrence_promotes_as_numpy_does():
    from numba_scan.api.torch.functions import _result_type

    names = ["bool", "int8", "int16", "int32", "float16", "float32", "float64", "complex64"]
    for first in names[4:]:
        a = torch.empty(1, dtype=getattr(torch, first))
        for second in [*names, 2, 0.5, 1j]:
            b = torch.empty(1, dtype=getattr(torch, second)) if second in names else second
            got = _result_type([b, a], [x for x in (b, a) if torch.is_tensor(x)])
            assert got == getattr(torch, np.result_type(first, second).name)


def test_sort_and_topk(random):
    check(sort, random(2, 5))
    check(lambda x: sort(x, None, descending=True), random(2, 5))
    check(lambda x: topk(x, 2, axis=0)[0], random(5, 2))
    check(lambda x: topk(x, 3, largest=False)[0], random(2, 5))


def test_ties_send_gradients_back_in_stable_order(device):
    x = torch.tensor([2.0, 1, 2, 1, 0], device=device, requires_grad=True)
    (sort(x, offsets=[0, 4, 5]) * torch.arange(5, device=device)).sum().backward()
    assert x.grad.tolist() == [2, 0, 3, 1, 4]


@pytest.mark.parametrize(
    "call",
    [
        numba_scan.cumprod,
        numba_scan.nancumprod,
        numba_scan.cumulative_prod,
        numba_scan.argsort,
        lambda x: scan(x, "maximum"),
        lambda x: scan(x, lambda a, b: a + b),
        lambda x: scan((x.detach(), x), lambda a, b: b),
        lambda x: scan(x.detach(), keys=x),
        lambda x: scan(x.detach(), out=x),
        lambda x: scan(x, out=torch.empty_like(x)),
        lambda x: scan(np.ones(4), initial=x[0]),
        lambda x: cumsum(x, 0, None, torch.empty_like(x)),
        lambda x: cumsum(x, dtype=torch.int64),
        lambda x: cumsum(x, stream=0),
        lambda x: numba_scan.sort_by_key(x.detach(), x),
        lambda x: numba_scan.sort_by_key(np.ones(4), x),
    ],
)
def test_nothing_is_detached_silently(call):
    with pytest.raises(RuntimeError, match="no gradient"):
        call(torch.ones(4, requires_grad=True))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("requires_grad", [False, True])
def test_forward_mode_is_refused(requires_grad):
    from torch.autograd import forward_ad

    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="forward-mode"):
        cumsum(forward_ad.make_dual(torch.ones(4, requires_grad=requires_grad), torch.ones(4)))


def test_without_recording_any_function_takes_a_parameter():
    with torch.no_grad():
        assert numba_scan.cumprod(torch.nn.Parameter(torch.full((3,), 2.0))).tolist() == [2, 4, 8]


def test_errors_keep_their_types(random):
    with pytest.raises(np.exceptions.AxisError):
        cumsum(random(4), 1)
    with pytest.raises(ValueError, match="k must be"):
        topk(random(4), 5)
    with pytest.raises(ValueError, match="offsets must run"):
        scan(random(4), offsets=[0, 3])
    with pytest.raises(ValueError, match="broadcast"):
        linear_recurrence(random(4), random(5))
