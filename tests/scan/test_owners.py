"""Scans of so many lines that a warp or a thread owns each one."""

import numpy as np
import pytest

from numba_scan import cumprod, cumsum, linear_recurrence, matrix_recurrence, scan
from numba_scan.cuda.scan import tuning
from numba_scan.cuda.tuning import hardware
from tests.scan.reference import expected
from tests.sort.checks import slow
from tests.sweep.scans import owned_shapes

LINES = ["long rows", "short rows", "many columns"]


@pytest.fixture(params=LINES)
def lines(request, on_gpu):
    """A shape whose lines end in a partial tile or chunk, and its axis."""
    tuned = tuning.scan_tuning(on_gpu.device.gpu.architecture)
    return owned_shapes(tuned, request.param)[-1]


def loop(a, b, axis):
    a, h = np.moveaxis(np.broadcast_to(a, b.shape), axis, 0), np.moveaxis(b, axis, 0).astype("f8")
    for step in range(1, len(h)):
        h[step] += a[step] * h[step - 1]
    return np.moveaxis(h, 0, axis)


def test_recurrences(on_gpu, rng, lines):
    shape, axis = lines
    a, b = rng.uniform(0.5, 1, shape).astype("f4"), rng.normal(size=shape).astype("f4")
    found = on_gpu(linear_recurrence, a, b, axis=axis)
    np.testing.assert_allclose(found, loop(a, b, axis), atol=1e-4)
    again = on_gpu(linear_recurrence, a, b, axis=axis, method="two_pass")
    np.testing.assert_array_equal(again, found)


@pytest.mark.slow
def test_a_factor_for_each_line_or_for_all(on_gpu, rng, lines):
    shape, axis = lines
    b = rng.normal(size=shape).astype("f4")
    for a in (rng.uniform(0.5, 1, shape).astype("f4").take([0], axis), 0.75):
        found = on_gpu(linear_recurrence, a, b, axis=axis)
        np.testing.assert_allclose(found, loop(a, b, axis), atol=1e-4)


@pytest.mark.slow
def test_exclusive_products_have_the_same_bits(on_gpu, rng, lines):
    shape, axis = lines
    x = rng.uniform(0.9, 1.1, shape).astype("f4")
    products = np.moveaxis(on_gpu(cumprod, x, axis), axis, 0)
    before = np.moveaxis(on_gpu(scan, x, "multiply", axis=axis, exclusive=True), axis, 0)
    np.testing.assert_array_equal(before[1:], products[:-1])


@pytest.mark.slow
def test_sums_never_step_down_and_exclusive_ones_have_the_same_bits(on_gpu, rng):
    tuned = tuning.scan_tuning(on_gpu.device.gpu.architecture)
    shape, axis = owned_shapes(tuned, "many columns")[-1]
    x = (rng.random(shape) ** 8 * (rng.random(shape) < 0.6)).astype("f4")
    sums = np.moveaxis(on_gpu(cumsum, x, axis), axis, 0)
    steps = np.diff(sums, axis=0)
    assert (steps >= 0).all()
    assert not steps[np.moveaxis(x, axis, 0)[1:] == 0].any()
    before = np.moveaxis(on_gpu(scan, x, axis=axis, exclusive=True), axis, 0)
    np.testing.assert_array_equal(before[1:], sums[:-1])


@pytest.mark.slow
def test_a_stretch_that_overflows_alone_spoils_no_product(on_gpu, lines):
    shape, axis = lines
    factors = np.resize(np.array([2.0**-90, 2.0**90, 2.0**90, 2.0**-90, 1], "f4"), shape[axis])
    x = np.moveaxis(
        np.broadcast_to(factors, np.moveaxis(np.empty(shape), axis, -1).shape), -1, axis
    )
    np.testing.assert_array_equal(on_gpu(cumprod, x.copy(), axis), x.cumprod(axis))


@pytest.mark.parametrize("cuts", ["even", slow("one long"), slow("tiny")])
@pytest.mark.parametrize("reverse", [False, slow(True)])
def test_packed_sequences_in_place(on_gpu, rng, cuts, reverse):
    tuned = tuning.scan_tuning(on_gpu.device.gpu.architecture)
    (length, width), _ = owned_shapes(tuned, "packed columns")[-1]
    count = length // 2 if cuts == "tiny" else 4 * length // tuned.piece
    inside = rng.integers(0, length // 20 if cuts == "one long" else length, count)
    offsets = np.sort([0, *inside, tuned.piece, length])
    x = rng.integers(-9, 9, (length, width)).astype("f4")
    options = {"axis": 0, "reverse": reverse, "initial": 2.0}
    want = np.concatenate([expected(part, **options) for part in np.split(x, offsets[1:-1])])
    on_device = on_gpu.put(x)
    scan(on_device, offsets=offsets, out=on_device, **options)
    np.testing.assert_array_equal(on_gpu.get(on_device), want)


@pytest.mark.slow
def test_the_widest_matrices_fit_the_least_shared_memory(interpreter):
    interpreter.pretend(architecture=75)
    interpreter.use_full_tiles()
    A, b = np.tile(np.eye(6, dtype="c16"), (10, 1, 1)), np.ones((10, 6), "c16")
    h = interpreter.get(matrix_recurrence(interpreter.put(A), interpreter.put(b)))
    np.testing.assert_array_equal(h, b.cumsum(0))
    (launch,) = interpreter.launches
    assert launch.build(launch.spec).dynamic_shared_bytes <= hardware(75).shared_bytes
