"""`unique`, `lexsort` and `searchsorted` on the GPU."""

import functools

import pytest

import numba_scan
from bench import gpu

PLACE = gpu.DEVICE
TABLE = "Groups and search"
cp = gpu.cp
torch = pytest.importorskip("torch")


def random_keys(seed):
    return cp.random.default_rng(seed).integers(0, 2**20, 2**26, dtype="int32")


@pytest.mark.parametrize("more", [False, True])
def test_unique(race, more):
    keys, options = random_keys(0), {"return_inverse": more, "return_counts": more}
    tensor = torch.from_dlpack(keys)
    ours = functools.partial(numba_scan.unique, tensor, **options)
    peers = {
        "CuPy": functools.partial(cp.unique, keys, **options),
        "PyTorch": functools.partial(torch.unique, tensor, **options),
    }
    got, want = ours(), peers["PyTorch"]()
    assert all(map(torch.equal, got, want)) if more else torch.equal(got, want)
    race.place = gpu.WALL
    race.side_by_side(TABLE, "`unique`" + " with inverse and counts" * more + ", wall", ours, peers)


def test_lexsort(race):
    minor, major = random_keys(0), random_keys(1)
    packed = major.astype("int64") << 20 | minor
    ours = functools.partial(numba_scan.lexsort, (minor, major))
    assert cp.array_equal(ours(), cp.argsort(packed))
    peers = {"our argsort, packed by hand": functools.partial(numba_scan.argsort, packed)}
    race.side_by_side(TABLE, "`lexsort` of two keys", ours, peers)


@pytest.mark.parametrize("order", ["random", "sorted"])
def test_searchsorted(race, order):
    keys, queries = numba_scan.sort(random_keys(0)), random_keys(1)
    if order == "sorted":
        queries = numba_scan.sort(queries)
    ours = functools.partial(numba_scan.searchsorted, keys, queries)
    peers = {
        "CuPy": functools.partial(cp.searchsorted, keys, queries),
        "PyTorch": functools.partial(torch.searchsorted, *map(torch.from_dlpack, (keys, queries))),
    }
    assert cp.array_equal(ours(), peers["CuPy"]())
    case = f"`searchsorted` of {order} values"
    race.side_by_side(TABLE, case, ours, peers, listed=order == "random")


@pytest.mark.parametrize("shape", [(20, 5000), (100_000, 256)], ids=str)
def test_unique_of_wide_rows(race, shape):
    """Each row occurs twice, so some comparisons must read all of it."""
    rows = cp.random.default_rng(0).integers(0, 99, (shape[0] // 2, shape[1]), dtype="int32")
    tensor = torch.from_dlpack(cp.concatenate([rows, rows]))
    ours = functools.partial(numba_scan.unique, tensor, axis=0)
    peers = {"PyTorch": functools.partial(torch.unique, tensor, dim=0)}
    assert torch.equal(ours(), peers["PyTorch"]())
    race.place = gpu.WALL
    race.side_by_side(TABLE, f"`unique` of the rows of {shape}, wall", ours, peers, listed=False)
