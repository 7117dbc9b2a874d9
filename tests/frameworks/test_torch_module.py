"""`numba_scan.torch`, against the PyTorch functions of the same names."""

import importlib
import math
import subprocess
import sys
from pathlib import Path

import pytest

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


def everything(module, x):
    scans = [getattr(module, name)(x, 1) for name in SCANS]
    return *scans, module.sort(x, 1, True), module.argsort(x), module.topk(x, 2)


@pytest.mark.slow
def test_every_function_compiles_into_one_graph(device):
    x = torch.randn(3, 5, dtype=torch.float64, device=device)
    compiled = torch.compile(everything, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(ours, x), everything(torch, x))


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


def test_a_saved_program_loads_in_a_new_process():
    pytest.importorskip("torch", "2.13")  # which saved it, in a format that older ones cannot read
    saved = Path(__file__).with_name("saved_program.pt2")
    subprocess.run([sys.executable, "-c", LOAD, saved], check=True, timeout=300)


@pytest.mark.parametrize("name", ours.__all__)
def test_numpys_keywords_and_pytorchs_strides(device, name):
    whole = torch.randperm(120, device=device).double().reshape(4, 6, 5) / 50
    for x in (whole.permute(2, 0, 1), whole[:, ::2].transpose(0, 2), whole[:1].expand(3, 6, 5)):
        for extra in (
            [{}, {"descending": True}] if "sort" in name else [{"k": 2} if name == "topk" else {}]
        ):
            found, want = (getattr(module, name)(x=x, axis=1, **extra) for module in (ours, torch))
            torch.testing.assert_close(found, want, check_stride=True)
