"""NumPy arrays in and out. Targets depend on the number of cores, and on there being a GPU."""

import functools
import tracemalloc

import numba
import numpy as np
import pytest

import numba_scan
from bench.inputs import show
from bench.race import Place, direct
from bench.references import agree, running_sum
from bench.results import US
from bench.timing import host_time, side_by_side
from numba_scan.dispatch.planning import has_gpu

PLACE = Place(np, host_time, most_repeats=1000, slow_seconds=0.4)
TABLE = "Host arrays"
CORES = numba.config.NUMBA_NUM_THREADS
NO_SLOWER = {"targets": {"NumPy": 1 / 1.1}, "slack": 3e-6}
SHAPES = [(32, 32), (300, 300), (2048, 2048), (2**20, 3), (3, 2**20), (2**17, 33)]


@pytest.fixture(autouse=True)
def _no_peer_compiles(stage):
    if stage == "peers":
        pytest.skip("NumPy has no kernels to cache")


def race_cumsum(race, dtype, shape, axis=None, **facts):
    case = f"cumsum, {dtype}, {show(shape)}" + ("" if axis is None else f", axis {axis}")
    x = race.make.uniform(dtype, shape)
    ours, theirs = (functools.partial(xp.cumsum, x, axis) for xp in (numba_scan, np))
    if dtype == "float32":  # NumPy's own sum drifts
        assert agree(np, ours(), running_sum(x), 1e-3)
    else:
        assert agree(np, ours(), theirs(), 1e-9)
    if race.stage == "timed":
        race.once(ours)
        times = side_by_side(ours, theirs, 41 if x.size <= 2**20 else 5)
        race.record(TABLE, case, dict(zip((US, "NumPy"), times, strict=True)), **facts)


@pytest.mark.parametrize("dtype", ["int32", "float32", "float64"])
def test_cumsum_large(race, dtype):
    race_cumsum(race, dtype, 2**27, **({"targets": {"NumPy": 8}} if CORES >= 16 else NO_SLOWER))


def test_cumsum_medium(race):
    facts = {"targets": {"NumPy": 1.3}} if CORES >= 2 else NO_SLOWER
    race_cumsum(race, "float64", 2**24, curve=("Elements, cumsum of float64", 2**24), **facts)


@pytest.mark.parametrize(
    ("dtype", "size"),
    [("float64", 2**power) for power in (0, 4, 8, 10, 12, 14, 16, 18, 20, 22)]
    + [(dtype, 2**power) for dtype in ("float32", "int32") for power in (4, 10, 13, 16, 20)],
)
def test_cumsum_size(race, dtype, size):
    curve = ("Elements, cumsum of float64", size) if dtype == "float64" else None
    race_cumsum(race, dtype, size, curve=curve, **NO_SLOWER)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_cumsum_axis(race, shape, axis):
    race_cumsum(race, "float64", shape, axis, **NO_SLOWER)


LAYOUTS = {
    "": lambda x: x,
    ", transposed and flattened": lambda x: x.reshape(-1, 16).T,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_cumsum_memory(race, layout):
    x = LAYOUTS[layout](race.make.uniform("float32", 2**24))
    race.once(lambda: numba_scan.cumsum(x))
    tracemalloc.start()
    try:
        result = numba_scan.cumsum(x)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert agree(np, result, running_sum(x.ravel()), 1e-4)
    figures = {US: (peak - result.nbytes) / result.nbytes}
    race.record("Host memory", f"cumsum, float32, 2^24{layout}", figures, unit="share", limit=0.01)


@pytest.mark.parametrize("dtype", ["int32", "float32"])
@pytest.mark.parametrize(("name", "speed_up"), [("sort", 1 / 1.1), ("argsort", 3)])
def test_sort_on_cpu(race, name, speed_up, dtype):
    options = {"device": "cpu"} if has_gpu() else {}
    kind = "stable" if name == "argsort" else None
    race(
        TABLE,
        f"{name}, {dtype}, 2^24" + (', device="cpu"' if options else ""),
        [race.make.uniform(dtype, 2**24)],
        lambda x: getattr(numba_scan, name)(x, **options),
        None,
        [direct("NumPy", lambda x: getattr(np, name)(x, kind=kind))],
        targets={"NumPy": speed_up},
    )


def test_sort_through_gpu(race):
    from bench import gpu

    race(
        TABLE,
        "sort through the GPU, int32, 2^27",
        [race.make.uniform("int32", 2**27)],
        lambda x: numba_scan.sort(x),
        None,
        [direct("NumPy", np.sort), *gpu.with_cupy(lambda x: gpu.cp.sort(gpu.cp.asarray(x)).get())],
        targets={"NumPy": 15},
    )
