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


@pytest.mark.parametrize(("shape", "axis"), [((8192, 8192), 1), ((25, 2048, 2048), 0)], ids=str)
def test_nanmedian(race, shape, axis):
    whole = normal(race, shape)
    x = whole.masked_fill(torch.from_dlpack(race.make.fractions(shape)) < 0.1, torch.nan)
    ours, lower = functools.partial(numba_scan.nanmedian, x, axis), lambda: x.nanmedian(axis)
    assert torch.equal(ours(), (lower().values - (-x).nanmedian(axis).values) / 2)
    peers = {"PyTorch": lower, "our median": lambda: numba_scan.median(whole, axis)}
    race.side_by_side(TABLE, f"nanmedian of {show(shape)}, axis {axis}, a tenth NaN", ours, peers)


@pytest.mark.parametrize("cuts", ["a power law from 1", "a power law from 100", "1,000"])
def test_topk_of_segments(race, cuts):
    x, k = normal(race, 2**26), 32
    if cuts == "a power law from 100":
        offsets = torch.from_dlpack(race.make.offsets(len(x) // 100, None)) * 100
        offsets[-1] = len(x)
    else:
        offsets = torch.from_dlpack(race.make.offsets(len(x), 1000 if cuts == "1,000" else None))
    ours = functools.partial(numba_scan.topk, x, k, offsets=offsets)
    by_sorting = functools.partial(numba_scan.sort, x, descending=True, offsets=offsets)
    at = offsets[:-1, None] + torch.arange(k, device="cuda")
    expected = by_sorting()[at.clamp(max=len(x) - 1)] * (at < offsets[1:, None])
    values, indices = ours()
    assert torch.equal(values, expected)
    assert torch.equal(x[offsets[:-1, None] + indices] * (indices >= 0), expected)
    case = f"top 32 of 2^26, in segments of {cuts}"
    race.side_by_side(TABLE, case, ours, {"our segmented sort": by_sorting})


@pytest.mark.parametrize(
    ("shape", "k"),
    [
        ((256, 2**17), 50),
        ((2**14, 256), 8),
        *[((2**25 // n, n), 2048) for n in (2**13, 2**15, 2**17)],
    ],
    ids=str,
)
def test_topk_of_padded_rows(race, shape, k):
    x = normal(race, shape)
    (rows, length), k = x.shape, min(k, x.shape[1])  # the shape may have been cut down
    lengths = (torch.from_dlpack(race.make.fractions(rows)) * length).long()
    ours = functools.partial(numba_scan.topk, x, k, lengths=lengths)

    def by_masking():
        is_padding = torch.arange(length, device="cuda") >= lengths[:, None]
        return x.masked_fill(is_padding, -torch.inf).topk(k)

    assert torch.equal(ours().values, by_masking().values.nan_to_num(neginf=0))
    peers = {"PyTorch": by_masking, "our topk": lambda: numba_scan.topk(x, k)}
    case = f"top {k:,} of {show(shape)}, with random `lengths`"
    race.side_by_side(TABLE, case, ours, peers, listed=shape[1] in (2**13, 2**17))
