"""The cost of a first call, and scratch memory."""

import functools
import os
import subprocess
import sys
from pathlib import Path

import pytest

import numba_scan
from bench import gpu
from bench.inputs import show
from bench.references import agree, running_sum
from bench.results import US
from bench.timing import Rounds
from numba_scan.cuda.runtime import driver

PLACE = gpu.DEVICE
cp = gpu.cp
FLAT, SQUARE = 2**28, (8192, 8192)

# Function, dtype, shape, axis, and CUB's entry point.
SCRATCH = [
    ("scan", "float32", FLAT, 0, "sum_float32"),
    ("cumsum", "float32", SQUARE, 0, None),
    ("sort", "uint32", FLAT, 0, "sort_uint32"),
]


@pytest.mark.parametrize("name", ["cumsum", "sort", "unique", "linear_recurrence"])
def test_first_call(timed_only, race, name, tmp_path):
    pytest.importorskip("torch")

    def first_call():
        done = subprocess.run(
            [sys.executable, "-m", "bench.first_call", name, "float32", str(2**22)],
            cwd=Path(__file__).parents[1],
            env=os.environ | {"NUMBA_SCAN_CACHE_DIR": str(tmp_path)},
            capture_output=True,
            text=True,
            timeout=90,
        )
        assert done.returncode == 0, done.stderr
        return float(done.stdout.split()[-1])

    compiling = race.clock(Rounds(first_call, 1))
    race.record("Other costs", f"a process's first {name}, compiling", {US: compiling})
    race.record("Other costs", f"a process's first {name}, from the cache", {US: first_call()})


def footprint(call, monkeypatch):
    """The result of `call`, and the bytes it took: a fresh CuPy pool's peak, and all of our own."""
    own = []
    device = driver.current_gpu()
    allocate = device.allocate

    def counted(size, stream):
        own.append(size)
        return allocate(size, stream)

    gpu.release_memory(0)
    pool = cp.cuda.MemoryPool()
    # A new stream has no look-back state left over from earlier calls.
    with monkeypatch.context() as patch, cp.cuda.using_allocator(pool.malloc), cp.cuda.Stream():
        patch.setattr(device, "allocate", counted)
        result = call()
        gpu.synchronize()
    return result, pool.total_bytes() + sum(own)


def record_scratch(race, case, scratch, inputs, cub):
    figures = {US: scratch}
    if cub:
        figures["CUB"] = min(peer.bind(*inputs).scratch.nbytes for peer in cub)
    size = sum(array.nbytes for array in inputs)
    shares = {name: figure / size for name, figure in figures.items()}
    race.record("Other costs", f"scratch of {case}", shares, unit="share")


@pytest.mark.parametrize(("name", "dtype", "shape", "axis", "cub"), SCRATCH, ids=str)
def test_scratch(timed_only, race, monkeypatch, name, dtype, shape, axis, cub):
    x = race.make.uniform(dtype, shape)
    call = functools.partial(getattr(numba_scan, name), x, axis=axis)
    result, taken = footprint(call, monkeypatch)
    expected = cp.sort(x) if name == "sort" else running_sum(x, axis)
    assert agree(cp, result, expected, 1e-3 if dtype == "float16" else 1e-4)
    race.once(call)
    case = f"{name}, {dtype}, {show(shape)}" + (f", axis {axis}" if x.ndim > 1 else "")
    record_scratch(race, case, taken - result.nbytes, [x], cub and gpu.with_cub(cub))
