"""Other operators, tuples, segments and recurrences on the GPU."""

import pytest

import numba_scan
from bench import gpu
from bench.inputs import show, show_segments
from bench.references import by_doubling, recurrence, segment_numbers, segmented_sum

PLACE = gpu.DEVICE
TABLE = "Scan"
SIZE = 2**27
cp = gpu.cp


def larger_magnitude(xp, a, b):
    return xp.where(abs(b) > abs(a), b, a)


def argmax(xp, a, b):
    later = b[0] > a[0]
    return xp.where(later, b[0], a[0]), xp.where(later, b[1], a[1])


@pytest.mark.parametrize(
    ("name", "dtype", "cub", "torch"),
    [
        ("maximum", "float32", "maximum_float32", "cummax"),
        ("bitwise_xor", "int32", "xor_int32", None),
        ("logaddexp", "float32", None, "logcumsumexp"),
    ],
    ids=["maximum", "bitwise_xor", "logaddexp"],
)
def test_builtin(race, name, dtype, cub, torch):
    x = race.make.walk(SIZE) if name == "maximum" else race.make.uniform(dtype, SIZE)
    peers = gpu.with_cub(cub) if cub else []
    if torch:
        peers += gpu.with_torch(torch, 0, pick="values" if torch == "cummax" else "")
    exact = name != "logaddexp"
    race(
        TABLE,
        f"{name}, {dtype}, 2^27",
        [x],
        lambda x: numba_scan.scan(x, name),
        lambda x: by_doubling(getattr(cp, name), x if exact else x.astype("float64")),
        peers,
        tolerance=0 if exact else 1e-4,
        listed=not exact,
    )


def test_lambda(race):
    race(
        TABLE,
        "a lambda (largest magnitude), float32, 2^27",
        [race.make.walk(SIZE)],
        lambda x: numba_scan.scan(x, lambda a, b: b if abs(b) > abs(a) else a),
        lambda x: by_doubling(lambda a, b: larger_magnitude(cp, a, b), x),
        [],
    )


def test_tuple(race):
    x = race.make.walk(SIZE)
    race(
        TABLE,
        "a tuple (running argmax), float32 and int32, 2^27",
        [x, cp.arange(x.size, dtype="int32")],
        lambda *arrays: numba_scan.scan(arrays, lambda a, b: b if b[0] > a[0] else a),
        lambda *arrays: by_doubling(lambda a, b: argmax(cp, a, b), *arrays),
        [],
    )


@pytest.mark.parametrize("length", [1, 1000, None])
@pytest.mark.parametrize("given", ["offsets", "keys"])
def test_segments(race, given, length):
    x = race.make.uniform("float32", SIZE)
    offsets = race.make.offsets(x.size, length)
    keys = segment_numbers(cp, offsets, x.size)
    boundaries = offsets if given == "offsets" else keys
    race(
        TABLE,
        f"float32 sum by {given}, 2^27, {show_segments(length)}",
        [x, keys],  # the peers take only keys
        lambda x, _: numba_scan.scan(x, **{given: boundaries}),
        lambda x, _: segmented_sum(cp, x, offsets),
        gpu.with_cub("sum_by_key_float32"),
        tolerance=1e-4,
        moved=2 * x.nbytes + boundaries.nbytes,
        listed=length is None and given == "offsets",
    )


@pytest.mark.parametrize(("shape", "axis"), [(SIZE, 0), ((16, 8192, 1024), 1)], ids=str)
def test_recurrence(race, shape, axis):
    def expected(a, b):
        wide = a.astype("float64"), b.astype("float64")
        return recurrence(*wide, axis=axis)

    race(
        TABLE,
        f"linear_recurrence, float32, {show(shape)}, axis {axis}",
        [1 - race.make.fractions(shape) / 16, race.make.uniform("float32", shape)],
        lambda a, b: numba_scan.linear_recurrence(a, b, axis=axis),
        expected,
        [],
        tolerance=1e-4,
        listed=False,
    )


def test_recurrence_with_scalar(race):
    decay = 31 / 32

    def expected(b):
        wide = cp.full(b.size, decay), b.astype("float64")
        return recurrence(*wide)

    race(
        TABLE,
        "linear_recurrence, float32, 2^27, scalar a",
        [race.make.uniform("float32", SIZE)],
        lambda b: numba_scan.linear_recurrence(decay, b),
        expected,
        [],
        tolerance=1e-4,
        listed=False,
    )
