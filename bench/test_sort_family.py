"""Pairs, indices, rows, segments and top-k on the GPU."""

import pytest

import numba_scan
from bench import gpu
from bench.inputs import show, show_segments
from bench.references import segmented_sort

PLACE = gpu.DEVICE
TABLE = "Sort family"
LARGE = 2**28
ROWS = [((8192, 8192), 1), ((8192, 8192), 0), ((2**22, 16), 1), ((2**22, 16), 0)]
ROWS += [((512, 2**17), 1), ((4, 2**24), 1)]
TOPS = [((256, 2**17), 50), (LARGE, 1000)]
cp = gpu.cp


def race_argsort(race, case, keys, axis, speed_up):
    def stable(x):
        return cp.argsort(x, axis)  # CuPy has no other kind

    race(
        TABLE,
        f"argsort, {case}",
        [keys],
        lambda x: numba_scan.argsort(x, axis),
        stable,
        gpu.with_cupy(stable) + gpu.with_torch("argsort", dim=axis, stable=True),
        targets={"CuPy": speed_up, "PyTorch": speed_up},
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
        targets={"CUB": 1.2},
    )


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_argsort(race, dtype):
    race_argsort(race, f"{dtype}, 2^28", race.make.uniform(dtype, LARGE), 0, speed_up=1.7)


@pytest.mark.parametrize(("shape", "axis"), ROWS, ids=str)
def test_sort_rows(race, shape, axis):
    race(
        TABLE,
        f"sort, float32, {show(shape)}, axis {axis}",
        [race.make.uniform("float32", shape)],
        lambda x: numba_scan.sort(x, axis),
        lambda x: cp.sort(x, axis),
        gpu.with_cupy(lambda x: cp.sort(x, axis))
        + gpu.with_torch("sort", dim=axis, stable=True, pick="values")
        + gpu.with_torch("sort", dim=axis, stable=False, pick="values"),
        targets={"CuPy": 2.5, "PyTorch": 2.5},
    )


@pytest.mark.parametrize(("shape", "axis"), ROWS, ids=str)
def test_argsort_rows(race, shape, axis):
    keys = race.make.uniform("float32", shape)
    race_argsort(race, f"float32, {show(shape)}, axis {axis}", keys, axis, speed_up=1.5)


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
        targets={"CUB": 1},
    )


@pytest.mark.parametrize(("shape", "k"), TOPS, ids=str)
def test_topk(race, shape, k):
    x = race.make.uniform("float32", shape)
    race(
        TABLE,
        f"topk, k = {k:,}, float32, {show(shape)}",
        [x],
        lambda x: numba_scan.topk(x, k),
        lambda x: (cp.sort(x)[..., ::-1][..., :k].copy(),) * 2,
        gpu.with_torch("topk", k),
        # PyTorch breaks ties in no set order, so indices are checked by what they point to.
        digest=lambda result: (result[0], cp.take_along_axis(x, result[1], x.ndim - 1)),
        targets={"PyTorch": 1.5},
    )
