"""`topk`, `median` and `quantile` on the GPU."""

import functools

import pytest

import numba_scan
from bench import gpu
from bench.inputs import show
from bench.references import agree

PLACE = gpu.DEVICE
TABLE = "Selection"
cp = gpu.cp
torch = pytest.importorskip("torch")


def checked_topk(x, k):
    """Our call on the tensor `x`, once it has given what a stable sort gives."""
    values, indices = numba_scan.topk(x, k)
    expected = x.sort(descending=True, stable=True)
    assert torch.equal(indices, expected.indices[..., :k])
    assert torch.equal(values, expected.values[..., :k])
    return functools.partial(numba_scan.topk, x, k)


def normal(race, shape, dtype="float32"):
    return torch.from_dlpack(race.make.normal("float32", shape)).to(getattr(torch, dtype))


@pytest.mark.parametrize(
    ("shape", "k", "dtype", "listed"),
    [
        *(
            (shape, k, dtype, shape[0] == 256)
            for shape, k in (((256, 2**17), 50), ((4096, 2**15), 32), ((1, 2**28), 1000))
            for dtype in ("float32", "bfloat16")
        ),
        ((16384, 64), 8, "float32", False),
        ((16384, 256), 8, "float32", True),
        ((65536, 1000), 5, "float32", False),
    ],
    ids=str,
)
def test_topk(race, shape, k, dtype, listed):
    x = normal(race, shape, dtype)
    peers = {"PyTorch": lambda: x.topk(k), "read": x.sum}
    case = f"top {k:,} of {show(shape)}, {dtype}"
    race.side_by_side(TABLE, case, checked_topk(x, k), peers, listed=listed)


@pytest.mark.parametrize("rows", ["ascending", "equal", "mostly -inf"])
@pytest.mark.parametrize(("shape", "k"), [((256, 2**17), 50), ((16384, 256), 8)], ids=str)
def test_topk_of_unkind_rows(race, shape, k, rows):
    x = normal(race, shape)
    if rows == "ascending":
        x = x.sort().values
    else:
        x = x.fill_(1) if rows == "equal" else x.masked_fill(x < 3.6, -torch.inf)
    case, peers = f"top {k} of {show(shape)}, {rows}", {"PyTorch": lambda: x.topk(k)}
    race.side_by_side(TABLE, case, checked_topk(x, k), peers, listed=False)


@pytest.mark.parametrize(
    ("shape", "k"),
    [
        ((1, 151_936), 50),
        ((8, 128_256), 50),
        ((64, 2**17), 2048),
        ((1, 2**24), 1000),
        ((1, 2**28), 1000),
    ],
    ids=str,
)
def test_topk_wall(race, shape, k):
    x = normal(race, shape)
    ours, peers = checked_topk(x, k), {"PyTorch": lambda: x.topk(k)}
    if shape[0] == 1 and race.stage == "timed":
        builds = gpu.with_cub("topk_float32", outputs=lambda _: [(k, "float32"), (k, "int64")])
        calls = [peer.bind(cp.asarray(x[0])) for peer in builds]
        if calls:
            peers["CUB"] = min(calls, key=lambda call: (call(), gpu.wall_time(call, 5))[1])
            assert agree(cp, cp.sort(peers["CUB"]()[0])[::-1], cp.asarray(ours().values[0]), 0)
    race.place = gpu.WALL
    case = f"top {k:,} of {show(shape)}, wall"
    race.side_by_side(TABLE, case, ours, peers, listed=shape[1] != 128_256)


@pytest.mark.parametrize("shape", [(2**26,), (8192, 8192)], ids=str)
def test_median(race, shape):
    x = race.make.normal("float32", shape)
    tensor, ours = torch.from_dlpack(x), functools.partial(numba_scan.median, x, -1)
    assert agree(cp, ours().reshape(-1), cp.median(x, -1).reshape(-1), 1e-6)
    by_torch = tensor.median if x.ndim == 1 else lambda: tensor.median(-1)
    peers = {"PyTorch": by_torch, "CuPy": lambda: cp.median(x, -1)}
    case = f"median of {show(shape if x.ndim > 1 else x.size)}"
    race.side_by_side(TABLE, case, ours, peers)
