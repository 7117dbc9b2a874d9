"""PyTorch's autograd, against finite differences and plain PyTorch."""

import gc
import weakref

import numpy as np
import pytest

import numba_scan
from numba_scan import cumprod, cumsum, linear_recurrence, scan, sort, sort_by_key, topk

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # PyTorch's, in forward mode
OFFSETS = [0, 0, 3, 3, 4, 7, 7]
KEYS = [1, 1, 2, 2, 2, 1, 3]
OPS = ["add", "multiply", "logaddexp", "maximum"]
OPS += [pytest.param(op, marks=pytest.mark.slow) for op in ("minimum", "fmax", "fmin")]


@pytest.fixture
def random(device):
    generator = torch.Generator().manual_seed(0)

    def make(*shape, dtype=torch.float64):
        return torch.randn(shape, dtype=dtype, generator=generator).to(device).requires_grad_()

    return make


def check(function, *inputs):
    """The recorded call has the plain call's result, and first and second derivatives that fit."""
    plain = function(*[x.detach() for x in inputs])
    torch.testing.assert_close(function(*inputs), plain, check_stride=True, equal_nan=True)
    assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True, check_fwd_over_rev=True)


def gradient(function, values, device, upstream=None):
    x = torch.tensor(values, dtype=torch.float64, device=device, requires_grad=True)
    y = function(x)
    weights = torch.ones_like(y) if upstream is None else y.new_tensor(upstream)
    return torch.autograd.grad(y, x, weights)[0].tolist()


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("ends", [{}, {"exclusive": True}, {"include_initial": True}], ids=str)
def test_scans(random, op, ends, reverse):
    def finite(x, initial=None):  # an exclusive scan may start with an infinity
        return scan(x, op, reverse=reverse, initial=initial, **ends).nan_to_num(0, 0, 0)

    check(finite, random(2, 5))
    check(finite, random(2, 5), random(2))
    check(finite, random(2, 5), random())
    check(lambda x: finite(x, 0.25), random(2, 5))


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("exclusive", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_segmented_scans(random, device, op, reverse, exclusive):
    keys, options = torch.tensor(KEYS, device=device), {"reverse": reverse, "exclusive": exclusive}
    check(lambda x, s: scan(x, op, keys=keys, initial=s, **options), random(2, 7), random(2, 1))
    check(lambda x, s: scan(x, op, offsets=OFFSETS, initial=s, **options), random(2, 7), random(6))


@pytest.mark.parametrize("reverse", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_matrix_recurrences(random, reverse):
    def solve(A, b, initial=None, **options):
        return numba_scan.matrix_recurrence(A, b, initial=initial, reverse=reverse, **options)

    check(solve, random(4, 2, 2), random(4, 2))
    check(solve, random(2, 2), random(3, 4, 2), random(2))
    check(lambda *x: solve(*x, offsets=OFFSETS), random(7, 2, 2), random(7, 2), random(6, 2))


def test_products_with_zeros(device):
    assert gradient(cumprod, [2, 0, 3, 5], device) == [1, 38, 0, 0]
    assert gradient(cumprod, [2, 0, 3, 0, 5], device) == [1, 8, 0, 0, 0]
    x = torch.tensor([[0, 2, 0, 3.0], [4, 0, 5, 0.5]], dtype=torch.float64, device=device)
    check(lambda x: cumprod(x, 1), x.requires_grad_())


def test_an_exclusive_scan_does_not_depend_on_its_last_element(device):
    assert gradient(lambda x: scan(x, "multiply", exclusive=True), [2, 3, np.nan], device) == [
        4,
        2,
        0,
    ]


def test_logaddexp_with_infinities(device):
    def running(x):
        return scan(x, "logaddexp")

    got = gradient(running, [-np.inf, -np.inf, 0, -np.inf, 0], device)
    assert got == pytest.approx([0, 0, 2.5, 0, 0.5])
    assert gradient(running, [0, 0, np.inf, 1], device, [1, 1, 0, 0]) == pytest.approx(
        [1.5, 0.5, 0, 0]
    )


def test_a_maximum_goes_to_the_last_element_that_attains_it(device):
    values = [1, 3, 3, 2, np.nan, 5, np.nan]
    expected = gradient(lambda x: x.cummax(0).values, values, device)
    assert (
        gradient(lambda x: scan(x, "maximum"), values, device) == expected == [1, 1, 2, 0, 2, 0, 1]
    )


def test_drop_ins(random, device):
    holes = torch.tensor([0, np.nan, 0, 0, np.nan], device=device)
    check(cumsum, random(2, 5))
    check(cumsum, random())
    check(lambda x: cumsum(a=x, axis=0), random(5, 2))
    check(lambda x: numba_scan.nancumsum(x + holes, 1), random(2, 5))
    check(lambda x: numba_scan.nancumprod(x + holes), random(2, 5))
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
@pytest.mark.parametrize("axis", [pytest.param(1, marks=pytest.mark.slow), -1])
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


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("segments", [{"offsets": OFFSETS}, {"keys": np.array(KEYS)}], ids=list)
def test_packed_recurrence(random, device, segments, reverse):
    if "keys" in segments:
        segments = {"keys": torch.as_tensor(segments["keys"], device=device)}

    def solve(a, b, initial=None):
        return linear_recurrence(a, b, initial=initial, reverse=reverse, **segments)

    check(solve, random(2, 7), random(2, 7))
    check(solve, random(2, 7), random(2, 7), random(2, 6 if "offsets" in segments else 1))
    check(lambda b, initial: solve(0.5, b, initial), random(2, 7), random())


def test_no_nan_crosses_a_boundary_backwards(random):
    a, b = random(7), random(7)
    poison = torch.tensor([0, 0, 0, np.nan, 0, 0, 0], device=a.device)
    h = linear_recurrence(a + poison, b + poison, offsets=OFFSETS)
    for each in torch.autograd.grad(h, (a, b), 1 + poison.double()):
        assert each[[0, 1, 2, 4, 5, 6]].isfinite().all()


@pytest.mark.slow
def test_complex_scans(random):
    z = random(2, 4, dtype=torch.complex128)
    check(lambda z: cumprod(z, 1), z)
    check(lambda x, start: scan(x, initial=start, dtype="complex128"), random(2, 4), z[:, 0])


@pytest.mark.slow
def test_complex_recurrence(random):
    a, start = random(2, 4, dtype=torch.complex128), random(2, dtype=torch.complex128)
    check(lambda a, b, start: linear_recurrence(a, b, initial=start), a, random(2, 4), start)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("length", [1, 2, 6])
def test_recurrence_at_both_ends(random, length, reverse):
    def solve(a, b, initial=None):
        return linear_recurrence(a, b, axis=0, initial=initial, reverse=reverse)

    a = random(length)
    check(solve, a, random(length))
    check(solve, a, random(length), random())
    check(lambda b: solve(a.detach(), b), random(length))


@pytest.mark.parametrize("op", ["add", "multiply", "logaddexp", "maximum"])
def test_scans_of_nothing(random, op):
    x, start = random(2, 0), random(2)
    scan(x, op, initial=start, include_initial=True).sum().backward()
    scan(x, op, initial=start).sum().backward()
    assert (x.grad.shape, start.grad.tolist()) == ((2, 0), [1, 1])


def test_a_sum_may_be_changed_in_place(random):
    x = random(3)
    y = cumsum(x).mul_(2)
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [6, 4, 2]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        cumprod(x).mul_(2).sum().backward()


def test_tensors_go_with_other_arrays(random):
    start, b = random().cpu(), random(4).cpu()
    check(lambda start: torch.as_tensor(scan(np.arange(4.0), initial=start)), start)
    check(lambda b: linear_recurrence([0.5, 2, 3, 4], b, offsets=np.array([0, 1, 4], ">i4")), b)
    assert isinstance(scan(np.ones(4), offsets=torch.tensor([0, 1, 4])), np.ndarray)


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


def test_sort_and_topk(random):
    check(sort, random(2, 5))
    check(lambda x: sort(x, None, descending=True), random(2, 5))
    check(lambda x: sort(x, return_indices=True), random(2, 5))
    check(sort_by_key, random(2, 5), random(2, 5, 2))
    keys = random(5).detach()
    check(lambda x: sort_by_key(keys, (x, keys), offsets=[0, 2, 5])[1][0], random(5))
    check(lambda x: topk(x, 2, axis=0)[0], random(5, 2))
    check(lambda x: topk(x, 3, largest=False)[0], random(2, 5))


def test_ties_send_gradients_back_in_stable_order(device):
    x = torch.tensor([2.0, 1, 2, 1, 0], device=device, requires_grad=True)
    (sort(x, offsets=[0, 4, 5]) * torch.arange(5, device=device)).sum().backward()
    assert x.grad.tolist() == [2, 0, 3, 1, 4]


@pytest.mark.parametrize(
    "call",
    [
        lambda x: scan(x.detach(), out=x),
        lambda x: scan(np.ones(4), out=x),
        lambda x: scan(x, out=torch.empty_like(x)),
        lambda x: cumsum(x, 0, None, torch.empty_like(x)),
        lambda x: cumsum(x, stream=0),
    ],
)
def test_out_and_stream_detach_nothing_silently(call):
    with pytest.raises(RuntimeError, match="no gradient"):
        call(torch.ones(4, requires_grad=True))
    with torch.autograd.forward_ad.dual_level(), pytest.raises(RuntimeError, match="no gradient"):
        call(torch.autograd.forward_ad.make_dual(torch.ones(4), torch.ones(4)))


def test_indices_need_no_gradient():
    x = torch.tensor([3.0, 1, 2], requires_grad=True)
    assert numba_scan.argsort(x).tolist() == [1, 2, 0]
    assert numba_scan.argsort(x, out=torch.empty(3, dtype=torch.int64)).tolist() == [1, 2, 0]


def test_without_recording_any_function_takes_a_parameter():
    with torch.no_grad():
        assert numba_scan.cumprod(torch.nn.Parameter(torch.full((3,), 2.0).double())).tolist() == [
            2,
            4,
            8,
        ]


def test_errors_keep_their_types(random):
    with pytest.raises(np.exceptions.AxisError):
        cumsum(random(4), 1)
    with pytest.raises(ValueError, match="k must be"):
        topk(random(4), 5)
    with pytest.raises(ValueError, match="offsets must run"):
        scan(random(4), offsets=[0, 3])
    with pytest.raises(ValueError, match="broadcast"):
        linear_recurrence(random(4), random(5))


def test_only_what_the_backward_pass_reads_stays_alive(random):
    x = random(4) * 2
    y, z = cumsum(x), cumprod(x + 1)
    references = weakref.ref(x), weakref.ref(z)
    gc.disable()  # so that a cycle would show
    try:
        del x, z
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()
    assert y.requires_grad
