"""The scratch memory of the sort family, and the time of the calls that trade one for the other."""

import functools

import pytest

import numba_scan
from bench import gpu
from bench.inputs import show, show_segments
from bench.references import agree, segmented_sort
from bench.test_sort_family import ROWS, TOPS
from bench.test_startup import footprint, record_scratch

PLACE = gpu.DEVICE
FLAT, LIMIT = 2**28, 1.1
cp = gpu.cp

# The keys' dtype, their shape, the axis, and the indices' dtype.
ARGSORTS = [
    ("float32", FLAT, 0, "int64"),
    ("float32", FLAT, 0, "int32"),
    ("int64", FLAT, 0, "int64"),
    ("int64", FLAT, 0, "int32"),
    ("float32", (512, 2**17), 1, "int32"),
]


def measure_scratch(race, monkeypatch, case, call, expected, keys, returns_indices=False):
    result, taken = footprint(call, monkeypatch)
    assert agree(cp, result, expected(), 0)
    race.once(call)
    data = [keys, result] if returns_indices else [keys]
    record_scratch(race, case, taken - result.nbytes, data, None, LIMIT)


def along(shape, axis):
    return f"{show(shape)}, axis {axis}" if isinstance(shape, tuple) else show(shape)


def argsort_case(dtype, shape, axis, index):
    return f"argsort, {dtype}, {along(shape, axis)}, {index} indices"


@pytest.mark.parametrize(
    ("dtype", "shape", "axis"), [("uint8", FLAT, 0), *[("float32", *row) for row in ROWS]], ids=str
)
def test_scratch_of_sort(timed_only, race, monkeypatch, dtype, shape, axis):
    x = race.make.uniform(dtype, shape)
    case, call = f"sort, {dtype}, {along(shape, axis)}", functools.partial(numba_scan.sort, x, axis)
    measure_scratch(race, monkeypatch, case, call, lambda: cp.sort(x, axis), x)


@pytest.mark.parametrize(("shape", "k"), TOPS, ids=str)
def test_scratch_of_topk(timed_only, race, monkeypatch, shape, k):
    x = race.make.uniform("float32", shape)
    (values, indices), taken = footprint(lambda: numba_scan.topk(x, k), monkeypatch)
    assert agree(cp, values, cp.sort(x)[..., ::-1][..., :k].copy(), 0)
    race.once(lambda: numba_scan.topk(x, k))
    case, scratch = (
        f"topk, k = {k:,}, float32, {show(shape)}",
        taken - values.nbytes - indices.nbytes,
    )
    record_scratch(race, case, scratch, [x], None, LIMIT)


@pytest.mark.parametrize(
    ("dtype", "shape", "axis", "index"),
    [*ARGSORTS, *[("float32", *row, "int64") for row in ROWS]],
    ids=str,
)
def test_scratch_of_argsort(timed_only, race, monkeypatch, dtype, shape, axis, index):
    x = race.make.uniform(dtype, shape)
    measure_scratch(
        race,
        monkeypatch,
        argsort_case(dtype, shape, axis, index),
        functools.partial(numba_scan.argsort, x, axis, dtype=index),
        lambda: cp.argsort(x, axis).astype(index),
        x,
        returns_indices=True,
    )


@pytest.mark.parametrize("length", [10, 1000, 10**6, None])
def test_scratch_of_segments(timed_only, race, monkeypatch, length):
    keys = race.make.uniform("uint32", 2**26)
    offsets = race.make.offsets(keys.size, length)
    measure_scratch(
        race,
        monkeypatch,
        f"sort, uint32, 2^26, {show_segments(length)}",
        functools.partial(numba_scan.sort, keys, offsets=offsets),
        lambda: segmented_sort(cp, keys, offsets),
        keys,
    )


@pytest.mark.parametrize(
    ("dtype", "shape", "axis", "index"),
    [case for case in ARGSORTS if (case[0], case[3]) != ("float32", "int64")],
    ids=str,
)
def test_time_of_frugal_argsort(race, dtype, shape, axis, index):
    def stable(x):
        return cp.argsort(x, axis)

    race(
        "Sort family",
        argsort_case(dtype, shape, axis, index),
        [race.make.uniform(dtype, shape)],
        lambda x: numba_scan.argsort(x, axis, dtype=index),
        stable,
        gpu.with_cupy(stable) + gpu.with_torch("argsort", dim=axis, stable=True),
    )
