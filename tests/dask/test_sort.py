import numpy as np
import pytest

import numba_scan
from tests.dask.checks import check, da, dask, never_computed
from tests.sort.inputs import (
    DISTRIBUTIONS,
    assert_same_bits,
    awkward,
    expected_keys,
    expected_order,
    random_bits,
)


@pytest.fixture(params=["direct", "relayed"])
def route(request, monkeypatch):
    most = 1000 if request.param == "direct" else 1
    monkeypatch.setattr("numba_scan.dask.sample_sort.MOST_DIRECT", most)
    monkeypatch.setattr("numba_scan.dask.sample_sort.BYTES_PER_TASK", 0)


def check_sorts(x, chunks, axis=-1, **options):
    lazy = da.from_array(x, chunks)
    check(numba_scan.sort(lazy, axis, **options), expected_keys(x, axis, **options))
    check(numba_scan.argsort(lazy, axis, **options), expected_order(x, axis, **options))


@pytest.mark.parametrize("chunks", [70, -1])
def test_keys_and_indices_from_one_sort(chunks):
    x = awkward("float32", 600)
    keys, indices = numba_scan.sort(da.from_array(x, chunks), return_indices=True)
    da.utils.assert_eq(keys, expected_keys(x))
    da.utils.assert_eq(indices, expected_order(x))
    da.utils.assert_eq(keys[:9] + indices[:9], expected_keys(x)[:9] + expected_order(x)[:9])


@pytest.mark.slow
def test_an_unknown_number_of_rows():
    x = awkward("float32", (12, 9))
    mask = np.arange(12) % 7 > 3
    lazy = da.from_array(x, (2, 4))[da.from_array(mask, 2)]
    check(numba_scan.sort(lazy), expected_keys(x[mask]))
    check(numba_scan.topk(lazy, 2).indices, expected_order(x[mask], descending=True)[:, :2])


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "axis"), [((50,), 0), ((6, 50), -1), ((50, 3), 0)], ids=str)
@pytest.mark.parametrize("k", [0, 4])
def test_topk(shape, axis, k):
    x = awkward("float32", shape)
    lazy = numba_scan.topk(da.from_array(x, 4), k, axis=axis)
    for result, expected in zip(lazy, numba_scan.topk(x, k, axis=axis), strict=True):
        check(result, expected)


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_distributions(name, route):
    check_sorts(DISTRIBUTIONS[name]("float32", 2000), 300)


@pytest.mark.slow
@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "complex128", "M8[D]"])
def test_the_order_of_each_kind_of_key(dtype, descending):
    check_sorts(awkward(dtype, 600), 130, descending=descending)


@pytest.mark.slow
def test_a_narrow_index_dtype():
    x = awkward("float32", 256)
    check(
        numba_scan.argsort(da.from_array(x, 50), dtype="uint8"), expected_order(x).astype("uint8")
    )


@pytest.mark.slow
def test_bits():
    check_sorts(random_bits("int32", 600), 130, bits=(3, 6))


def test_uneven_chunks(route):
    rng = np.random.default_rng(0)
    for _ in range(25):
        sizes = tuple(rng.choice([0, 1, 2, 3, 9, 16, 100], rng.integers(1, 9)).tolist())
        x = rng.integers(0, rng.choice([1, 3, 1000]), sum(sizes)).astype("float32")
        order = numba_scan.argsort(da.from_array(x, (sizes,)))
        assert order.chunks == (tuple(filter(None, sizes)) or (0,),)
        check(order, expected_order(x))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["uniform", "equal", "few", "reversed"])
def test_small_chunks_are_sorted_in_groups(name, route):
    sizes = (7, 30, 1, 12) * 20 + (400, 5)
    x = DISTRIBUTIONS[name]("float32", sum(sizes))
    kept, order = x.copy(), expected_order(x)
    check_sorts(x, (sizes,))
    keys, moved = numba_scan.sort_by_key(da.from_array(x, (sizes,)), np.stack([order, -order], 1))
    assert keys.chunks == (sizes,)
    check(moved, np.stack([order, -order], 1)[order])
    assert_same_bits(x, kept)


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("chunks", [-1, (2, 2, 9), (1, 2, 4)], ids=str)
def test_axes(chunks, axis):
    check_sorts(awkward("float32", (2, 3, 20)), chunks, axis)


def test_long_columns_and_flattening():
    x = awkward("float32", (50, 3))
    check_sorts(x, (7, 2), 0)
    check(numba_scan.sort(da.from_array(x, (7, 2)), None), expected_keys(x.ravel()))


@pytest.mark.parametrize("shape", [(0,), (0, 5), (5, 0), (1,)], ids=str)
def test_empty_and_single(shape):
    for axis in range(len(shape)):
        check_sorts(np.ones(shape, "float32"), 2, axis)


def test_values_travel_with_their_keys(route):
    keys = DISTRIBUTIONS["few"]("float32", 500)
    points, names = random_bits("float32", (500, 3)), np.arange(500).astype("S3")
    order = expected_order(keys, descending=True)
    lazy = da.from_array(keys, 110), (da.from_array(points, (90, 2)), names)
    moved_keys, values = numba_scan.sort_by_key(*lazy, descending=True)
    for result, source in zip([moved_keys, *values], [keys, points, names], strict=True):
        check(result, source[order])


@pytest.mark.slow
@pytest.mark.parametrize("chunks", [(3, 20), (1, 6)], ids=str)
def test_values_of_rows(chunks):
    keys, values = random_bits("int32", (3, 20)), random_bits("int32", (3, 20, 2), seed=1)
    _, moved = numba_scan.sort_by_key(da.from_array(keys, chunks), values)
    check(moved, np.take_along_axis(values, expected_order(keys)[..., None], 1))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["uniform", "equal", "few", "sorted", "reversed"])
def test_no_task_takes_much_more_than_a_chunk(name, route):
    length, count = 1 << 16, 9
    x = DISTRIBUTIONS[name]("int32", length * count)
    sizes = {}

    def size(result):
        if isinstance(result, tuple):
            return sum(map(size, result))
        return getattr(result, "nbytes", 0)

    result = numba_scan.sort(da.from_array(x, length))
    graph = dict(result.dask)
    with dask.callbacks.Callback(posttask=lambda key, value, *_: sizes.update({key: size(value)})):
        chunks = dask.get(graph, result.__dask_keys__())
    np.testing.assert_array_equal(np.concatenate(chunks), np.sort(x))
    taken = [sum(sizes.get(k, 0) for k in keys) for keys in dask.core.get_deps(graph)[0].values()]
    assert length * x.itemsize <= max(taken) < 1.1 * length * x.itemsize


def test_chunks_of_other_sizes_than_declared_are_refused():
    x = da.ones(12, dtype="float32", chunks=4)
    with pytest.raises(ValueError, match="chunk sizes are wrong"):
        numba_scan.sort(x.map_blocks(lambda chunk: chunk[1:])).compute()


def test_tasks_grow_more_slowly_than_pairs_of_chunks():
    count = 100
    x = never_computed((count << 28,), chunks=1 << 28)
    assert len(numba_scan.sort(x).dask) - len(x.dask) < 3 * count**1.5


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"out": (np.empty(12), np.empty(12))}, TypeError, "out= is not supported"),
        ({"stream": 0}, TypeError, "stream= is not supported"),
        ({"offsets": [0, 12]}, TypeError, "offsets= is not supported"),
        ({"axis": 1}, np.exceptions.AxisError, "out of bounds"),
        ({"bits": (0, 33)}, ValueError, "out of range"),
        ({"device": "gpu"}, ValueError, "device must be"),
        ({"method": "fast"}, ValueError, "method must be"),
        ({"decending": True}, TypeError, "decending"),
    ],
)
def test_bad_options_fail_at_the_call(options, error, message):
    x = never_computed()
    for name, arrays in [("sort", [x]), ("argsort", [x]), ("sort_by_key", [x, x])]:
        with pytest.raises(error, match=message):
            getattr(numba_scan, name)(*arrays, **options)


def test_bad_arrays_fail_at_the_call():
    x = never_computed((300,), chunks=100)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        numba_scan.sort(x[x > 0])
    with pytest.raises(TypeError, match="dtype <U3"):
        numba_scan.sort(x.astype("U3"))
    with pytest.raises(ValueError, match="too small"):
        numba_scan.argsort(x, dtype="uint8")
    with pytest.raises(ValueError, match="must start with"):
        numba_scan.sort_by_key(x, x[1:])
    with pytest.raises(TypeError, match="cannot be moved"):
        numba_scan.sort_by_key(x, x.astype(object))
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        numba_scan.sort_by_key(x, x[:, None][:, x[:1] > 0])
    with pytest.raises(ValueError, match="each row in one chunk"):
        numba_scan.topk(never_computed((1 << 30,), chunks=1 << 20), 3)
