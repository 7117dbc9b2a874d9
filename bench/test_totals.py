"""Totals by unsorted index, counts, and their inverse."""

from functools import partial

import pytest

import numba_scan
from bench import gpu
from bench.inputs import show

PLACE = gpu.WALL
TABLE = "Totals"
COUNT = 2**26
torch = pytest.importorskip("torch")


@pytest.fixture(autouse=True)
def seeded(stage):
    if stage == "peers":
        pytest.skip("PyTorch has no kernels to cache")
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("bins", "keys", "has_length"),
    [
        *[(bins, "uniform", has_length) for bins in (256, 10**6) for has_length in (True, False)],
        (256, "all equal", True),
        (10**6, "half equal", True),
    ],
)
def test_bincount(race, bins, keys, has_length):
    x = torch.randint(bins, (COUNT,), dtype=torch.int32, device="cuda")
    share = {"uniform": 0, "half equal": 0.5, "all equal": 1}[keys]
    x[torch.rand(COUNT, device="cuda") < share] = bins - 1
    ours = partial(numba_scan.bincount, x, length=bins if has_length else None)
    assert torch.equal(ours(), x.bincount())
    case = f"`bincount` of 2^26 `int32`, {bins:,} bins, {keys}" + ", with `length`" * has_length
    race.side_by_side(TABLE, case, ours, {"PyTorch": x.bincount, "read": x.view(torch.float32).sum})


@pytest.mark.parametrize(
    ("shape", "length"), [((2_000_000, 128), 10**5), ((COUNT,), 100), ((COUNT,), 10**6)], ids=str
)
def test_reduce_by_index(race, shape, length):
    x, indices = torch.randn(shape, device="cuda"), torch.randint(length, shape[:1], device="cuda")
    ours = partial(numba_scan.reduce_by_index, indices, x, length=length)

    def index_add(x=x, is_repeatable=False):
        torch.use_deterministic_algorithms(is_repeatable)
        totals = x.new_zeros((length, *shape[1:])).index_add_(0, indices, x)
        torch.use_deterministic_algorithms(False)
        return totals

    expected = index_add(x.double())
    assert (ours() - expected).abs().max() <= 1e-5 * expected.abs().max()
    case = f"`reduce_by_index` of {show(shape if shape[1:] else COUNT)} `float32` into {length:,}"
    race.side_by_side(TABLE, case, ours, {"PyTorch": index_add})
    if length == 10**6:
        peers = {"PyTorch": partial(index_add, is_repeatable=True)}
        race.side_by_side(TABLE, f"{case}, beside PyTorch's deterministic mode", ours, peers)


@pytest.mark.parametrize("counts", [1, 16, 1024, None])
def test_repeat(race, counts):
    repeats = torch.from_dlpack(race.make.offsets(COUNT, counts)).diff().long()
    a = torch.randn(len(repeats), device="cuda")
    ours = partial(numba_scan.repeat, a, repeats, size=COUNT)
    theirs = partial(a.repeat_interleave, repeats, output_size=COUNT)
    assert torch.equal(ours()[0], theirs())
    case = (
        f"`repeat` to 2^26 `float32`, {f'counts of {counts:,}' if counts else 'power-law counts'}"
    )
    race.side_by_side(TABLE, case, ours, {"PyTorch": theirs}, listed=counts in (16, None))
