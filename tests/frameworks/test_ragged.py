"""Totals by index, repeats, ragged selection and sampling, in autograd, `vmap` and graphs."""

import math

import pytest

import numba_scan as ns

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # PyTorch's own

INDICES, COUNTS, OFFSETS = [2, 0, -1, 2, 2, 0], [2, 0, 1, 3, 0, 1], [0, 1, 1, 4, 6]


def holed(x):
    return x + x.new_tensor([0, math.nan, 0, 0, math.nan, 0])[:, None]


def last_softmax(left, right):
    top = max(left[0], right[0])
    return top, left[1] * math.exp(left[0] - top) + right[1] * math.exp(right[0] - top)


# Each takes an array of shape (6, 3).
CALLS = {
    **{
        f"reduce_by_index, {op}": lambda x, op=op: ns.reduce_by_index(
            INDICES, x, op, length=4, initial=x[0]
        )
        for op in ("add", "multiply", "logaddexp", "maximum")
    },
    "reduce_by_index, a transform": lambda x: ns.reduce_by_index(
        INDICES, (x, x[0]), length=3, transform=lambda pair: pair[0] * pair[1]
    ),
    "reduce_by_index, a function": lambda x: ns.reduce_by_index(
        INDICES, (x, x * x), last_softmax, length=3, initial=(-9.0, 0.5)
    )[1],
    "bincount": lambda x: ns.bincount(COUNTS, x[:, 1], length=3),
    "repeat, cut": lambda x: ns.repeat(x, COUNTS, 0, size=5)[0],
    "repeat, padded": lambda x: ns.repeat(x.T, COUNTS, 1, size=9, fill_value=3)[0],
    "repeat, one count": lambda x: ns.repeat(x, 2, -1),
    "topk, offsets": lambda x: ns.topk(x, 2, axis=0, offsets=OFFSETS)[0],
    "topk, lengths": lambda x: ns.topk(x, 4, lengths=COUNTS)[0],
    "quantile, offsets": lambda x: ns.quantile(x, [0.3, 0.4, 1.0], 0, offsets=OFFSETS).nan_to_num(),
    "nanmedian, offsets": lambda x: ns.nanmedian(holed(x).T, 1, offsets=[0, 3, 6]),
    "nanquantile, two axes": lambda x: ns.nanquantile(
        holed(x).reshape(3, 2, 3), [[0.2], [0.7]], (0, 2), keepdims=True
    ),
}
QUICK = "reduce_by_index, add", "repeat, padded", "topk, offsets", "nanmedian, offsets"
each_call = pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if name in QUICK else pytest.mark.slow) for name in CALLS]
)


@pytest.fixture
def x(device):
    values = torch.randn(6, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(28))
    return values.to(device)


@each_call
def test_derivatives(x, name):
    assert torch.autograd.gradcheck(CALLS[name], x.requires_grad_(), check_forward_ad=True)
    if "a function" not in name and "a transform" not in name:
        assert torch.autograd.gradgradcheck(CALLS[name], x, fast_mode=True)


@each_call
def test_a_batch_gives_what_each_call_does(x, name):
    batch = torch.stack([x, -x], 1)
    expected = torch.stack([CALLS[name](x), CALLS[name](-x)])
    torch.testing.assert_close(torch.vmap(CALLS[name], 1)(batch), expected)


def test_each_call_of_a_batch_may_have_its_own_integers(x):
    counts = torch.tensor([COUNTS, COUNTS[::-1]], device=x.device)
    for call in (
        lambda n: ns.reduce_by_index(n, x, length=4),
        lambda n: ns.bincount(n, length=4),
        lambda n: ns.repeat(x, n, 0, size=8)[0],
        lambda n: ns.topk(x, 2, lengths=n)[1],
        lambda n: ns.sample(x, n / 4, top_k=n[0] + 1, temperature=n + 0.5)[0],
    ):
        torch.testing.assert_close(torch.vmap(call)(counts), torch.stack([*map(call, counts)]))


def test_gradients_of_calls_that_wait(x):
    counts = torch.tensor(COUNTS, device=x.device)
    assert torch.autograd.gradcheck(lambda x: ns.repeat(x, counts, 0), x.requires_grad_())
    assert torch.autograd.gradcheck(lambda x: ns.bincount(counts, x[:, 0]), x)


def step(x, counts, uniform, top_p):
    return (
        ns.reduce_by_index(counts, x, length=4),
        ns.bincount(counts, length=4),
        *ns.repeat(x, counts, 0, size=2 * len(x)),
        *ns.topk(x, 2, lengths=counts),
        ns.nanmedian(x, 1),
        *ns.sample(x, uniform, top_k=2, top_p=top_p, temperature=0.7),
    )


def arguments(x, rows, top_p):
    counts = torch.tensor(COUNTS[:rows], device=x.device)
    return x[:rows].clone(), counts, torch.linspace(0, 0.9, rows, device=x.device), top_p


@pytest.mark.slow
def test_one_graph_serves_any_length_and_any_number(x):
    torch.compiler.reset()
    compiled = torch.compile(step, fullgraph=True, dynamic=True, backend="aot_eager")
    for rows, top_p in (6, 0.9), (5, 0.3):
        given = arguments(x, rows, top_p)
        torch.testing.assert_close(compiled(*given), step(*given))


@pytest.mark.cuda
def test_no_call_with_a_length_waits():
    given = arguments(torch.randn(6, 3, device="cuda"), 6, 0.9)
    graph, _ = torch.cuda.CUDAGraph(), step(*given)
    with torch.cuda.graph(graph):
        results = step(*given)
    given[0].normal_()
    given[1].copy_(given[1].flip(0))
    graph.replay()
    torch.testing.assert_close(results, step(*given))
