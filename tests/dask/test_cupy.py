"""Chunks on a real GPU."""

import numpy as np
import pytest

import numba_scan
from tests.dask.checks import check, computed, da
from tests.dask.test_recurrence import assert_close, loop, random
from tests.dask.test_scan import SHIFTS, compose, integers
from tests.sort.inputs import awkward, expected_order

cupy = pytest.importorskip("cupy")
pytestmark = pytest.mark.cuda


def send(x, chunks=9_000):
    return da.from_array(x, chunks).map_blocks(
        cupy.asarray, meta=cupy.empty((0,) * x.ndim, x.dtype)
    )


@pytest.mark.parametrize("dtype", ["int64", "float32"])
def test_scans_of_unknown_sizes(dtype):
    x = integers(40_000, dtype)
    x[:9_000] = x[18_000:27_000] = 0
    lazy = send(x)
    hidden = lazy[lazy > 0]  # Dask gives this a NumPy meta
    np.testing.assert_array_equal(numba_scan.cumsum(hidden).compute().get(), x[x > 0].cumsum())
    lazy = hidden.map_blocks(cupy.asarray, meta=lazy._meta)
    for shift, reverse, initial in zip(SHIFTS, [False, True, False], [None, None, 5], strict=True):
        options = {"reverse": reverse, "initial": initial, **shift}
        check(numba_scan.scan(lazy, **options), numba_scan.scan(x[x > 0], **options))


def test_float_sums_are_monotone():
    rng = np.random.default_rng(0)
    x = (rng.random(100_000) * (rng.random(100_000) < 0.5)).astype("float32")
    sums = computed(numba_scan.cumsum(send(x)))
    np.testing.assert_allclose(sums, x.cumsum(dtype="float64"), rtol=1e-4)
    rises = np.diff(sums)
    assert rises.min() == 0 and not rises[x[1:] == 0].any()

    tiny = np.full(20_000, 1e-44, "float32")  # CuPy's own addition would flush these to zero
    check(numba_scan.scan(send(tiny), initial=tiny[0]), tiny.cumsum() + tiny)


def test_columns_of_halves():
    table = np.random.default_rng(0).integers(-2, 3, (20_000, 3)).astype("float16")
    table[::7, 1] = np.nan
    check(numba_scan.nancumsum(send(table), 0), np.nancumsum(table, 0))


def test_initial_on_either_side():
    x = integers((6, 50))
    for initial in (x[:, 0], cupy.asarray(x[:, 0]), send(x, 4)[:, 0]):
        check(numba_scan.scan(send(x, 4), initial=initial), x.cumsum(1) + x[:, :1])


def test_custom_operators():
    x = integers(500) | 1
    results = numba_scan.scan((send(x, 70), cupy.asarray(x)), compose)
    for result, expected in zip(results, numba_scan.scan((x, x), compose), strict=True):
        check(result, expected)
    with pytest.raises(ValueError, match="not associative"):
        computed(numba_scan.scan(send(x, 70), lambda a, b: a - b))


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_products(dtype):
    x = np.ones(50_000, dtype)
    x[[5, 9_005, 9_006, 18_005, 27_000]] = 1e30, 1e-25, 1e-25, 2, 0
    x[27_001:] = 1e25
    np.testing.assert_allclose(computed(numba_scan.cumprod(send(x))), x.cumprod(), rtol=1e-5)


def test_recurrences():
    a, b = random((900, 1)), random((900, 5), 1)
    lazy, options = send(b, 200), {"axis": 0, "initial": 0.5, "reverse": True}
    assert_close(numba_scan.linear_recurrence(send(a), lazy, **options), loop(a, b, **options))
    assert_close(numba_scan.linear_recurrence(0.9, lazy, axis=0), loop(0.9, b, 0))


def test_sorts():
    x = awkward("float32", 200_000)  # enough chunks to be sorted in groups
    keys, indices = numba_scan.sort(send(x), return_indices=True)
    check(keys, x[expected_order(x)])
    check(indices, expected_order(x))


def test_topk():
    x = awkward("float32", (6, 500))
    check(numba_scan.topk(send(x, (4, 200)), 3).indices, expected_order(x, descending=True)[:, :3])


def test_host_and_gpu_chunks_do_not_mix():
    x = integers(50)
    with pytest.raises(ValueError, match="different devices"):
        numba_scan.sort_by_key(send(x), x)
    with pytest.raises(ValueError, match="takes host arrays"):
        numba_scan.cumsum(send(x), device="cpu")
