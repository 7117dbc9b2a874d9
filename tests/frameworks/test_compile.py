"""The custom operators under `torch.compile` and in CUDA graphs."""

import subprocess
import sys

import pytest

import numba_scan
from numba_scan import cumsum, linear_recurrence, scan, sort, topk

torch = pytest.importorskip("torch", reason="PyTorch is not installed")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
    torch.compiler.reset()


def by_loop(a, b, *, axis, initial):
    states = [initial]
    for factor, term in zip(a.unbind(axis), b.unbind(axis), strict=True):
        states.append(factor * states[-1] + term)
    return torch.stack(states[1:], axis)


class GatedRecurrence(torch.nn.Module):
    def __init__(self, width=8):
        super().__init__()
        self.gate, self.term = torch.nn.Linear(width, width), torch.nn.Linear(width, width)
        self.start = torch.nn.Parameter(torch.randn(width))

    def forward(self, x, solve=linear_recurrence):
        keep = self.gate(x).sigmoid()
        return solve(keep, (1 - keep) * self.term(x), axis=1, initial=self.start).square().sum()


def gradients(model, loss):
    return torch.autograd.grad(loss, list(model.parameters()))


@pytest.mark.parametrize("backend", [None, "aot_eager"])
def test_a_recurrent_model_has_the_gradients_of_a_loop(device, backend):
    check_model(device, backend, (40, 70, 90))


@pytest.mark.cuda
def test_a_recurrent_model_under_the_default_compiler():
    check_model("cuda", "inductor", (40,))


def check_model(device, backend, lengths):
    model = GatedRecurrence().to(device)
    ours = torch.compile(model, fullgraph=True, backend=backend) if backend else model
    for length in lengths:  # the second one makes the length symbolic
        x = torch.randn(3, length, 8, device=device)
        got, expected = gradients(model, ours(x)), gradients(model, model(x, by_loop))
        torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-4)


def everything(x, offsets):
    flat, fixed = x.flatten(), x.detach()
    return (
        cumsum(x, 1),
        numba_scan.nancumsum(x),
        numba_scan.cumulative_sum(x, axis=-1, include_initial=True),
        scan(flat, offsets=offsets, initial=1.5, reverse=True),
        linear_recurrence(0.5, x),
        sort(x, descending=True),
        topk(x, 3),
        sort(fixed),
        numba_scan.cumprod(fixed, 1),
        numba_scan.argsort(fixed),
        numba_scan.sort_by_key(fixed, (fixed,)),
        cumsum(fixed > 0),
    )


def test_every_function_compiles_into_one_graph(device):
    x = torch.randn(4, 6, device=device, requires_grad=True)
    offsets = torch.tensor([0, 5, 24], device=device)
    got = torch.compile(everything, fullgraph=True, backend="aot_eager")(x, offsets)
    torch.testing.assert_close(got, everything(x.detach(), offsets))

    def slope(results):
        return torch.autograd.grad(sum(y.square().sum() for y in (*results[:6], results[6][0])), x)

    torch.testing.assert_close(slope(got), slope(everything(x, offsets)))


def test_what_no_operator_does_runs_between_graphs(device):
    def function(x):
        return scan(x + 1, out=torch.empty_like(x)) * 2

    x = torch.arange(5.0, device=device)
    assert torch.compile(function, backend="eager")(x).tolist() == [2, 6, 12, 20, 30]


def test_the_operators_describe_their_results_truly(device):
    from numba_scan.api.torch import operators

    x = torch.randn(6, 4, device=device).T
    order, where = (1, False, None, None), (None, None)
    for operator, arguments in (
        (operators.scan, (x, "add", 1, None, True, False, False, None, None, None, *where)),
        (operators.linear_recurrence, (x[0], x, None, 1, False, *where)),
        (operators.recurrence_adjoint, (x, x, None, None, 1, False, *where)),
        (operators.recurrence_adjoint, (x, x, x, None, 1, False, *where)),
        (operators.sort, (x, [], *order, *where)),
        (operators.argsort, (x, torch.int64, *order, *where)),
        (operators.topk, (x, 2, 1, True, *where)),
    ):
        torch.library.opcheck(operator, arguments, test_utils=("test_schema", "test_faketensor"))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_export_and_tracing_record_the_call():
    class Sums(torch.nn.Module):
        def forward(self, x):
            return cumsum(x)

    example, x = torch.zeros(3), torch.ones(3)
    assert torch.export.export(Sums(), (example,)).module()(x).tolist() == [1, 2, 3]
    assert torch.jit.trace(Sums(), example)(x).tolist() == [1, 2, 3]


def test_the_first_call_of_a_process_may_be_compiled():
    program = """if True:
        import numba_scan, torch
        sums = torch.compile(lambda x: numba_scan.cumsum(x), fullgraph=True, backend="eager")
        assert sums(torch.ones(3)).tolist() == [1, 2, 3]
        with torch.compiler.set_stance("fail_on_recompile"):
            assert numba_scan.cumsum(torch.ones(3)).tolist() == sums(torch.ones(3)).tolist()
    """
    subprocess.run([sys.executable, "-c", program], check=True, timeout=200)


@pytest.mark.cuda
def test_a_training_step_replays_from_a_cuda_graph():
    model, x = GatedRecurrence().cuda(), torch.randn(3, 70, 8, device="cuda")
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        gradients(model, model(x))
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        got = gradients(model, model(x))
    for _ in range(3):
        x.normal_()
        graph.replay()
        expected = gradients(model, model(x, by_loop))
        torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-4)
