"""The operators under `torch.compile`, `torch.export` and the other tracers, and in CUDA graphs."""

import gc
import itertools
import operator
import subprocess
import sys
import types
from types import ModuleType

import numpy as np
import pytest

import numba_scan
from numba_scan import cumsum, linear_recurrence, reduce, scan, sort, topk
from tests.processes import run_python

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # PyTorch's own


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
    torch.compiler.reset()


def compiled(function, **options):
    return torch.compile(function, **{"fullgraph": True, "backend": "aot_eager"} | options)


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


@pytest.mark.parametrize("backend", [None, pytest.param("aot_eager", marks=pytest.mark.slow)])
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
    """Every result but the last two has a gradient."""
    return (
        cumsum(x, 1),
        numba_scan.nancumsum(x, dtype=np.float64),
        numba_scan.cumulative_sum(x, axis=-1, include_initial=True, dtype=torch.float64),
        numba_scan.cumprod(x, 1, np.dtype("f8")),
        scan(x, np.maximum),
        scan(x, offsets=offsets, initial=1.5, reverse=True),
        scan(x, offsets=[0, 2, x.shape[1]], initial=np.arange(2.0)),
        scan(x, keys=x[0] > 0, initial=1.5),
        linear_recurrence(0.5, x),
        linear_recurrence(
            0.5, x, keys=torch.arange(x.shape[1], device=x.device) > 1, initial=x[:, :2]
        ),
        linear_recurrence(x[0], x, offsets=offsets),
        sort(x, descending=True),
        *numba_scan.sort_by_key(x, (x * 2,))[1],
        topk(x, x.shape[1] // 2).values,
        numba_scan.argsort(x, dtype="int32"),
        topk(x, 2).indices,
    )


def check_everything(function, device, length):
    x = torch.randn(4, length, device=device, dtype=torch.float64, requires_grad=True)
    offsets = torch.tensor([0, 5, length], device=device)
    got, expected = function(x, offsets), everything(x, offsets)
    torch.testing.assert_close(got, expected, check_stride=True)

    def slope(results):
        return torch.autograd.grad(sum(y.square().sum() for y in results[:-2]), x)

    torch.testing.assert_close(slope(got), slope(expected))


def test_every_function_compiles_into_one_graph(device):
    check_everything(compiled(everything), device, 6)


@pytest.mark.slow
def test_one_graph_serves_every_length(device):
    function = compiled(everything, dynamic=True)
    check_everything(function, device, 7)
    with torch.compiler.set_stance("fail_on_recompile"):
        check_everything(function, device, 12)


@pytest.mark.cuda
def test_every_function_under_the_default_compiler():
    check_everything(compiled(everything, backend="inductor"), "cuda", 6)


@pytest.mark.slow
def test_a_length_may_depend_on_the_data(device):
    def function(x):
        kept = x[x[:, 0] > 0]
        return cumsum(kept[:, 0]), sort(kept[:, 1]), linear_recurrence(kept, kept, axis=0)

    x = torch.randn(9, 2, device=device, dtype=torch.float64)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        torch.testing.assert_close(compiled(function)(x), function(x))


def test_a_changing_number_does_not_recompile(device):
    def function(x, decay):
        return linear_recurrence(decay, x, initial=decay, keys=x[0] > 0)

    x, ours = torch.randn(2, 5, device=device, requires_grad=True), compiled(function)
    for step, decay in enumerate([0.1, 0.2, 0.3, 0.4, 0.5]):
        with torch.compiler.set_stance("fail_on_recompile" if step > 2 else "default"):
            got, expected = ours(x, decay), function(x, decay)
        torch.testing.assert_close(got, expected)
        torch.testing.assert_close(*[torch.autograd.grad(y.sum(), x) for y in (got, expected)])


@pytest.mark.parametrize(
    "call",
    [
        lambda x: scan(x, out=torch.empty_like(x)),
        lambda x: scan(x, stream=0),
        lambda x: scan(x, lambda a, b: a + b, out=torch.empty_like(x)),
        lambda x: x.new_tensor(cumsum([1.0, 2, 3, 4])),
        lambda x: torch.from_numpy(cumsum(x.cpu().numpy())).to(x.device),
    ],
)
def test_what_no_operator_does_runs_between_graphs(device, call):
    x = torch.arange(4.0, device=device, dtype=torch.float64)
    assert torch.compile(lambda x: call(x + 1) * 2, backend="eager")(x).tolist() == [2, 6, 12, 20]


STEP = 1.0


def stepping(a, b):
    return a + b + STEP


@pytest.mark.slow
def test_a_python_operator_sees_all_that_it_reads_change(device, monkeypatch):
    x = torch.ones(3, device=device, dtype=torch.float64)
    inner = compiled(lambda x, k: scan(x, lambda a, b: a + b + k), backend="eager")
    assert [inner(x, k)[-1].item() for k in (1.0, 2.0, 3.0, 1.0)] == [5, 7, 9, 5]

    given, table = compiled(lambda x, op: scan(x, op), backend="eager"), np.ones(1)
    assert [given(x, lambda a, b, k=k: a + b + k)[-1].item() for k in (1.0, 2.0)] == [5, 7]
    first, second = [lambda a, b: a + b + table[0] for _ in range(2)]
    for table[0] in (1, 2):
        assert given(x, first)[-1] == 3 + 2 * table[0]
    with torch.compiler.set_stance("fail_on_recompile"):
        assert given(x, second)[-1] == 7
    calling = compiled(lambda x: scan(x, lambda a, b: stepping(a, b)), backend="eager")
    assert calling(x)[-1] == 5
    monkeypatch.setitem(globals(), "STEP", 2.0)
    assert calling(x)[-1] == 7


@pytest.mark.slow
def test_a_global_that_the_compiled_code_sets_is_seen(monkeypatch):
    def function(x):
        global STEP
        STEP = 3.0
        return scan(x, stepping)

    monkeypatch.setitem(globals(), "STEP", 1.0)
    assert torch.compile(function, backend="eager")(torch.ones(3, dtype=torch.float64))[-1] == 9


@pytest.mark.slow
def test_a_module_or_an_array_that_the_compiled_code_changes_is_seen():
    settings, table, x = types.ModuleType("settings"), np.ones(1), torch.ones(2).double()
    settings.step = 1.0

    def sets_attribute(x):
        settings.step = 3.0
        return scan(x, lambda a, b: a + b + settings.step)

    def sets_element(x):
        table[0] = 3.0
        return scan(x, lambda a, b: a + b + table[0])

    for function in (sets_attribute, sets_element):
        assert torch.compile(function, backend="eager")(x).tolist() == [1, 5]


@pytest.mark.slow
def test_a_python_operator_may_read_what_the_compiled_code_works_out():
    def function(x, number):
        step, pair = number + len(x), (number, 1.0)
        return scan(x, lambda a, b: a + b + step + pair[0])

    program = compiled(function, backend="eager")
    for length, number in [(2, 1.0), (2, 2.0), (3, 4.0), (4, 4.0)]:
        x = torch.ones(length, dtype=torch.float64)
        assert program(x, number).tolist() == function(x, number).tolist()


@pytest.mark.slow
def test_a_python_operator_trains_in_one_graph(device):
    def loss(a, b):
        h = scan((a, b), lambda p, q: (p[0] * q[0], q[0] * p[1] + q[1]))[1]
        squares = reduce(h, transform=lambda v: v * v)
        return squares.sum() + scan(b, torch.mul).sum() + scan(b, operator.add).sum()

    inputs = torch.rand(2, 3, 5, dtype=torch.float64, device=device).requires_grad_().unbind()
    torch.testing.assert_close(
        *[torch.autograd.grad(f(*inputs), inputs) for f in (compiled(loss), loss)]
    )


@pytest.mark.slow
def test_the_compilers_disk_caches_tell_operators_apart(tmp_path):
    program = """
        import numba_scan, torch
        K = {}
        f = torch.compile(lambda x: numba_scan.scan(x + 1, lambda a, b: a + b + K), fullgraph=True)
        assert f(torch.zeros(3, dtype=torch.float64))[-1] == 3 + 2 * K
    """
    for step in (1.0, 2.0, 1.0):
        run_python(program.format(step), TORCHINDUCTOR_CACHE_DIR=str(tmp_path))


@pytest.mark.slow
def test_a_python_operator_cannot_be_exported():
    class Model(torch.nn.Module):
        def forward(self, x):
            return scan(x, stepping)

    with pytest.raises(RuntimeError, match="a Python function to export"):
        torch.export.export(Model(), (torch.ones(3),), strict=True)


def test_numpy_arrays_go_with_tensors():
    x = torch.ones(2, dtype=torch.float64)
    assert compiled(lambda x: linear_recurrence(np.full(2, 0.5), x))(x).tolist() == [1, 1.5]
    result = compiled(lambda x: scan(np.ones(2), initial=x[0]), fullgraph=False)(x)
    assert (type(result), result.tolist()) == (np.ndarray, [2, 3])


def test_compiled_transforms(device):
    def function(x):
        tangent = torch.func.jvp(lambda y: cumsum(y, 0), (x,), (x,))[1]
        return tangent, torch.func.grad(lambda y: cumsum(y).sum())(x), torch.vmap(cumsum)(x[None])

    results = compiled(function)(torch.ones(3, device=device, dtype=torch.float64))
    assert [y.tolist() for y in results] == [[1, 2, 3], [3, 2, 1], [[1, 2, 3]]]


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_dual_tensors_keep_their_tangents_in_a_graph(backend):
    from torch.autograd import forward_ad

    def tangent(x):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(cumsum(forward_ad.make_dual(x, x))).tangent

    x = torch.ones(3, dtype=torch.float64)
    assert compiled(tangent, backend=backend)(x).tolist() == [1, 2, 3]


def test_fake_results_have_the_real_strides(device):
    from torch._subclasses import FakeTensorMode

    x = torch.randn(6, 4, device=device, dtype=torch.float64).T
    offsets = torch.tensor([0, 5, 6], device=device)
    with FakeTensorMode() as mode:
        fakes = everything(mode.from_tensor(x), mode.from_tensor(offsets))
    for fake, real in zip(fakes, everything(x, offsets), strict=True):
        assert (fake.shape, fake.stride(), fake.dtype) == (real.shape, real.stride(), real.dtype)
        assert fake.device == real.device


class Sums(torch.nn.Module):
    def forward(self, x):
        return cumsum(x)


def test_every_tracer_records_the_call():
    from torch.fx.experimental.proxy_tensor import make_fx

    example, x = torch.zeros(2, 3, dtype=torch.float64)[0], torch.ones(3, dtype=torch.float64)
    programs = [
        torch.export.export(Sums(), (example,)).module(),
        torch.export.export(Sums(), (example,), strict=True).module(),
        torch.jit.trace(Sums(), example),
        make_fx(Sums())(example),
        make_fx(Sums(), pre_dispatch=True)(example),
        make_fx(Sums(), tracing_mode="symbolic")(example),
        make_fx(lambda x: scan(x, lambda a, b: a + b))(example),
        torch.func.functionalize(Sums()),
        torch.func.linearize(Sums(), example)[1],
    ]
    assert [program(x).tolist() for program in programs] == [[1, 2, 3]] * len(programs)
    with pytest.raises(RuntimeError, match="out= or stream= cannot be traced"):
        make_fx(lambda x: cumsum(x, out=torch.empty_like(x)))(example)


def test_tensors_with_no_memory_of_their_own():
    from torch._subclasses import FakeTensorMode
    from torch.testing._internal.two_tensor import TwoTensor

    w = torch.randn(3, dtype=torch.float64, requires_grad=True)
    assert cumsum(torch.autograd.grad(w.sgn().sum(), w)[0]).tolist() == [0, 0, 0]
    ones = torch.ones_like(w)
    pair = cumsum(TwoTensor(ones, 2 * ones))
    assert (pair.a.tolist(), pair.b.tolist()) == ([1, 2, 3], [2, 4, 6])
    fake, freed = FakeTensorMode().from_tensor(ones), ones.clone()
    assert cumsum(fake).shape == (3,)
    freed.untyped_storage().resize_(0)
    for empty in (fake, TwoTensor(ones, ones), freed):
        with pytest.raises(TypeError, match="no memory"):
            cumsum(ones, out=empty)
    with pytest.warns(UserWarning, match="[Mm]asked"), pytest.raises(TypeError):
        cumsum(torch.masked.masked_tensor(ones, ones > 0))


def test_a_subclass_keeps_its_type_and_its_gradient():
    class Tagged(torch.Tensor):
        pass

    x = torch.ones(3, dtype=torch.float64, requires_grad=True)
    y = cumsum(x.as_subclass(Tagged))
    assert type(y) is Tagged
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [3, 2, 1]


@pytest.mark.cuda
def test_the_compilers_cuda_graphs_read_host_values_afresh():
    def function(x, first, offsets, decay):
        return scan(x + 1, initial=first, offsets=offsets), linear_recurrence(decay, x + 1)

    x, step = torch.zeros(4096, device="cuda"), torch.compile(function, mode="reduce-overhead")
    for i in range(1, 7):
        arguments = x, torch.tensor(float(i)), torch.tensor([0, i, 4096]), i / 8
        torch.testing.assert_close(step(*arguments), function(*arguments))


@pytest.mark.slow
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


def test_a_size_and_the_length_of_a_median_may_be_symbolic():
    def function(x):
        return numba_scan.compress(x > 1, x, size=x.shape[0] - 1)[0] + numba_scan.median(x)

    torch.compiler.reset()
    compiled = torch.compile(function, backend="aot_eager", dynamic=True, fullgraph=True)
    for number, length in enumerate((4, 7, 10)):
        x = torch.arange(float(length), requires_grad=True)
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            found = compiled(x)
        assert torch.equal(found, function(x))
        assert torch.equal(*[torch.autograd.grad(y.sum(), x)[0] for y in (found, function(x))])


def test_modules_may_be_imported_while_a_call_is_traced(monkeypatch):
    """As they are by another thread. Here each collection of garbage adds one."""
    numbers = itertools.count()

    def add_module(*_):
        name = f"imported_meanwhile_{next(numbers)}"
        monkeypatch.setitem(sys.modules, name, ModuleType(name))

    gc.callbacks.append(add_module)
    try:
        check_everything(compiled(everything, backend="eager"), "cpu", 6)
        between_graphs = torch.compile(lambda x: scan(x, lambda a, b: a + b), backend="eager")
        assert between_graphs(torch.ones(3)).tolist() == [1, 2, 3]
    finally:
        gc.callbacks.remove(add_module)
