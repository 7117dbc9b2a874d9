"""Pairs, indices, rows and segments on the GPU."""

import pytest

import numba_scan
from bench import gpu
from bench.inputs import show, show_segments
from bench.references import segmented_sort

PLACE = gpu.DEVICE
TABLE = "Sort"
LARGE = 2**28
ROWS = [((2**26 // length, length), 1) for length in (16, 32, 128, 256, 1024, 8192, 2**17)]
ROWS += [((8192, 8192), 0)]
cp = gpu.cp


def race_argsort(race, case, keys, axis, **facts):
    def stable(x):
        return cp.argsort(x, axis)  # CuPy has no other kind

    race(
        TABLE,
        f"argsort, {case}",
        [keys],
        lambda x: numba_scan.argsort(x, axis),
        stable,
        gpu.with_cupy(stable) + gpu.with_torch("argsort", dim=axis, stable=True),
        **facts,
    )


def test_pairs(race):
    def expected(keys, values):
        order = cp.argsort(keys)
        return keys[order], values[order]

    race(
        TABLE,
        "sort_by_key, uint32 pairs, 2^28",
        [race.make.uniform("uint32", LARGE), race.make.uniform("uint32", LARGE)],
        lambda keys, values: numba_scan.sort_by_key(keys, values),
        expected,
        gpu.with_cub("sort_pairs_uint32", results=2),
    )


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_argsort(race, dtype):
    race_argsort(
        race, f"{dtype}, 2^28", race.make.uniform(dtype, LARGE), 0, listed=dtype == "float32"
    )


@pytest.mark.parametrize(("shape", "axis"), ROWS, ids=str)
def test_sort_rows(race, shape, axis):
    race(
        TABLE,
        f"sort, float32, {show(shape)}, axis {axis}",
        [race.make.normal("float32", shape)],
        lambda x: numba_scan.sort(x, axis),
        lambda x: cp.sort(x, axis),
        gpu.with_cupy(lambda x: cp.sort(x, axis))
        + gpu.with_torch("sort", dim=axis, stable=True, pick="values")
        + gpu.with_torch("sort", dim=axis, stable=False, pick="values"),
        listed=axis == 1 and shape[1] in (128, 8192),
    )


@pytest.mark.parametrize(("shape", "axis"), ROWS, ids=str)
def test_argsort_rows(race, shape, axis):
    keys = race.make.normal("float32", shape)
    race_argsort(
        race, f"float32, {show(shape)}, axis {axis}", keys, axis, listed=shape[axis] == 1024
    )


@pytest.mark.parametrize("length", [10, 1000, 10**6, None])
def test_segments(race, length):
    keys = race.make.uniform("uint32", 2**26)
    race(
        TABLE,
        f"sort, uint32, 2^26, {show_segments(length)}",
        [keys, race.make.offsets(keys.size, length)],
        lambda keys, offsets: numba_scan.sort(keys, offsets=offsets),
        lambda keys, offsets: segmented_sort(cp, keys, offsets),
        gpu.with_cub("sort_segments_uint32"),
        listed=length is None,
    )
