import itertools
import pickle
import threading

import numpy as np
import pytest

import numba_scan
from numba_scan.core import threads
from numba_scan.operators.builtin import UFUNCS
from tests.dask.checks import check, computed, da, dask, never_computed, secretly_masked
from tests.sort.inputs import assert_same_bits

cloudpickle = pytest.importorskip("cloudpickle")
slow = pytest.mark.slow

RAGGED = ((0, 7, 1, 0, 20, 12, 0),)
SHIFTS = [{}, {"exclusive": True}, {"include_initial": True}]
DROP_INS = ["cumsum", "cumprod", "nancumsum", "nancumprod", "cumulative_sum", "cumulative_prod"]


def integers(shape, dtype="int64"):
    return np.random.default_rng(0).integers(-9, 10, shape).astype(dtype)


def compose(first, then):
    return first[0] * then[0], then[0] * first[1] + then[1]


@pytest.mark.parametrize(("axis", "dtype"), [pytest.param(0, "float32", marks=slow), (1, "int64")])
def test_every_mix_of_options(axis, dtype):
    x = integers((11, 5) if axis == 0 else (5, 11), dtype)
    lazy = da.from_array(x, {axis: (2, 0, 1, 1, 3, 4), 1 - axis: 3})
    starts = integers(5, dtype)
    for shift, reverse, initial in itertools.product(SHIFTS, [False, True], [None, 5, starts]):
        options = {"axis": axis, "reverse": reverse, "initial": initial, **shift}
        check(numba_scan.scan(lazy, **options), numba_scan.scan(x, **options))


def test_initial_may_be_lazy():
    x = integers((6, 10))
    lazy = da.from_array(x, 4)
    check(numba_scan.scan(lazy, initial=lazy[:, 0].rechunk(5)), x.cumsum(1) + x[:, :1])
    check(numba_scan.scan(lazy, initial=lazy.sum()), x.cumsum(1) + x.sum())
    check(numba_scan.scan(lazy[0], initial=lazy.sum()), x[0].cumsum() + x.sum())


@slow
@pytest.mark.parametrize("name", [name for name in UFUNCS if name != "logaddexp"])
def test_built_in_operators(name):
    x = integers(40) | (name == "multiply")
    check(numba_scan.scan(da.from_array(x, RAGGED), UFUNCS[name]), UFUNCS[name].accumulate(x))


@slow
def test_logaddexp_and_its_exclusive_scan():
    x = np.random.default_rng(0).normal(size=400).astype("float32")
    lazy = da.from_array(x, 17)
    inclusive = computed(numba_scan.scan(lazy, "logaddexp"))
    np.testing.assert_allclose(inclusive, np.logaddexp.accumulate(x), rtol=1e-5)
    moved = np.concatenate([np.float32([-np.inf]), inclusive[:-1]])
    check(numba_scan.scan(lazy, "logaddexp", exclusive=True), moved)


@pytest.mark.parametrize("reverse", [False, True])
def test_operands_are_never_swapped(reverse):
    a, b = integers(40) | 1, integers(40)[::-1].copy()
    step = -1 if reverse else 1
    with np.errstate(over="ignore"):
        pairs = list(itertools.accumulate(zip(a[::step], b[::step], strict=True), compose))
    lazy = numba_scan.scan((da.from_array(a, 3), b), compose, reverse=reverse)
    for result, expected in zip(lazy, np.array(pairs)[::step].T, strict=True):
        check(result, expected)


@slow
def test_a_graph_keeps_the_operator_that_it_was_built_with():
    lazy = da.ones(8, dtype="int32", chunks=3)
    capped = [numba_scan.scan(lazy, lambda a, b: min(a + b, most)) for most in (2, 7)]  # noqa: B023
    low, high = dask.compute(*capped)
    assert (low[-1], high[-1]) == (2, 7)


def test_graphs_can_be_pickled_and_equal_calls_share_their_tasks():
    def calls():
        x = da.ones(9, dtype="int64", chunks=4)
        return numba_scan.cumsum(x), numba_scan.scan((x, x), compose)[1], numba_scan.sort(x)

    assert [array.name for array in calls()] == [array.name for array in calls()]
    for array in calls()[:2]:
        da.utils.assert_eq(pickle.loads(cloudpickle.dumps(array)), np.arange(1, 10))


@pytest.mark.parametrize("chunks", [1, 2, 50])
def test_an_operator_that_is_not_associative_is_refused(chunks):
    x = da.arange(1, 7, chunks=chunks) if chunks < 3 else da.arange(1, 100, chunks=chunks)
    with pytest.raises(ValueError, match="not associative"):
        numba_scan.scan(x, lambda a, b: a - b).compute()
    with pytest.raises(ValueError, match="not associative"):
        numba_scan.scan(x[x > 0], lambda a, b: a - b, reverse=True).compute()


@slow
def test_an_operator_that_cannot_be_compiled_gets_a_short_error():
    with pytest.raises(TypeError, match="cannot compile the operator"):
        numba_scan.scan(da.ones(9, chunks=4), lambda a, b: a.missing).compute()


@pytest.mark.parametrize(
    "call",
    [
        lambda x: numba_scan.cumsum(x),
        lambda x: numba_scan.cumsum(x, 1, "int64"),
        lambda x: numba_scan.cumprod(x, 0),
        lambda x: numba_scan.scan((np.ones((4, 1)), x), compose, axis=0)[0],
        lambda x: numba_scan.scan(da.ones((4, 2), chunks=(3, 2)), initial=x[:, 0]),
        lambda x: numba_scan.linear_recurrence(x, 1.0),
        lambda x: numba_scan.linear_recurrence(da.ones((4, 1), chunks=1), x),
        lambda x: numba_scan.sort(x, None),
        lambda x: numba_scan.argsort(x),
        lambda x: numba_scan.median(x, 0),
        lambda x: numba_scan.sort_by_key(np.arange(4.0), x)[1],
        lambda x: numba_scan.topk(x, 1, axis=0).values,
    ],
)
def test_masked_chunks_are_never_read_as_data(call):
    with pytest.raises(TypeError, match="not MaskedArray"):
        computed(call(secretly_masked([[-999.0], [2], [-999], [4]])))


@pytest.mark.parametrize("dtype", ["int64", pytest.param("float32", marks=slow)])
@pytest.mark.parametrize("kept", [(), (9,), (4, 5, 6, 13), range(20)], ids=str)
def test_unknown_chunk_sizes(dtype, kept):
    x, mask = integers(20, dtype) + 10, np.isin(np.arange(20), kept)
    lazy = da.from_array(x, 2)[da.from_array(mask, 2)]
    check(numba_scan.cumsum(lazy), x[mask].cumsum())
    for shift, reverse, initial in itertools.product(SHIFTS, [False, True], [None, 5]):
        options = {"reverse": reverse, "initial": initial, **shift}
        check(numba_scan.scan(lazy, **options), numba_scan.scan(x[mask], **options))


@slow
def test_unknown_numbers_of_rows():
    x = integers((12, 5))
    lazy = da.from_array(x, (2, 3))
    lazy, x = lazy[lazy[:, 0] > 0], x[x[:, 0] > 0]
    for axis in (0, 1, None):
        check(numba_scan.cumsum(lazy, axis), x.cumsum(axis))
    check(numba_scan.scan(lazy, initial=lazy[:, 1]), x.cumsum(1) + x[:, 1:2])
    check(numba_scan.cumprod(lazy * 0.5, 0), (x * 0.5).cumprod(0))
    pairs = (numba_scan.scan((each, each), compose, axis=0) for each in (lazy, x))
    for result, expected in zip(*pairs, strict=True):
        check(result, expected)


@slow
@pytest.mark.parametrize("name", DROP_INS)
def test_drop_ins(name):
    x = np.random.default_rng(0).choice(np.float32([1, -1, 2, 0.5]), (5, 8))
    x[2, 3] = np.nan if name.startswith("nan") else 1
    ours, numpys = getattr(numba_scan, name), getattr(np, name)
    check(ours(da.from_array(x, 3), axis=-1), numpys(x, axis=-1))
    if name.startswith("cumulative"):
        lazy = da.from_array(x[0], 3)
        check(ours(lazy, include_initial=True), numpys(x[0], include_initial=True))
    else:
        check(ours(da.from_array(x, 3)), numpys(x))


@slow
def test_dtypes_follow_numpy():
    x = integers(40, "int32") * 50
    lazy = da.from_array(x, 7)
    check(numba_scan.cumsum(lazy, dtype="int8"), x.cumsum(dtype="int8"))
    check(numba_scan.cumsum(lazy.astype("m8[s]")), x.astype("m8[s]").cumsum())
    check(numba_scan.cumsum(lazy * 1j), (x * 1j).cumsum())
    check(numba_scan.cumsum(da.from_array(x.astype(">i4"), 7)), x.cumsum())


@pytest.mark.parametrize("shape", [(), (0,), (0, 5), (5, 0), (1,)], ids=str)
def test_empty_and_single(shape):
    x = np.ones(shape, "float32")
    lazy = da.from_array(x, 2)
    check(numba_scan.cumsum(lazy), np.cumsum(x))
    for axis, shift in itertools.product(range(x.ndim), ["exclusive", "include_initial"]):
        options = {"axis": axis, "reverse": True, shift: True}
        check(numba_scan.scan(lazy, **options), numba_scan.scan(x, **options))


@slow
@pytest.mark.parametrize("dtype", ["float16", "float32", "complex128"])
@pytest.mark.parametrize(("shape", "axis"), [((90,), 0), ((30, 3), 0), ((3, 30), 1)], ids=str)
def test_our_kernels_add_a_carry_as_numpy_does(shape, axis, dtype):
    lazy = da.from_array(np.random.default_rng(0).normal(size=shape).astype(dtype), 7)
    by_numpy, by_kernels = (
        numba_scan.scan(lazy, axis=axis, initial=0.1, device=device) for device in (None, "cpu")
    )
    check(by_kernels, computed(by_numpy))


def test_float_sums_are_monotone_and_repeatable():
    rng = np.random.default_rng(0)
    x = (rng.random(20_000) ** 8 * (rng.random(20_000) < 0.5)).astype("float32")
    lazy = da.from_array(x, 157)
    sums = computed(numba_scan.scan(lazy, initial=0.1))
    rises = np.diff(sums)
    assert rises.min() == 0 and not rises[x[1:] == 0].any()
    np.testing.assert_allclose(sums, 0.1 + x.cumsum(dtype="float64"), rtol=1e-5)
    assert_same_bits(numba_scan.scan(lazy, initial=0.1).compute(scheduler="threads"), sums)
    assert_same_bits(computed(numba_scan.scan(lazy, initial=0.1, exclusive=True))[1:], sums[:-1])


def test_a_sum_of_negative_zeros():
    x = np.full(9, -0.0, "float32")
    check(numba_scan.cumsum(da.from_array(x, 2)), x)


@slow
def test_halves_carry_in_single_precision():
    lazy = da.ones(9000, dtype="float16", chunks=333)
    check(numba_scan.cumsum(lazy), np.arange(1, 9001).astype("float16"))


@slow
def test_input_is_rounded_to_half_before_it_is_summed():
    x = np.tile(np.float32([2049, -2048]), 5)
    check(numba_scan.cumsum(da.from_array(x, 3), dtype="float16"), x.cumsum(dtype="float16"))


@slow
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("op", ["add", "multiply"])
def test_initial_keeps_its_precision_beside_halves(op, dtype):
    pytest.importorskip("ml_dtypes")
    x = np.resize([-2048, 0] if op == "add" else [1.5, 1], 40).astype(dtype)
    for shift in SHIFTS:
        options = {"initial": 2049 if op == "add" else 0.10037, **shift}
        check(
            numba_scan.scan(da.from_array(x, 3), op, **options), numba_scan.scan(x, op, **options)
        )


@pytest.mark.parametrize(
    "factors",
    [
        [2, 0, 1e25, 1e25, 1, 1],
        [1, 1e30, 1e-25, 1e-25, 1, 1],
        [1e-30, 1] + [1e30, 1e30, 1e-30, 1e-30] * 4,
        [1e38, 1, 1e-44, 1e-20, 1e38, 3, 1],
        [1, 1e-30, 1e-30, 1, 1e30, 1e30, 1, 1],  # a product that has underflowed stays 0
        [-1, 2, np.inf, -1, 3, 1, 0, 1, 1],
    ],
)
def test_regrouping_never_spoils_a_product(factors):
    x = np.float32(factors)
    with np.errstate(all="ignore"):
        expected = x.cumprod()
    np.testing.assert_allclose(computed(numba_scan.cumprod(da.from_array(x, 2))), expected, 1e-6)


@slow
@pytest.mark.parametrize("dtype", ["float64", "complex64", "complex128"])
def test_products_far_beyond_the_range_of_their_dtype(dtype):
    huge = np.finfo(dtype).max ** 0.9 * (1j if np.dtype(dtype).kind == "c" else -1)
    for factors in ([2, 0, *[huge] * 50], [1 / huge, 1, *[huge, huge, 1 / huge, 1 / huge] * 4]):
        x = np.array(factors, dtype)
        for chunks in (2, 11):
            products = computed(numba_scan.cumprod(da.from_array(x, chunks)))
            np.testing.assert_allclose(products, x.cumprod(), 1e-5)


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_no_serial_chain(dtype, monkeypatch):
    monkeypatch.undo()  # the small folds

    def depth(chunks):
        graph = dict(numba_scan.cumsum(da.ones(chunks, dtype=dtype, chunks=1)).dask)
        needs, depths = dask.core.get_deps(graph)[0], {}
        for key in dask.core.toposort(graph):
            depths[key] = 1 + max((depths[other] for other in needs[key]), default=0)
        return max(depths.values())

    assert depth(100) == depth(3)


@slow
def test_tasks_that_run_at_once_share_the_cores(monkeypatch):
    monkeypatch.setattr("numba.config.NUMBA_NUM_THREADS", 4)
    monkeypatch.setattr(threads, "_allowed_cpus", lambda: set(range(4)))
    both, shares = threading.Barrier(2, timeout=60), []

    def worthwhile(work, least):
        both.wait()
        shares.append(threads.available())
        both.wait()
        return 1

    monkeypatch.setattr(threads, "worthwhile", worthwhile)
    sums = numba_scan.cumsum(da.ones((2, 9), chunks=(1, 9)), axis=1, device="cpu")
    sums.compute(scheduler="threads", num_workers=2)
    assert set(shares) == {2}


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"out": np.empty(12)}, TypeError, "out= is not supported"),
        ({"stream": 0}, TypeError, "stream= is not supported"),
        ({"offsets": [0, 12]}, TypeError, "offsets= is not supported"),
        ({"keys": np.zeros(12)}, TypeError, "keys= is not supported"),
        ({"op": "plus"}, ValueError, "op must be"),
        ({"op": max, "exclusive": True}, ValueError, "needs initial"),
        ({"axis": 1}, np.exceptions.AxisError, "out of bounds"),
        ({"initial": 0.5}, ValueError, "does not fit"),
        ({"initial": np.array(0.5)}, ValueError, "does not fit"),
        ({"initial": [1, 2]}, ValueError, "initial has shape"),
        ({"initial": never_computed()}, ValueError, "initial has shape"),
        ({"exclusive": True, "include_initial": True}, ValueError, "cannot be combined"),
        ({"dtype": object}, TypeError, "dtype object"),
        ({"device": "gpu"}, ValueError, "device must be"),
        ({"method": "fast"}, ValueError, "method must be"),
    ],
)
def test_bad_options_fail_at_the_call(options, error, message):
    with pytest.raises(error, match=message):
        numba_scan.scan(never_computed(), **options)


def test_bad_arrays_fail_at_the_call():
    x = never_computed()
    assert numba_scan.cumsum(x, device="cuda").chunks == x.chunks
    for known in (x, x[:0]):
        with pytest.raises(ValueError, match="compute_chunk_sizes"):
            numba_scan.scan((x[x > 0], known), compose)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        numba_scan.scan((x[x > 0], x.rechunk(3)[x.rechunk(3) > 0]), compose)
    with pytest.raises(TypeError, match="not MaskedArray"):
        numba_scan.cumsum(da.ma.masked_less(x, 0))
    with pytest.raises(TypeError, match="dtype object"):
        numba_scan.cumsum(x.astype(object))
    with pytest.raises(ValueError, match="one shape"):
        numba_scan.scan((x, x[1:]), compose)
    with pytest.raises(TypeError, match="needs a custom op"):
        numba_scan.scan((x, x))
    with pytest.raises(TypeError, match="missing values"):
        numba_scan.scan(x, initial=np.ma.masked)


@slow
def test_kernels_on_a_gpu_get_carries_and_openings(interpreter):
    x = integers(40, "int32")
    result = numba_scan.scan(da.from_array(x, 15), exclusive=True, dtype="int32", device="cuda")
    assert not interpreter.launches
    check(result, x.cumsum(dtype="int32") - x)
    assert interpreter.launches


@slow
@pytest.mark.parametrize("shape", [(400,), (200, 2)], ids=str)
def test_a_float_sum_by_kernels_on_a_gpu_is_monotone(interpreter, shape):
    rng = np.random.default_rng(0)
    x = (rng.random(shape) ** 8 * (rng.random(shape) < 0.5)).astype("float32")
    sums = computed(numba_scan.cumsum(da.from_array(x, 25), 0, device="cuda"))
    rises = np.diff(sums, axis=0)
    assert rises.min() == 0 and not rises[x[1:] == 0].any()
    np.testing.assert_allclose(sums, x.cumsum(0, "float64"), rtol=1e-5)
    assert len(interpreter.launches) >= 2 * (len(x) // 25) - 1


@slow
def test_kernels_on_a_gpu_skip_nans_and_scale_products(interpreter):
    x = np.float32([1, np.nan, 1e30, 1e-25, np.nan, 1e-25, 2, 1, np.nan])
    products = computed(numba_scan.nancumprod(da.from_array(x, 3), device="cuda"))
    np.testing.assert_allclose(products, np.nancumprod(x), rtol=1e-6)
    assert interpreter.launches
