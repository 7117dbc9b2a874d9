"""Sorts of 1-D keys on the GPU."""

import pytest

import numba_scan
from bench import gpu
from bench.inputs import show

PLACE = gpu.DEVICE
LARGE = 2**28
# Each dtype and distribution, and whether the manual lists it.
KEYS = [
    ("uint32", "uniform", True),
    ("uint32", "skewed", True),
    ("float32", "uniform", False),
    ("float32", "normal", True),
    *(("uint32", spread, False) for spread in ("16 values", "all equal", "sorted", "reversed")),
    ("uint64", "uniform", True),
    ("uint64", "skewed", True),
    ("float64", "uniform", False),
    ("float64", "normal", True),
    ("uint64", "clustered", False),
    ("uint64", "16 values", False),
    ("int64", "below 2^20", False),
    ("int64", "within 2^19 of zero", False),
    ("uint8", "uniform", False),
]


def race_sort(race, case, keys, method="auto", **facts):
    peers = gpu.with_cub(f"sort_{keys.dtype.name}") or gpu.with_cupy(gpu.cp.sort)
    race(
        "Sort",
        case,
        [keys],
        lambda x: numba_scan.sort(x, method=method),
        gpu.cp.sort,
        peers,
        **facts,
    )


@pytest.mark.parametrize(("dtype", "spread", "listed"), KEYS, ids=[f"{d} {s}" for d, s, _ in KEYS])
def test_large(race, dtype, spread, listed):
    keys = race.make.keys(spread, dtype, LARGE)
    race_sort(race, f"{dtype}, 2^28, {spread}", keys, listed=listed)


@pytest.mark.parametrize("size", [2**20, 2**22, 2**24, 2**26])
def test_size(race, size):
    keys = race.make.uniform("uint32", size)
    race_sort(race, f"uint32, {show(size)}, uniform", keys, listed=False)


def test_two_pass(race):
    keys = race.make.uniform("uint32", LARGE)
    race_sort(race, "uint32, 2^28, uniform, two-pass", keys, method="two_pass", listed=False)
