"""`sample`, beside what PyTorch programs do: a sort of each row."""

from functools import partial

import pytest

import numba_scan
from bench import gpu
from bench.inputs import show

PLACE = gpu.WALL
TABLE = "Sampling"
torch = pytest.importorskip("torch")

SHAPES = [(1, 151_936), (32, 151_936), (256, 128_256)]
TOP_P = 0.9


@pytest.fixture(autouse=True)
def seeded(stage):
    if stage == "peers":
        pytest.skip("PyTorch has no kernels to cache")
    torch.manual_seed(0)


def logits_of(kind, shape):
    normal = torch.randn(shape, device="cuda")
    if kind == "peaked":
        return 2 * normal + 14 * (torch.rand(shape, device="cuda") < 8 / shape[1])
    kinds = {"flat": normal, "bfloat16": normal.bfloat16(), "nearly equal": normal / 50}
    return kinds.get(kind, 0 * normal)


def kept_shares(logits, top_k, dtype):
    """The running share of the kept weight, in sorted order, and that order."""
    ordered, order = logits.sort(descending=True, stable=dtype == torch.float64)
    if top_k is not None:
        ranks = torch.arange(logits.shape[1], device="cuda")
        ordered = ordered.masked_fill(
            ranks >= (top_k if type(top_k) is int else top_k[:, None]), -torch.inf
        )
    shares = ordered.softmax(-1, dtype)
    running = shares.masked_fill(shares.cumsum(-1) - shares >= TOP_P, 0).cumsum(-1)
    return running, order


def by_sorting(logits, uniform, top_k):
    running, order = kept_shares(logits, top_k, torch.float32)
    ranks = torch.searchsorted(running, uniform[:, None] * running[:, -1:], right=True)
    return order.gather(1, ranks.clamp(max=logits.shape[1] - 1))


def compare(race, kind, shape, top_k=None, described="", **facts):
    logits, uniform = logits_of(kind, shape), torch.rand(shape[0], device="cuda")
    ours = partial(numba_scan.sample, logits, uniform, top_k=top_k, top_p=TOP_P)
    running, order = kept_shares(logits, top_k, torch.float64)
    ranks = (order == ours().indices[:, None]).int().argmax(1, keepdim=True)
    edges = torch.nn.functional.pad(running, (1, 0)) / running[:, -1:]
    assert (edges.gather(1, ranks)[:, 0] - 2e-5 <= uniform).all()
    assert (uniform <= edges.gather(1, ranks + 1)[:, 0] + 2e-5).all()
    peers = {"PyTorch": partial(by_sorting, logits, uniform, top_k)}
    if type(top_k) is int:
        peers["our topk"] = partial(numba_scan.topk, logits, top_k)
    race.side_by_side(TABLE, f"{show(shape)}, {kind}{described}", ours, peers, **facts)


@pytest.mark.parametrize("kind", ["peaked", "flat"])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_top_p(race, shape, kind):
    compare(race, kind, shape)


@pytest.mark.parametrize("kind", ["peaked", "flat"])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_a_top_k_for_each_row(race, shape, kind):
    top_k = (shape[1] ** torch.rand(shape[0], device="cuda")).long()  # of every order of magnitude
    compare(race, kind, shape, top_k, ", a `top_k` for each row", listed=shape[0] == 32)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_top_50(race, shape):
    compare(race, "flat", shape, 50, ", `top_k=50`", listed=shape[0] == 32)


@pytest.mark.parametrize(
    ("kind", "shape"),
    [
        *[(kind, SHAPES[1]) for kind in ("bfloat16", "nearly equal", "equal")],
        *[("flat", shape) for shape in ((65536, 1000), (2**20, 16), (1, 10**7))],
    ],
    ids=str,
)
def test_other_rows(race, kind, shape):
    compare(race, kind, shape, listed=False)
