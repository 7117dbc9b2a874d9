"""`median` and `quantile` give NumPy's values, dtypes, shapes and errors."""

import numpy as np
import pytest

import numba_scan
from numba_scan.core import dtypes
from numba_scan.core.dtypes import BFLOAT16
from numba_scan.dispatch import apply
from numba_scan.functions.quantile_primitive import QUANTILE, QuantileOptions, rank_pairs
from tests.groups.reference import call
from tests.interpreter import ORDERS
from tests.places import Cpu, Place
from tests.sort.inputs import DISTRIBUTIONS, awkward, random_bits

METHODS = "linear", "lower", "higher", "nearest", "midpoint"
NUMBERS = [*"bBhHiIlLefd", "m8[s]", "M8[D]"]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, about infinities
needs_numpy_2_4 = pytest.mark.skipif(
    np.lib.NumpyVersion(np.__version__) < "2.4.1",
    reason="earlier versions round a Python float q to the type of the keys",
)


def check(place, name, keys, *arguments, **options):
    function = getattr(numba_scan, name)
    found = function(place.put(keys), *arguments, **options)
    expected = getattr(np, name)(keys, *arguments, **options)
    if place.is_cpu:
        assert type(found) is type(expected)
    np.testing.assert_array_equal(
        found if place.is_cpu else place.get(found), expected, strict=True
    )


def moderate(dtype, shape, seed=0):
    """Keys whose differences fit in their type."""
    normal = np.random.default_rng(seed).standard_normal(shape)
    return (normal if np.dtype(dtype).kind in "fc" else abs(normal) * 20).astype(dtype)


def without_nan(keys):
    return np.where(np.isnan(keys), np.float32(1.5), keys)


@needs_numpy_2_4
@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_distributions(place, distribution):
    keys = without_nan(DISTRIBUTIONS[distribution]("float32", place.longer + 1))
    check(place, "median", keys)
    check(place, "median", keys[1:])
    for q in (0.0, 0.123, 0.9999, 1.0):
        beside = [np.quantile(keys, q, method=method) for method in ("lower", "higher")]
        if np.isfinite(beside).all():
            check(place, "quantile", keys, q)
        else:  # NumPy gives NaN beside an infinity
            assert call(place, numba_scan.quantile, keys, q) == sum(beside)


@pytest.mark.parametrize("length", [1, 2, 3, 100, 257, 1000, 1026, 4096, 40_000])
def test_rows(place, length):
    keys = moderate("float32", (5, length))
    keys[1] = np.arange(length) % 2  # the two middle keys end one crowd and start another
    keys[2, length // 3] = np.nan
    keys[3] = np.round(keys[3])
    keys[4] = np.nan
    check(place, "median", keys, axis=1)


@pytest.mark.parametrize("order", ORDERS)
def test_hostile_schedules(interpreted, order):
    interpreted.device.pretend(multiprocessors=5)
    for seed, resident in enumerate((1, 3, 20)):
        interpreted.device.schedule(seed=seed, order=order, resident=resident, races="lanes")
        keys = without_nan(awkward(np.float32, (2, 5002), seed))
        keys[1] = np.arange(5002) % 2
        check(interpreted, "median", keys, axis=1)


@pytest.mark.parametrize("axis", [None, 0, -1, 1, (0, 2), (2, 1), (0, 1, 2), ()], ids=str)
@pytest.mark.parametrize("keepdims", [False, True])
def test_axes(place, axis, keepdims):
    keys = moderate("float32", (3, 4, 6))
    check(place, "median", keys, axis, keepdims=keepdims)
    check(place, "quantile", keys, np.float32([0.25, 0.5]), axis, keepdims=keepdims)


@pytest.mark.parametrize("count", [0, 1, 3, 21])
def test_several_quantiles(place, count):
    q = np.random.default_rng(count).random(count, np.float32)
    check(place, "quantile", moderate("float32", (3, 1500)), q, axis=1)


def test_neighbouring_and_repeated_quantiles(place):
    q = np.float32([700.5, 701.75, 700.5, 702]) / 1499
    check(place, "quantile", moderate("float32", (3, 1500)), q, axis=1)


@pytest.mark.parametrize("length", [40, 900, 5000])
def test_indices_for_derivatives_are_those_of_a_stable_sort(place, length):
    keys = np.round(moderate("float32", (3, length)))
    options = QuantileOptions((1,), False, "linear", "auto", (0.2, 0.5), (2,), "float32", True)
    ranks = [(cut.near, cut.far) for cut in rank_pairs(options, length)[1]]
    indices = place.get(apply(QUANTILE, (place.put(keys),), options, (), None, None)[1])
    np.testing.assert_array_equal(indices, np.argsort(keys, kind="stable").T[ranks, :])


def test_views_and_byte_orders():
    keys = moderate("float64", (40, 600))
    for view in (keys[::-2, ::2], keys.T, keys.astype(">f8"), np.broadcast_to(keys[0], (9, 600))):
        for axis in (None, 0, 1):
            check(Place(Cpu()), "median", view, axis)


def test_the_input_is_left_alone(place):
    keys = moderate("float32", 3000)
    there = place.put(keys.copy())
    numba_scan.median(there)
    np.testing.assert_array_equal(place.get(there), keys)


def check_dtype(place, dtype):
    keys = moderate(dtype, (3, 1502))
    if keys.dtype.kind in "fmM":
        keys[1, 77] = "NaN" if keys.dtype.kind == "f" else "NaT"
    if keys.dtype.kind != "M":
        check(place, "median", keys, axis=1)
        check(place, "median", keys[:, :7], axis=1)
    for method in METHODS:
        for q in (0.3, 1, [0.77, 0.5], np.float32(0.9)):
            check(place, "quantile", keys, q, axis=1, method=method)
            check(place, "quantile", keys[:, :6], q, axis=1, method=method)


@needs_numpy_2_4
@pytest.mark.parametrize("dtype", NUMBERS)
def test_dtypes_on_the_cpu(dtype):
    check_dtype(Place(Cpu()), dtype)


@needs_numpy_2_4
@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["int8", "uint64", "float16", "m8[s]"])
def test_dtypes_on_the_interpreter(interpreted, dtype):
    check_dtype(interpreted, dtype)


@needs_numpy_2_4
@pytest.mark.parametrize("dtype", [dtype for dtype in NUMBERS if "8" not in dtype])
def test_dtypes_on_the_gpu(real_gpu, dtype):
    check_dtype(Place(real_gpu), dtype)


@pytest.mark.slow
def test_medians_of_booleans_and_complex_numbers(place):
    check(place, "median", random_bits(bool, (4, 1030)), axis=1)
    keys = moderate("float32", (3, 2060)).view(np.complex64)
    keys[1, 5] = complex(1, np.nan)
    check(place, "median", keys, axis=1)


@pytest.mark.slow
def test_the_distance_between_integers_does_not_overflow(place):
    """NumPy's does, and gives 127.5 here."""
    found = numba_scan.quantile(place.put(np.int8([-128, 127])), [0.5])
    assert place.get(found).tolist() == [-0.5]


@pytest.mark.slow
def test_bfloat16(interpreted):
    keys, found = np.empty((2, 1200), BFLOAT16), np.empty(2, np.float32)
    dtypes.assign(keys, np.float32([[1, 3] * 600, [-8, np.nan] * 600]))
    dtypes.assign(found, interpreted.get(numba_scan.quantile(interpreted.put(keys), 0.5, axis=1)))
    np.testing.assert_array_equal(found, [2, np.nan])


def test_empty_rows(place):
    with pytest.warns(RuntimeWarning, match="empty slice"):
        check(place, "median", np.empty((0, 3), np.float32), axis=0)
    check(place, "median", np.empty((0, 3), np.int32), axis=1)


@pytest.mark.parametrize(
    ("name", "arguments", "options", "error", "words"),
    [
        ("quantile", ([1.0], 1.5), {}, ValueError, r"must be in the range \[0, 1\]"),
        ("quantile", ([1.0], [0.5, -0.1]), {}, ValueError, r"must be in the range \[0, 1\]"),
        ("quantile", ([1.0], np.nan), {}, ValueError, r"must be in the range \[0, 1\]"),
        ("quantile", ([1.0], [[[0.5]]]), {}, ValueError, "q must be a scalar or 1d"),
        ("quantile", ([1.0], "half"), {}, TypeError, "q must be"),
        ("quantile", ([1.0], 0.5), {"method": "cubic"}, ValueError, "not a valid method"),
        ("quantile", ([1j], 0.5), {}, TypeError, "a must be an array of real numbers"),
        ("quantile", ([True], 0.5), {}, TypeError, "boolean"),
        ("quantile", ([], 0.5), {}, IndexError, "empty"),
        ("median", (np.zeros(2, "M8[s]"),), {}, TypeError, "datetime"),
        ("median", ([1.0],), {"axis": 1}, np.exceptions.AxisError, "out of bounds"),
        ("median", ([1.0],), {"axis": (0, 0)}, ValueError, "repeated axis"),
    ],
)
def test_errors(name, arguments, options, error, words):
    with pytest.raises(error):
        getattr(np, name)(*arguments, **options)
    with pytest.raises(error, match=words):
        getattr(numba_scan, name)(*arguments, **options)
