"""`cumsum` on the GPU along each axis, in each dtype, and over a sweep of shapes."""

import pytest

import numba_scan
from bench import gpu
from bench.inputs import show
from bench.references import running_sum

PLACE = gpu.DEVICE
SIZE = 2**26
TABLE = "Scan"
SWEEP = [2, 3, 4, 8, 17, 32, 33, 100, 256, 513, 1001, 4097, 8192, 24_577, 100_003, 2**22, 2**24]


@pytest.mark.parametrize("width", SWEEP)
@pytest.mark.parametrize("axis", [1, 0], ids=["rows", "columns"])
def test_sweep(race, axis, width):
    shape = (SIZE // width, width)
    peers = gpu.with_cupy(lambda x: x.cumsum(axis))
    notes = []
    if axis == 1 or shape[axis] <= 2**18:
        peers += gpu.with_torch("cumsum", axis)
    else:
        notes.append("PyTorch is not timed: it gives each long column to one thread")
    race(
        TABLE,
        f"float32, {show(shape)}, axis {axis}",
        [race.make.uniform("float32", shape)],
        lambda x: numba_scan.cumsum(x, axis),
        lambda x: running_sum(x, axis),
        peers,
        tolerance=2e-4,
        notes=notes,
        listed=(width, axis) in ((8192, 0), (8192, 1), (1001, 0)),
    )


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("bool", 0), ("float16", 1e-3), ("complex64", 1e-4)]
)
def test_dtype(race, dtype, tolerance):
    race(
        TABLE,
        f"{'bool to int64' if dtype == 'bool' else dtype}, 2^28",
        [race.make.uniform(dtype, 2**28)],
        lambda x: numba_scan.cumsum(x),
        running_sum,
        gpu.with_cub(f"widening_sum_{dtype}", dtype="int64")
        + gpu.with_cupy(lambda x: x.cumsum())
        + gpu.with_torch("cumsum", 0),
        tolerance=tolerance,
        listed=False,
    )


@pytest.mark.parametrize("shape", [(8192, 8192), (67_041, 1001), (2**21, 31)], ids=str)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 1e-3), ("float64", 1e-9)])
def test_dtype_down_columns(race, dtype, tolerance, shape):
    race(
        TABLE,
        f"{dtype}, {show(shape)}, axis 0",
        [race.make.uniform(dtype, shape)],
        lambda x: numba_scan.cumsum(x, 0),
        lambda x: running_sum(x, 0),
        gpu.with_cupy(lambda x: x.cumsum(0)),
        tolerance=tolerance,
        listed=dtype == "float16" and shape[1] == 1001,
    )


@pytest.mark.parametrize(("dtype", "size"), [("float32", 2**28), ("complex64", 2**27)])
def test_cumprod(race, dtype, size):
    race(
        TABLE,
        f"cumprod, {dtype}, {show(size)}",
        [1 + race.make.uniform(dtype, size) * 2.0**-14],
        lambda x: numba_scan.cumprod(x),
        lambda x: x.cumprod(dtype=gpu.cp.result_type(x.dtype, "float64")),
        gpu.with_torch("cumprod", 0),
        tolerance=1e-4,
    )
