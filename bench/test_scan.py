"""Sums of 1-D arrays on the GPU."""

import pytest

import numba_scan
from bench import gpu
from bench.inputs import show
from bench.references import running_sum

PLACE = gpu.DEVICE
TABLE = "Scan"
LARGE = 2**28
TOLERANCE = 1e-4


def peers(dtype):
    return [
        *gpu.with_cub(f"sum_{dtype}"),
        *gpu.with_cub(f"repeatable_sum_{dtype}", label="CUB run_to_run"),
        *gpu.with_cupy(lambda x: x.cumsum(dtype=dtype)),
        *gpu.with_torch("cumsum", 0, dtype=dtype),
    ]


def race_sum(race, case, x, method="auto", **facts):
    def ours(x):
        return numba_scan.scan(x, dtype=x.dtype, method=method)

    race(TABLE, case, [x], ours, running_sum, peers(x.dtype.name), tolerance=TOLERANCE, **facts)


@pytest.mark.parametrize("dtype", ["float32", "int32", "float64", "int64"])
def test_large(race, dtype):
    x = race.make.uniform(dtype, LARGE)
    race_sum(race, f"{dtype}, 2^28", x)


def test_widening(race):
    race(
        TABLE,
        "int32 to int64, 2^28",
        [race.make.uniform("int32", LARGE)],
        lambda x: numba_scan.scan(x),
        lambda x: x.cumsum(dtype="int64"),
        gpu.with_cub("widening_sum_int32", dtype="int64")
        + gpu.with_cupy(lambda x: x.cumsum())
        + gpu.with_torch("cumsum", 0),
    )


def test_unaligned(race):
    x = race.make.uniform("float32", LARGE + 1)[1:]
    race_sum(race, "float32, 2^28, unaligned", x, listed=False)


# 4,400,000 is just over a whole number of the H100's waves of blocks.
@pytest.mark.parametrize("size", [2**20, 2**22, 4_400_000, 2**24, 2**26])
def test_size(race, size):
    x = race.make.uniform("float32", size)
    race_sum(race, f"float32, {show(size)}", x, listed=size == 2**22)


def test_two_pass(race):
    race_sum(race, "float32, 2^28, two-pass", race.make.uniform("float32", LARGE), "two_pass")
