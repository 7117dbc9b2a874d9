import os
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import numba_scan
from numba_scan.core.array import from_numpy
from numba_scan.core.problems import ScanProblem
from numba_scan.cpu.planner import CpuPlanner
from numba_scan.cpu.scan_kernels import TILE
from numba_scan.cpu.segments import heads_from_offsets
from numba_scan.operators.algebra import Operator
from tests.cpu.harness import assert_same_bits, scan

ROOT = Path(__file__).parents[2]
LONG = 9 * TILE + 77
SHAPES = [
    ((1,), 0),
    ((TILE,), 0),
    ((TILE + 1,), 0),
    ((3 * TILE,), 0),
    ((LONG,), 0),
    ((3, LONG), 1),
    ((1000, 3), 1),
    pytest.param((LONG, 3), 0, marks=pytest.mark.slow),
    pytest.param((2, 4 * TILE + 1, 5), 1, marks=pytest.mark.slow),
    ((3, 5001), 0),
    ((7, 11, 700), 1),
]


def shifted(inclusive, first, axis=0):
    result = np.roll(inclusive, 1, axis)
    np.moveaxis(result, axis, 0)[0] = first
    return result


@pytest.mark.parametrize(("shape", "axis"), SHAPES)
def test_integer_sums_match_numpy(shape, axis, use_threads):
    x = np.random.default_rng(0).integers(-(2**31), 2**31, shape, np.int32)
    expected = np.cumsum(x, axis, np.int32)
    for count in (1, 2, 3, 16):
        use_threads(count)
        assert_same_bits(scan(x, axis=axis), expected)


@pytest.mark.slow
@pytest.mark.parametrize("missing", [0, 5, 4 * TILE, LONG - 1])
def test_a_sum_of_times_keeps_nat_from_there_on(missing, use_threads, task_order):
    x = np.random.default_rng(0).integers(-(2**40), 2**40, LONG).astype("m8[s]")
    x[missing] = np.timedelta64("NaT", "s")
    for count in (1, 3):
        use_threads(count)
        assert_same_bits(scan(x), np.cumsum(x))


@pytest.mark.slow
def test_one_thread_lets_times_overflow_as_numpy_does(use_threads):
    use_threads(1)
    x = np.zeros(2 * TILE, np.int64)
    x[0], x[TILE : TILE + 2] = -5, 2**62  # the second tile's total has NaT's bits, but no sum has
    assert_same_bits(scan(x.view("m8[s]")), np.cumsum(x).view("m8[s]"))


def test_an_exclusive_sum_from_an_initial_value_in_place(use_threads):
    use_threads(3)
    x = np.random.default_rng(0).integers(0, 100, LONG, np.int32)
    expected = shifted(np.cumsum(x, dtype=np.int32) + 5, 5)
    assert_same_bits(scan(x, exclusive=True, initial=5, out=x), expected)


@pytest.mark.parametrize(("shape", "axis"), SHAPES)
def test_float_sums_keep_the_promises(shape, axis, use_threads, task_order):
    rng = np.random.default_rng(1)
    x = rng.random(shape) ** 8 * (rng.random(shape) < 0.7)
    use_threads(1)
    alone = scan(x, axis=axis)
    np.testing.assert_allclose(alone, np.cumsum(x, axis), rtol=1e-12)
    steps = np.diff(alone, axis=axis, prepend=0)
    assert (steps >= 0).all()
    assert not steps[x == 0].any()
    for count in (1, 2, 3, 16):
        use_threads(count)
        assert_same_bits(scan(x, axis=axis), alone)
        copy = x.copy()
        scan(copy, axis=axis, exclusive=True, initial=0, seeded=False, out=copy)
        assert_same_bits(copy, shifted(alone, 0, axis))


def test_a_sum_of_negative_zeros_is_negative(use_threads):
    use_threads(3)
    assert np.signbit(scan(np.full(LONG, -0.0))).all()


def test_a_row_within_one_tile_has_numpys_bits():
    x = np.random.default_rng(2).random((3, TILE), np.float32)
    assert_same_bits(scan(x, axis=1), np.cumsum(x, 1))


@pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.complex64, marks=pytest.mark.slow)])
def test_long_single_precision_sums_do_not_drift(dtype, use_threads):
    use_threads(1)
    x = np.broadcast_to(dtype(0.1), 1 << 22)
    exact = np.arange(1, len(x) + 1) * x[0].real.item()
    np.testing.assert_allclose(scan(x, out=np.empty(len(x), dtype)), exact, rtol=1e-7)


@pytest.mark.slow
def test_float16_accumulates_in_float32():
    assert_same_bits(scan(np.ones(5000, np.float16)), np.arange(1, 5001).astype(np.float16))


@pytest.mark.slow
def test_float16_conversions_match_numpy():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    wide = scan(halves[:, None], axis=1, out=np.empty((len(halves), 1), np.float32))[:, 0]
    np.testing.assert_array_equal(wide, halves.astype(np.float32))
    finite = np.sort(wide[np.isfinite(wide)])
    ties = np.append((finite[1:] + finite[:-1]) / 2, np.float32([65520, -65520, 1e9, 1e-30]))
    values = np.concatenate([wide, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
    narrow = scan(values[:, None], axis=1, out=np.empty((len(values), 1), np.float16))[:, 0]
    with np.errstate(over="ignore"):
        expected = values.astype(np.float16)
    np.testing.assert_array_equal(narrow, expected)
    np.testing.assert_array_equal(np.signbit(narrow), np.signbit(expected))


@pytest.mark.slow
def test_float16_conversions_match_numpy_without_f16c():
    check = "from tests.cpu.test_scan import test_float16_conversions_match_numpy as test; test()"
    plain = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    subprocess.run([sys.executable, "-c", check], env=plain, cwd=ROOT, check=True)


def test_products_are_not_spoiled_by_regrouping(use_threads):
    use_threads(4)
    x = np.ones(LONG, np.float32)
    x[[0, 5 * TILE, 5 * TILE + 1]] = 1e30, 1e-25, 1e-25
    assert_same_bits(scan(x, "multiply"), np.cumprod(x))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["c8", "c16"])
@pytest.mark.parametrize("part", [0, 1])
def test_a_complex_nan_leaves_the_other_part_alone(dtype, part):
    x = np.full(LONG, 1 + 1j, dtype)
    parts = x.view(x.real.dtype).reshape(-1, 2)
    parts[TILE + 3, part] = -np.nan
    expected = parts.cumsum(0)
    expected[TILE + 3 :, part] = np.nan
    assert_same_bits(scan(x), expected.view(dtype)[:, 0])


@pytest.mark.slow
def test_maximum_keeps_the_first_nan(use_threads, task_order):
    use_threads(4)
    x = np.random.default_rng(3).standard_normal(LONG).cumsum()
    x[6 * TILE + 5] = np.nan
    assert_same_bits(scan(x, "maximum"), np.maximum.accumulate(x))


@pytest.mark.slow
def test_logaddexp_has_the_same_bits_on_any_threads(use_threads, task_order):
    x = np.random.default_rng(4).standard_normal(LONG)
    use_threads(1)
    alone = scan(x, "logaddexp")
    np.testing.assert_allclose(alone, np.logaddexp.accumulate(x), rtol=1e-11)
    use_threads(5)
    assert_same_bits(scan(x, "logaddexp"), alone)


@pytest.mark.slow
def test_views_and_an_initial_value_for_each_column(use_threads):
    use_threads(1)
    rng = np.random.default_rng(5)
    x = rng.integers(0, 100, (LONG, 8), np.int32)[::-1, ::2]
    initial = rng.integers(0, 100, (1, 4), np.int32)
    out = np.zeros((LONG, 9), np.int32)
    scan(x, initial=initial, out=out[:, 1:5])
    assert_same_bits(out[:, 1:5], np.cumsum(x, 0, np.int32) + initial)
    assert not out[:, 0].any()
    assert not out[:, 5:].any()


@pytest.mark.parametrize("dtype", [pytest.param(np.int32, marks=pytest.mark.slow), np.float64])
@pytest.mark.parametrize(
    "cuts",
    [
        [],
        [TILE - 1, TILE, TILE, TILE + 1, 5 * TILE, LONG - 1],
        [3 * TILE + 31, 3 * TILE + 32, 7 * TILE - 1],
        sorted(np.random.default_rng(6).integers(0, LONG, 5000)),
    ],
    ids=["one", "at tile edges", "at word edges", "short"],
)
def test_segments(dtype, cuts, use_threads, task_order):
    rng = np.random.default_rng(7)
    x, initial = rng.integers(0, 100, (2, LONG)).astype(dtype)
    offsets = np.array([0, *cuts, LONG])
    heads = heads_from_offsets(offsets, LONG, False)
    plain = np.concatenate([np.cumsum(x[a:b], dtype=dtype) for a, b in pairwise(offsets)])
    seeds = initial[np.repeat(offsets[:-1], np.diff(offsets))]
    for count in (1, 2, 7):
        use_threads(count)
        assert_same_bits(scan(x, heads=heads), plain)
        assert_same_bits(scan(x, heads=heads, initial=initial, exclusive=True), plain - x + seeds)


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [
        ("f8", (3, 500, 1)),
        ("i4", (2, 90, 2500)),
        ("f8", (2, LONG, 1)),
        pytest.param("i4", (1, LONG, 3), marks=pytest.mark.slow),
        pytest.param("f8", (2, 4 * TILE + 1, 9), marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_segments_cut_every_row_and_column_alike(dtype, shape, use_threads):
    rng, length = np.random.default_rng(7), shape[1]
    x, initial = rng.integers(0, 100, (2, *shape)).astype(dtype)
    offsets = np.array([0, 0, 1, 33, length // 2, length - 1, length])
    heads = heads_from_offsets(offsets, length, False)
    plain = np.concatenate([x[:, a:b].cumsum(1, dtype) for a, b in pairwise(offsets)], 1)
    seeds = initial[:, np.repeat(offsets[:-1], np.diff(offsets))]
    for count in (1, 7):
        use_threads(count)
        assert_same_bits(scan(x, axis=1, heads=heads), plain)
        assert_same_bits(scan(x, axis=1, heads=heads, initial=initial), plain + seeds)


@pytest.mark.parametrize("seeded", [False, True])
def test_no_nan_crosses_from_one_sequence_of_a_recurrence_to_the_next(seeded, use_threads):
    use_threads(2)
    a, b, initial = np.random.default_rng(9).random((3, 2, 70, 20))
    offsets = [0, 5, 6, 40, 70]
    a[:, 4], b[:, 38] = np.nan, np.inf
    h, expected = np.empty((2, *b.shape))
    for start, stop in pairwise(offsets):
        expected[:, start] = b[:, start] + seeded * a[:, start] * initial[:, start]
        for at in range(start + 1, stop):
            expected[:, at] = a[:, at] * expected[:, at - 1] + b[:, at]
    one, two = (b.dtype,), (b.dtype, b.dtype)
    heads = heads_from_offsets(np.array(offsets), 70, False)
    problem = ScanProblem(
        Operator("recurrence", two, one, one),
        [from_numpy(a), from_numpy(b)],
        [from_numpy(h)],
        "auto",
        initial=[from_numpy(initial)] * seeded,
        seeded=seeded,
        heads=heads.ctypes.data,
    )
    plan = CpuPlanner(())
    plan.scan(problem)
    plan.finish().run_at([])
    assert_same_bits(h[:, 5:], expected[:, 5:])
    np.testing.assert_array_equal(h, expected)


def test_a_custom_operator_sees_only_neighbours_in_order(use_threads):
    def join(left, right):
        """Joins stretches (first, last), and fails on any two that do not touch."""
        if left[1] + 1 != right[0]:
            raise ValueError("not neighbours")
        return left[0], right[1]

    use_threads(3)
    places = np.arange(LONG, dtype=np.int32)
    first, last = numba_scan.scan((places, places.astype(np.float64)), join)
    assert not first.any()
    np.testing.assert_array_equal(last, places)
    places[7 * TILE + 5] = 0
    with pytest.raises(ValueError, match="not neighbours"):
        numba_scan.scan((places, places.astype(np.float64)), join)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "shape"), [("add", (LONG,)), ("add", (40, 1031)), ("logaddexp", (LONG,))]
)
def test_nans_have_the_same_bits_on_any_threads(name, shape, use_threads, task_order):
    rng = np.random.default_rng(8)
    nans = (rng.integers(0, 1 << 50, shape) | -1 << 51).view(np.float64)
    x = np.where(rng.random(shape) < 0.3, nans, 1)
    use_threads(1)
    alone = scan(x, name)
    np.testing.assert_array_equal(np.isnan(alone), np.isnan(np.cumsum(x, 0)))
    for count in (2, 3):
        use_threads(count)
        assert_same_bits(scan(x, name), alone)
