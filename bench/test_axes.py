"""`cumsum` on the GPU along each axis, in each dtype, and over a sweep of shapes."""

import pytest

import numba_scan
from bench import gpu
from bench.inputs import show
from bench.references import running_sum

PLACE = gpu.DEVICE
SIZE = 2**26
EVEN = [(8192, 8192), (2**22, 16), (512, 2**17), (4, 2**24)]
ODD = [(SIZE // 3, 3), (3, SIZE // 3), (SIZE // 1001, 1001)]
SHAPES = [
    *((shape, axis, 0.85) for shape in EVEN for axis in (0, 1)),
    *((shape, axis, 0.70) for shape in ODD for axis in (0, 1)),
    ((67, 1000, 1001), 1, 0.70),
]
SWEEP = [1, 2, 3, 4, 5, 8, 16, 17, 32, 33, 64, 100, 129, 256, 513, 1001, 2048, 4097, 8192, 10_001]
SWEEP += [2**14, 2**14 + 1, 24_577, 2**16, 100_003, 2**18, 1_000_003, 2**22, 5_000_001, 2**24]


def race_axis(race, table, shape, axis, share, longest_torch_column, **facts):
    peers = gpu.with_cupy(lambda x: x.cumsum(axis))
    notes = []
    if axis == len(shape) - 1 or shape[axis] <= longest_torch_column or shape[-1] == 1:
        peers += gpu.with_torch("cumsum", axis)
    else:
        notes.append("PyTorch is not timed: it gives each long column to one thread")
    race(
        table,
        f"{show(shape)}, axis {axis}",
        [race.make.uniform("float32", shape)],
        lambda x: numba_scan.cumsum(x, axis),
        lambda x: running_sum(x, axis),
        peers,
        tolerance=2e-4,
        targets={"copy": share} | {peer.name: 1 for peer in peers},
        notes=notes,
        **facts,
    )


@pytest.mark.parametrize(("shape", "axis", "share"), SHAPES, ids=str)
def test_shape(race, shape, axis, share):
    race_axis(race, "Axes", shape, axis, share, longest_torch_column=2**22)


@pytest.mark.parametrize("width", SWEEP)
@pytest.mark.parametrize("axis", [1, 0], ids=["rows", "columns"])
def test_sweep(race, axis, width):
    curve = ("Row length, along rows" if axis else "Width, down columns", width)
    shape = (SIZE // width, width)
    race_axis(race, "Sweep of shapes", shape, axis, 0.70, longest_torch_column=2**18, curve=curve)


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("bool", 0), ("float16", 1e-3), ("complex64", 1e-4)]
)
def test_dtype(race, dtype, tolerance):
    race(
        "Dtypes",
        f"{'bool to int64' if dtype == 'bool' else dtype}, 2^28",
        [race.make.uniform(dtype, 2**28)],
        lambda x: numba_scan.cumsum(x),
        running_sum,
        gpu.with_cub(f"widening_sum_{dtype}", dtype="int64")
        + gpu.with_cupy(lambda x: x.cumsum())
        + gpu.with_torch("cumsum", 0),
        tolerance=tolerance,
        targets={"copy": 0.85},
    )


@pytest.mark.parametrize("shape", [(8192, 8192), (67_041, 1001), (2**21, 31)], ids=str)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 1e-3), ("float64", 1e-9)])
def test_dtype_down_columns(race, dtype, tolerance, shape):
    race(
        "Dtypes",
        f"{dtype}, {show(shape)}, axis 0",
        [race.make.uniform(dtype, shape)],
        lambda x: numba_scan.cumsum(x, 0),
        lambda x: running_sum(x, 0),
        gpu.with_cupy(lambda x: x.cumsum(0)),
        tolerance=tolerance,
    )


def test_nancumsum(race):
    x = race.make.uniform("float32", 2**28)
    race(
        "Dtypes",
        "nancumsum, float32, 2^28",
        [gpu.cp.where(x < -0.9, float("nan"), x - 0.05).astype("float32")],
        lambda x: numba_scan.nancumsum(x),
        lambda x: running_sum(gpu.cp.where(gpu.cp.isnan(x), 0, x)),
        gpu.with_cupy(gpu.cp.nancumsum),
        tolerance=1e-4,
        targets={"copy": 0.85},
    )
