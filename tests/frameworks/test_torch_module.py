"""`numba_scan.torch`, against the PyTorch functions of the same names."""

import importlib
import math
import subprocess
import sys
from pathlib import Path

import pytest

from tests.processes import run_python

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
ours = importlib.import_module("numba_scan.torch")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # PyTorch's own

NAN, INF = math.nan, math.inf
SCANS = ["cumsum", "cumprod", "logcumsumexp", "cummax", "cummin"]
INPUTS = {
    "ties": lambda new: new([[2, 0, 2, -1, -1, 3], [1, 1, 0, 0, -0.0, 1]]),
    "NaN": lambda new: new([[1, NAN, INF, -NAN, 0, -INF], [3, 1, 2, 5, NAN, 4]]),
    "0-d": lambda new: new(2.5),
    "empty rows": lambda new: new([[], []]),
    "no rows": lambda new: new([[1, 2]])[:0],
    "transposed": lambda new: new([[4, 1], [2, 2], [0.5, 7]]).T,
    "strided": lambda new: new([[4, 9, 1, 9, 2], [2, 9, 0.5, 9, 7]])[:, ::2],
}


@pytest.fixture(params=INPUTS)
def x(request, device):
    return INPUTS[request.param](lambda v: torch.tensor(v, dtype=torch.float64, device=device))


def assert_same(function, reference, x, gradients=True):
    x = x.detach().requires_grad_(gradients)
    got, expected = function(x), reference(x)
    assert type(got) is type(expected)
    torch.testing.assert_close(got, expected, equal_nan=True)
    if gradients:
        got, expected = [y if torch.is_tensor(y) else y[0] for y in (got, expected)]
        weights = torch.arange(1.0, got.numel() + 1).to(got).reshape(got.shape)
        torch.testing.assert_close(*[torch.autograd.grad(y, x, weights) for y in (got, expected)])


@pytest.mark.parametrize("dim", [-1, pytest.param(0, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", SCANS)
def test_scans(x, name, dim):
    # Where a product or a logarithm is NaN or infinite, its gradient has no right value.
    gradients = name not in ("cumprod", "logcumsumexp") or bool(x.isfinite().all())
    assert_same(
        lambda x: getattr(ours, name)(x, dim), lambda x: getattr(x, name)(dim), x, gradients
    )
    assert ours.cumsum(x, dim).is_contiguous()


@pytest.mark.parametrize("dim", [-1, 0])
@pytest.mark.parametrize("descending", [False, True])
def test_sorts(x, dim, descending):
    on_host = x.cpu()  # PyTorch's GPU sort puts a NaN with its sign bit set first
    order = {"dim": dim, "descending": descending, "stable": True}

    def stable(x):
        values, indices = x.cpu().sort(**order)
        return torch.return_types.sort((values.to(x.device), indices.to(x.device)))

    assert_same(lambda x: ours.sort(x, dim, descending), stable, x)
    assert torch.equal(ours.argsort(x, **order).cpu(), on_host.argsort(**order))


@pytest.mark.parametrize("largest", [False, True])
def test_topk(x, largest):
    """PyTorch does not say which of equal values it takes, so the indices are a stable sort's."""
    order = x.cpu().argsort(dim=-1, descending=largest, stable=True).to(x.device)
    for k in range(x.shape[-1] + 1) if x.ndim else [1]:
        expected = x.cpu().topk(k, largest=largest).values.to(x.device)
        torch.testing.assert_close(ours.topk(x, k, -1, largest)[0], expected, equal_nan=True)

        def by_sorting(x, indices=order[..., :k] if x.ndim else order):
            return torch.return_types.topk((x.gather(-1, indices), indices))

        assert_same(lambda x, k=k: ours.topk(x, k, largest=largest), by_sorting, x)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "bfloat16"])
def test_result_types(device, dtype):
    x = torch.tensor([1, 0, 3, 1], device=device).to(getattr(torch, dtype))
    for name in ("cumsum", "cumprod", "cummax"):
        torch.testing.assert_close(getattr(ours, name)(x, 0), getattr(torch, name)(x, 0))
    torch.testing.assert_close(ours.sort(x, 0, True), x.sort(dim=0, descending=True, stable=True))
    with torch.autocast(device, torch.bfloat16):
        assert ours.cumsum(x, 0).dtype == torch.cumsum(x, 0).dtype


def test_out_and_errors(device):
    x = torch.tensor([3.0, 1, 2], dtype=torch.float64, device=device)
    values, indices = x.new_empty(0), x.new_empty(0, dtype=torch.int64)
    assert ours.cumsum(x, dim=0, out=values) is values
    assert values.tolist() == [3, 4, 6]
    assert ours.sort(x, out=(values, indices)).indices is indices
    assert (values.tolist(), indices.tolist()) == ([1, 2, 3], [1, 2, 0])
    for module in (ours, torch):
        with pytest.raises(IndexError):
            module.cumsum(x, 1)
        with pytest.raises(RuntimeError, match="out of range"):
            module.topk(x, 4)
        with pytest.raises(RuntimeError, match="out="):
            module.cumsum(x.clone().requires_grad_(), 0, out=values)
        with pytest.raises(TypeError):
            module.cumsum([1, 2], 0)


def assert_as_on_the_cpu(call, *tensors):
    """`call(module, *tensors)`. On a GPU, PyTorch leaves ties and the place of NaN open."""
    got, expected = call(ours, *tensors), call(torch, *[x.cpu() for x in tensors])
    assert type(got) is type(expected)
    assert {y.device for y in ([got] if torch.is_tensor(got) else got)} == {tensors[0].device}
    torch.testing.assert_close(got, expected, equal_nan=True, check_device=False)
    return got, expected


def assert_same_gradient(call, x, *others):
    x = x.detach().requires_grad_()
    got, expected = [
        y if torch.is_tensor(y) else y[0] for y in assert_as_on_the_cpu(call, x, *others)
    ]
    weights = torch.arange(1.0, got.numel() + 1).reshape(got.shape)
    torch.testing.assert_close(*[torch.autograd.grad(y, x, weights.to(y)) for y in (got, expected)])


@pytest.mark.parametrize("dim", [-1, 0])
@pytest.mark.parametrize("keepdim", [False, True])
def test_median_along_a_dim(x, dim, keepdim):
    if x.ndim and not x.size(dim):
        for module in (ours, torch):
            with pytest.raises(IndexError):
                module.median(x, dim, keepdim)
    else:
        assert_same_gradient(lambda module, x: module.median(x, dim, keepdim), x)


def test_median_of_all(x):
    assert_as_on_the_cpu(lambda module, x: module.median(x), x)
    assert_same_gradient(lambda module, x: module.median(x), x)


@pytest.mark.parametrize("tied", [-INF, -2, 0, 2, INF])
def test_the_ties_of_a_median_share_its_derivative(device, tied):
    x = torch.tensor([tied, 5, tied, -5, tied], dtype=torch.float64, device=device)
    assert_same_gradient(lambda module, x: module.median(x), x)
    for transform in (torch.func.jacrev, torch.func.jacfwd):
        assert_as_on_the_cpu(lambda module, x, t=transform: t(module.median)(x), x)
    gradient = torch.func.grad(lambda rows: torch.vmap(ours.median)(rows).sum())(x[None])
    assert (gradient[0, ::2].sum(), gradient[0, 1::2].any()) == (1, False)  # `vmap` picks one tie


@pytest.mark.parametrize("dtype", [torch.float64, torch.int64])
def test_medians_of_long_rows(device, dtype):
    x = torch.randint(50, (3, 3000), generator=torch.manual_seed(0)).to(device, dtype)
    if x.is_floating_point():
        x[1, [70, 2000]] = NAN
    for _ in range(2):  # the second call finds its plan by its arguments
        assert_as_on_the_cpu(lambda module, x: module.median(x=x, axis=1, keepdims=True), x)
        assert_as_on_the_cpu(lambda module, x: module.median(x[0]), x)
    out = x.new_empty(0), x.new_empty(0, dtype=torch.int64)
    assert ours.median(x, 1, out=out).indices is out[1]
    torch.testing.assert_close(out, tuple(ours.median(x, 1)), equal_nan=True)


@pytest.mark.parametrize(("inverse", "counts"), [(0, 0), (1, 0), (0, 1), (1, 1)])
def test_unique(x, inverse, counts):
    wanted = {"return_inverse": bool(inverse), "return_counts": bool(counts)}
    assert_as_on_the_cpu(lambda module, x: module.unique(x, **wanted), x)


@pytest.mark.parametrize("dim", [0, -1])
def test_unique_slices(device, dim):
    x = torch.tensor([[3, 1, 3], [0, 2, 0], [3, 1, 3], [0, 1, 0]], device=device)
    for slices in (x, x[:, 0], x[:0] if dim == 0 else x[:, :0]):
        assert_as_on_the_cpu(lambda module, x: module.unique(x, True, True, True, dim), slices)


@pytest.mark.parametrize(
    "options",
    [{}, {"right": True}, {"side": "right"}, {"side": "left", "out_int32": True}],
    ids=str,
)
def test_searchsorted(device, options):
    def search(module, keys, queries, sorter=None):
        return module.searchsorted(keys, queries, sorter=sorter, **options)

    keys = torch.tensor([[3, 1, 3, INF], [0, -0.0, 2, -INF]], dtype=torch.float64, device=device)
    queries = keys.new_tensor([[3, NAN, INF], [0, -INF, 1]])
    ordered, sorter = keys.sort()
    assert_as_on_the_cpu(search, ordered, queries)
    assert_as_on_the_cpu(search, keys, queries, sorter)
    assert_as_on_the_cpu(search, ordered[0].requires_grad_(), queries)
    assert_as_on_the_cpu(search, ordered[0, :0], queries)
    for number in (3.0, 3.5, 1):
        assert_as_on_the_cpu(lambda module, keys, v=number: search(module, keys, v), ordered[0])
    out = torch.empty(0, dtype=search(ours, ordered, queries).dtype, device=device)
    assert ours.searchsorted(ordered, queries, out=out, **options) is out
    assert torch.equal(out, search(torch, ordered, queries))


def test_searchsorted_rounds_to_a_common_dtype(device):
    tenth = torch.tensor([0.1], dtype=torch.float64, device=device)
    large = torch.tensor([2**24 + 1], device=device)
    pairs = (tenth.float(), tenth), (tenth.float(), tenth[0]), (large, large.float())
    for pair in pairs:
        assert_as_on_the_cpu(lambda module, *both: module.searchsorted(*both, right=True), *pair)
    assert_as_on_the_cpu(lambda module, x: module.searchsorted(x, 2.0**24, right=True), large)


@pytest.mark.parametrize("minlength", [0, 9])
@pytest.mark.parametrize("keys", [[1, 3, 1, 0], [5000, 2], []], ids=str)
def test_bincount(device, keys, minlength):
    x = torch.tensor(keys, dtype=torch.int64, device=device)
    assert_as_on_the_cpu(lambda module, x: module.bincount(x, minlength=minlength), x)
    for weights in (x.float() / 4 - 1, x.double() / 3, x + 1):
        assert_as_on_the_cpu(lambda module, *both: module.bincount(*both, minlength), x, weights)


def test_bincounts_weights_have_a_gradient(device):
    x = torch.tensor([2, 0, 2], device=device)
    weights = torch.ones(3, device=device, requires_grad=True)
    ours.bincount(x, weights).backward(weights.new_tensor([5, 6, 7]))
    assert weights.grad.tolist() == [7, 5, 7]


@pytest.mark.parametrize("dim", [None, 0, -1])
def test_repeat_interleave(x, dim):
    dim = dim if x.ndim else None
    count = x.numel() if dim is None else x.size(dim)
    uneven = (torch.arange(count, device=x.device) + 2) % 3
    two = uneven.new_tensor(2)
    for size in (None, 2 * count):
        assert_same_gradient(lambda m, x, n=size: m.repeat_interleave(x, 2, dim, output_size=n), x)
    for repeats, total in (uneven, int(uneven.sum())), (two, 2 * count), (two[None], 2 * count):
        for size in (None, total):
            assert_same_gradient(
                lambda m, x, r, n=size: m.repeat_interleave(x, r, dim, output_size=n), x, repeats
            )


@pytest.mark.parametrize("dtype", [torch.int64, pytest.param(torch.int32, marks=pytest.mark.slow)])
def test_repeat_interleave_of_counts_alone(device, dtype):
    counts = torch.tensor([2, 0, 3], dtype=dtype, device=device)
    assert_as_on_the_cpu(lambda module, r: module.repeat_interleave(r), counts)
    assert_as_on_the_cpu(lambda m, r: m.repeat_interleave(repeats=r, output_size=5), counts)


def test_repeat_interleave_under_vmap(device):
    def mapped(module, x, repeats):
        return torch.vmap(lambda row: module.repeat_interleave(row, repeats, output_size=3))(x)

    x = torch.tensor([[4, 5], [6, 7]], device=device)
    assert_as_on_the_cpu(mapped, x, x.new_tensor([1, 2]))


def test_a_wrong_output_size():
    """Only on the CPU. On a GPU it is a device assertion, as it is in PyTorch."""
    for module in (ours, torch):
        for size in (2, 4):
            with pytest.raises(RuntimeError, match="size"):
                module.repeat_interleave(torch.tensor([1, 2]), output_size=size)


BAD_CALLS = {
    "median, no such dim": (IndexError, lambda m, x: m.median(x, 1)),
    "median, keepdim alone": (TypeError, lambda m, x: m.median(x, keepdim=True)),
    "median, complex": (RuntimeError, lambda m, x: m.median(x * 1j)),
    "unique, no such dim": (IndexError, lambda m, x: m.unique(x, dim=1)),
    "unique, backward": (
        RuntimeError,
        lambda m, x: m.unique(x.double().requires_grad_()).sum().backward(),
    ),
    "search, a list": (TypeError, lambda m, x: m.searchsorted(x, [1])),
    "search, other rows": (RuntimeError, lambda m, x: m.searchsorted(x[None], x)),
    "search, no such side": (RuntimeError, lambda m, x: m.searchsorted(x, x, side="up")),
    "search, both sides": (
        RuntimeError,
        lambda m, x: m.searchsorted(x, x, side="left", right=True),
    ),
    "search, short sorter": (RuntimeError, lambda m, x: m.searchsorted(x, x, sorter=x[:1])),
    "search, wrong out": (RuntimeError, lambda m, x: m.searchsorted(x, x, out=x.int())),
    "bincount, negative": (RuntimeError, lambda m, x: m.bincount(-x)),
    "bincount, floats": (RuntimeError, lambda m, x: m.bincount(x.double())),
    "bincount, rows": (RuntimeError, lambda m, x: m.bincount(x[None])),
    "bincount, few weights": (RuntimeError, lambda m, x: m.bincount(x, x[1:])),
    "bincount, minlength": (RuntimeError, lambda m, x: m.bincount(x, minlength=-1)),
    "repeat, negative": (RuntimeError, lambda m, x: m.repeat_interleave(x, -x)),
    "repeat, negative int": (RuntimeError, lambda m, x: m.repeat_interleave(x, -1)),
    "repeat, few counts": (RuntimeError, lambda m, x: m.repeat_interleave(x, x[1:])),
    "repeat, a float": (TypeError, lambda m, x: m.repeat_interleave(x, 2.0)),
    "repeat, rows of counts": (RuntimeError, lambda m, x: m.repeat_interleave(x[None])),
    "repeat, dim alone": (TypeError, lambda m, x: m.repeat_interleave(x, dim=0)),
    "repeat, no such dim": (IndexError, lambda m, x: m.repeat_interleave(x, 2, 1)),
    "repeat, output_size": (RuntimeError, lambda m, x: m.repeat_interleave(x, 2, output_size=5)),
}


@pytest.mark.parametrize("name", BAD_CALLS)
def test_kinds_of_error(device, name):
    error, call = BAD_CALLS[name]
    for module, place in (ours, device), (torch, "cpu"):
        with pytest.raises(error):
            call(module, torch.tensor([0, 1, 2], device=place))


def everything(module, x, counts):
    """All calls whose shapes do not depend on the data."""
    scans = [getattr(module, name)(x, 1) for name in SCANS]
    ordered = module.sort(x, 1).values
    return (
        *scans,
        module.sort(x, 1, True),
        module.argsort(x),
        module.topk(x, 2),
        module.median(x),
        module.median(x, 1),
        module.searchsorted(ordered, x.float(), right=True, out_int32=True),
        module.searchsorted(ordered[0], 0.25),
        module.searchsorted(counts[:2], 0.25),
        module.repeat_interleave(x, 2, 1),
        module.repeat_interleave(x, counts, 0, output_size=5),
        module.repeat_interleave(counts, output_size=5),
    )


@pytest.mark.slow
@pytest.mark.parametrize("dynamic", [False, True])
def test_every_function_compiles_into_one_graph(device, dynamic):
    x = torch.randn(3, 5, dtype=torch.float64, device=device, requires_grad=True)
    counts = torch.tensor([0, 3, 2], device=device)
    compiled = torch.compile(everything, fullgraph=True, backend="aot_eager", dynamic=dynamic)
    results = compiled(ours, x, counts), everything(torch, x, counts)
    torch.testing.assert_close(*results)
    firsts = [[y if torch.is_tensor(y) else y[0] for y in each] for each in results]
    losses = [sum(y.square().sum() for y in each if y.requires_grad) for each in firsts]
    torch.testing.assert_close(*[torch.autograd.grad(loss, x) for loss in losses])


@pytest.mark.slow
def test_lengths_that_depend_on_the_data_break_the_graph(device):
    def counted(module, x):
        return module.bincount(x + 1, x / 2), module.unique(x), module.repeat_interleave(x)

    x = torch.tensor([3, 0, 3], device=device)
    compiled = torch.compile(counted, backend="aot_eager")
    torch.testing.assert_close(compiled(ours, x), counted(torch, x))


# `saved_program.pt2` is `torch.export.save` of a module with this body, exported for an `x` of
# shape (2, any) and `offsets` of shape (3,). Users have such files, so it must keep loading.
#
#     h = linear_recurrence(0.5, x, offsets=offsets, initial=1.0)
#     return scan(h, "maximum", reverse=True), sort(h), topk(h, 1).indices, cumsum(h, dtype="f8")
LOAD = """
import sys, torch, numba_scan.torch
x = torch.tensor([[4, 0, 1], [0, 2, 8]], dtype=torch.float64)
results = torch.export.load(sys.argv[1]).module()(x, torch.tensor([0, 2, 3]))
assert [result.tolist() for result in results] == [
    [[4.5, 2.25, 1.5], [8.5, 8.5, 8.5]],
    [[1.5, 2.25, 4.5], [0.5, 2.25, 8.5]],
    [[0], [2]],
    [4.5, 6.75, 8.25, 8.75, 11, 19.5],
], results
"""


def test_it_may_be_imported_before_pytorch():
    script = "import numba_scan.torch as ours, torch; print(ours.cumsum(torch.ones(2), 0).tolist())"
    assert run_python(script) == "[1.0, 2.0]\n"


def test_a_saved_program_loads_in_a_new_process():
    pytest.importorskip("torch", "2.13")  # which saved it, in a format that older ones cannot read
    saved = Path(__file__).with_name("saved_program.pt2")
    subprocess.run([sys.executable, "-c", LOAD, saved], check=True, timeout=300)


@pytest.mark.parametrize("name", [*SCANS, "sort", "argsort", "topk"])
def test_numpys_keywords_and_pytorchs_strides(device, name):
    whole = torch.randperm(120, device=device).double().reshape(4, 6, 5) / 50
    for x in (whole.permute(2, 0, 1), whole[:, ::2].transpose(0, 2), whole[:1].expand(3, 6, 5)):
        for extra in (
            [{}, {"descending": True}] if "sort" in name else [{"k": 2} if name == "topk" else {}]
        ):
            found, want = (getattr(module, name)(x=x, axis=1, **extra) for module in (ours, torch))
            torch.testing.assert_close(found, want, check_stride=True)
