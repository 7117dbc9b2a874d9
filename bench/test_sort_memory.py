"""The scratch memory of the sort family, and the time of the calls that trade one for the other."""

import functools
from unittest import mock

import pytest

import numba_scan
from bench import gpu
from bench.inputs import show, show_segments
from bench.race import direct
from bench.references import agree, parts, segment_numbers, segmented_sort
from bench.results import US
from bench.test_sort_family import ROWS, TOPS
from bench.test_startup import footprint, record_scratch
from numba_scan.api.sort import split

PLACE = gpu.DEVICE
FLAT, STEPPED, LIMIT = 2**28, 2**26, 1.1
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


def segment_order(keys, offsets):
    return cp.argsort(segment_numbers(cp, offsets, keys.size).astype("uint64") << 32 | keys)


def paired(keys, values):
    order = cp.argsort(keys)
    return keys[order], values[order]


def top(x, k):
    order = cp.argsort(-x)[:k]
    return x[order], order


def uniform(dtype, size=STEPPED):
    return lambda make: [make.uniform(dtype, size)]


# The inputs, our call, the answer, and the bytes of data for each byte of the first input.
IN_STEPS = {
    "argsort, uint32, 2^26, segments of 10^6, int32 indices": (
        lambda make: [make.uniform("uint32", STEPPED), make.offsets(STEPPED, 10**6)],
        lambda keys, offsets: numba_scan.argsort(keys, offsets=offsets, dtype="int32"),
        segment_order,
        2,
    ),
    "argsort, float32, every second of 2^27, int32 indices": (
        uniform("float32", 2 * STEPPED),
        lambda x: numba_scan.argsort(x[::2], dtype="int32"),
        lambda x: cp.argsort(x[::2]),
        1,
    ),
    "argsort, complex128, 2^25": (
        uniform("complex128", STEPPED // 2),
        lambda x: numba_scan.argsort(x),
        cp.argsort,
        1.5,
    ),
    "sort, float32, every second of 2^27, into a strided out": (
        lambda make: [make.uniform("float32", 2 * STEPPED), cp.empty(2 * STEPPED, "float32")],
        lambda x, out: numba_scan.sort(x[::2], out=out[::2]),
        lambda x, _: cp.sort(x[::2]),
        0.5,
    ),
    "sort_by_key, uint32, 2^26, 3 bytes of values": (
        lambda make: [make.uniform("uint32", STEPPED), make.uniform("uint8", (STEPPED, 3))],
        lambda keys, values: numba_scan.sort_by_key(keys, values),
        paired,
        1.75,
    ),
    "topk, k = 2^25, float32, 2^26": (
        uniform("float32"),
        lambda x: numba_scan.topk(x, STEPPED // 2),
        lambda x: top(x, STEPPED // 2),
        2,
    ),
}


@pytest.mark.parametrize("case", IN_STEPS)
def test_steps(race, monkeypatch, case):
    make_inputs, ours, expected, data = IN_STEPS[case]
    inputs = make_inputs(race.make)

    def in_one_step(*arrays):
        with mock.patch.object(split, "_plan", lambda *_: (1, 0)):
            return ours(*arrays)

    peers = [direct("in one step", in_one_step, warm_in="ours"), *gpu.with_cupy(expected)]
    race("Sorts in steps", case, inputs, ours, expected, peers)
    if race.stage == "timed":
        result, taken = footprint(lambda: ours(*inputs), monkeypatch)
        allocated = 0 if case.endswith("out") else sum(array.nbytes for array in parts(result))
        share = (taken - allocated) / (data * inputs[0].nbytes)
        race.record("Scratch memory", case, {US: share}, unit="share", limit=LIMIT)
