"""Compaction, runs and reductions on the GPU."""

import functools

import numpy as np
import pytest

import numba_scan
from bench import gpu
from bench.references import agree

PLACE = gpu.DEVICE
TABLE = "Groups and search"
COUNT = 2**26
cp = gpu.cp
torch = pytest.importorskip("torch")


@pytest.fixture
def keys():
    return cp.random.default_rng(0).integers(0, 2**20, COUNT, dtype="int32")


@pytest.fixture
def x():
    return cp.random.default_rng(1).random(COUNT, dtype="float32")


def with_cub(race, name, inputs, ours, outputs):
    """CUB's fastest build as a peer, once it has given our results."""
    if race.stage != "timed":
        return {}
    builds = gpu.with_cub(name, outputs=lambda *_: [*outputs, ((), "int64")])
    calls = [build.bind(*inputs) for build in builds]
    if not calls:
        return {}
    call = min(calls, key=lambda call: (call(), gpu.device_time(call, 3))[1])
    for theirs, own in zip(call(), ours(), strict=True):
        assert agree(cp, own.reshape(-1), theirs.reshape(-1), 1e-5 * (own.dtype.kind == "f"))
    return {"CUB": call}


def sums(x, offsets):
    running = cp.concatenate([cp.zeros(1), cp.cumsum(x, dtype="float64")])
    return cp.diff(running[offsets]).astype(x.dtype)


def test_compress(race, keys, x):
    condition = x < 0.5
    want = keys[condition]
    ours = functools.partial(numba_scan.compress, condition, keys, size=len(want))
    assert cp.array_equal(ours()[0], want)
    peers = with_cub(race, "compress_int32", (condition, keys), ours, [(len(want), "int32")])
    race.side_by_side(TABLE, "`compress` of half, with `size`", ours, peers)


def test_compress_wall(race, keys, x):
    flags, tensor = torch.from_dlpack(x < 0.5), torch.from_dlpack(keys)
    ours = functools.partial(numba_scan.compress, flags, tensor)
    assert torch.equal(ours(), tensor[flags])
    race.place = gpu.WALL
    race.side_by_side(
        TABLE, "`compress` of half, wall", ours, {"PyTorch": lambda: tensor[flags]}, listed=False
    )


def test_run_length_encode(race, keys):
    keys = numba_scan.sort(keys)
    size = int((keys[1:] != keys[:-1]).sum()) + 1
    ours = functools.partial(numba_scan.run_length_encode, keys, size=size)
    assert cp.array_equal(ours()[0], keys[cp.cumsum(ours()[1]) - 1])
    peers = with_cub(race, "run_lengths_int32", (keys,), ours, [(size, "int32"), (size, "int64")])
    race.side_by_side(TABLE, "`run_length_encode` of sorted keys, with `size`", ours, peers)


def test_run_length_encode_wall(race, keys):
    tensor = torch.from_dlpack(numba_scan.sort(keys))
    by_torch = functools.partial(torch.unique_consecutive, tensor, return_counts=True)
    race.place, ours = gpu.WALL, functools.partial(numba_scan.run_length_encode, tensor)
    assert all(map(torch.equal, ours(), by_torch()))
    race.side_by_side(
        TABLE, "`run_length_encode` of sorted keys, wall", ours, {"PyTorch": by_torch}, listed=False
    )


def test_reduce_by_key(race, keys, x):
    keys = numba_scan.sort(keys)
    offsets = cp.concatenate([cp.array([0]), cp.flatnonzero(cp.diff(keys)) + 1, cp.array([COUNT])])
    size = len(offsets) - 1
    ours = functools.partial(numba_scan.reduce_by_key, keys, x, size=size)
    assert agree(cp, ours()[1], sums(x, offsets), 1e-5)
    outputs = [(size, "int32"), (size, "float32")]
    peers = with_cub(race, "reduce_by_key_float32", (keys, x), ours, outputs)
    race.side_by_side(TABLE, "`reduce_by_key` of `float32`, with `size`", ours, peers)


@pytest.mark.parametrize("length", [10, 1000, 10**6, "power law"])
def test_reduce(race, x, length):
    if length == "power law":
        ends = np.minimum(np.random.default_rng(0).zipf(1.5, 200_000), 10**6).cumsum()
        starts, case = np.append(0, ends[ends < COUNT]), "a power law of segments"
    else:
        starts, case = np.arange(0, COUNT, length), f"segments of {length:,}"
    offsets = cp.asarray(np.append(starts, COUNT))
    ours = functools.partial(numba_scan.reduce, x, offsets=offsets)
    assert agree(cp, ours(), sums(x, offsets), 1e-5)
    same_bytes = torch.ones((x.nbytes + offsets.nbytes) // 4, device="cuda")
    case, listed = f"`reduce` of `float32`, {case}", length == "power law"
    race.side_by_side(TABLE, case, ours, {"read": same_bytes.sum}, listed=listed)
