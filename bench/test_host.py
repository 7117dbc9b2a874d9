"""NumPy arrays in and out."""

import functools

import numpy as np
import pytest

import numba_scan
from bench.inputs import show
from bench.race import Place, direct
from bench.references import agree, running_sum
from bench.timing import host_time
from numba_scan.dispatch.planning import has_gpu

PLACE = Place(np, host_time, most_repeats=1000, slow_seconds=0.4)
TABLE = "Host arrays"
# Everyday sizes and shapes: dtype, shape and axis.
EVERYDAY = [
    *(("float64", size, None) for size in (10, 1000, 10_000, 100_000, 10**6)),
    *(("int64", size, None) for size in (1000, 100_000, 10**6)),
    *(("float32", shape, axis) for shape in ((32, 32), (300, 300)) for axis in (0, 1)),
    *(("float64", (2**17, 3), axis) for axis in (0, 1)),
]


@pytest.fixture(autouse=True)
def _no_peer_compiles(stage):
    if stage == "peers":
        pytest.skip("NumPy has no kernels to cache")


def race_cumsum(race, dtype, shape, axis=None, **facts):
    case = f"cumsum, {dtype}, {show(shape)}" + ("" if axis is None else f", axis {axis}")
    x = race.make.uniform(dtype, shape)
    ours, theirs = (functools.partial(xp.cumsum, x, axis) for xp in (numba_scan, np))
    if dtype == "float32" and axis is None:  # NumPy's own sum drifts
        assert agree(np, ours(), running_sum(x), 1e-3)
    else:
        assert agree(np, ours(), theirs(), 1e-6)
    race.side_by_side(TABLE, case, ours, {"NumPy": theirs}, **facts)


@pytest.mark.parametrize("dtype", ["int32", "float32", "float64"])
def test_cumsum_large(race, dtype):
    race_cumsum(race, dtype, 2**27, listed=dtype == "float32")


@pytest.mark.parametrize(("dtype", "shape", "axis"), EVERYDAY, ids=str)
def test_cumsum_everyday(race, dtype, shape, axis):
    race_cumsum(race, dtype, shape, axis, listed=dtype == "float64" and shape in (1000, 10**6))


@pytest.mark.parametrize("name", ["sort", "argsort"])
def test_sort_on_cpu(race, name, dtype="float32"):
    options = {"device": "cpu"} if has_gpu() else {}
    kind = "stable" if name == "argsort" else None
    race(
        TABLE,
        f"{name}, {dtype}, 2^24" + (', device="cpu"' if options else ""),
        [race.make.uniform(dtype, 2**24)],
        lambda x: getattr(numba_scan, name)(x, **options),
        None,
        [direct("NumPy", lambda x: getattr(np, name)(x, kind=kind))],
    )


def test_sort_through_gpu(race):
    from bench import gpu

    race(
        TABLE,
        "sort through the GPU, int32, 2^26",
        [race.make.uniform("int32", 2**26)],
        lambda x: numba_scan.sort(x),
        None,
        [direct("NumPy", np.sort), *gpu.with_cupy(lambda x: gpu.cp.sort(gpu.cp.asarray(x)).get())],
    )


@pytest.mark.parametrize("name", ["unique with inverse", "lexsort of two keys"])
def test_groups_on_cpu(race, name):
    keys = np.random.default_rng(0).integers(0, 2**20, (2, 2**24), "int32")

    def call(xp):
        if name == "lexsort of two keys":
            return xp.lexsort(keys)
        return xp.unique(keys[0], return_inverse=True)[1]

    race(
        TABLE,
        f"{name}, int32, 2^24",
        [keys],
        lambda _: call(numba_scan),
        None,
        [direct("NumPy", lambda _: call(np))],
    )
