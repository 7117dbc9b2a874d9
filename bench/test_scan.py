"""Sums of 1-D arrays on the GPU."""

import pytest

import numba_scan
from bench import gpu
from bench.inputs import show
from bench.references import running_sum

PLACE = gpu.DEVICE
TABLE = "Scan"
LARGE = 2**28
# 4,400,000 is just over a whole number of the H100's waves of blocks.
SIZES = 2**22, 4_400_000, 6_000_001, 2**23, 2**24, 2**26
TOLERANCE = 1e-4


def peers(dtype):
    return [
        *gpu.with_cub(f"sum_{dtype}"),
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
    curve = ("Elements, float32", LARGE) if dtype == "float32" else None
    race_sum(race, f"{dtype}, 2^28", x, targets={"copy": 0.93, "CUB": 1.12}, curve=curve)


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
        targets={"copy": 0.93, "CUB": 1.12},
    )


@pytest.mark.parametrize("side", ["input", "output"])
@pytest.mark.parametrize(
    ("source", "target"), [("float32", "float32"), ("int64", "int64"), ("int32", "int64")]
)
def test_unaligned(race, source, target, side):
    x = race.make.uniform(source, LARGE + 1)
    x = x[1:] if side == "input" else x[:-1]
    out = gpu.cp.empty(x.size + 1, target)
    out = out[1:] if side == "output" else out[:-1]
    name = source if source == target else f"{source} to {target}"
    race(
        TABLE,
        f"{name}, 2^28, unaligned {side}",
        [x],
        lambda x: numba_scan.scan(x, dtype=target, out=out),
        lambda x: running_sum(x.astype(target)),
        peers(source) if source == target and side == "input" else [],
        tolerance=TOLERANCE,
        targets={"copy": 0.85},
    )


@pytest.mark.parametrize(
    ("dtype", "size"),
    [("float32", size) for size in sorted((*SIZES, 2**25, 2**27))]
    + [(dtype, size) for dtype in ("int32", "float64", "int64") for size in SIZES],
)
def test_size(race, dtype, size):
    curve = ("Elements, float32", size) if dtype == "float32" else None
    x = race.make.uniform(dtype, size)
    race_sum(race, f"{dtype}, {show(size)}", x, targets={"CUB": 1}, curve=curve)


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_two_pass(race, dtype):
    x = race.make.uniform(dtype, LARGE)
    race_sum(race, f"{dtype}, 2^28, two-pass", x, method="two_pass", targets={"copy": 0.6})
