"""`unique`, `lexsort` and `searchsorted` against NumPy's."""

import itertools

import numpy as np
import pytest

from numba_scan import lexsort, searchsorted, unique
from tests.groups.reference import fitted

OTHER_DTYPES = ["?", "i1", "u2", "u4", "i8", "u8", "f2", "f8", "c8", "c16", "m8[s]"]
DTYPES = [
    "i4",
    ">i4",
    "f4",
    *[pytest.param(dtype, marks=pytest.mark.slow) for dtype in OTHER_DTYPES],
]
EVERYTHING = {"return_index": True, "return_inverse": True, "return_counts": True}


def awkward(rng, dtype, shape):
    """Many ties, and the ends of the dtype's range."""
    dtype = np.dtype(dtype)
    if dtype.kind == "c":
        pairs = awkward(rng, f"f{dtype.itemsize // 2}", (*np.atleast_1d(shape), 2))
        return pairs.view(dtype)[..., 0].copy()
    if dtype.kind == "f":
        pool = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, *rng.normal(size=20)]
    elif dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        pool = [low, high, 0, *rng.integers(low, high, 40, dtype.newbyteorder("=")).tolist()]
    else:
        pool = [0, 1] if dtype.kind == "b" else ["NaT", 2**63 - 1, *range(-9, 9)]
    return rng.choice(np.array(pool, dtype), shape)


def same(got, want):
    got, want = (each if isinstance(each, tuple) else (each,) for each in (got, want))
    for own, theirs in zip(got, want, strict=True):
        own, theirs = np.asarray(own), np.asarray(theirs)
        assert own.dtype == theirs.dtype.newbyteorder("=")
        np.testing.assert_array_equal(own, theirs.astype(own.dtype), strict=True)


def run(place, function, *arguments, **options):
    """`place(...)`, which also fetches the results that have no axes."""
    results = place(function, *arguments, **options)
    if not isinstance(results, tuple):
        return results
    return tuple(each if isinstance(each, np.ndarray) else place.get(each) for each in results)


def by_directions(keys, directions, axis=-1):
    """NumPy's `lexsort`, with negated ranks for each descending key. NaN stays last."""
    ranks = []
    for key, descending in zip(keys, directions, strict=True):
        rank = np.unique(key, return_inverse=True)[1]
        ranks.append(np.where(key != key, key.size, -rank) if descending else key)
    return np.lexsort(ranks, axis)


# unique


@pytest.mark.slow
def test_unique_across_tiles(place, rng):
    ar = rng.integers(-300, 300, (3, place.tile + 5), "i4")
    want = np.unique(ar, return_inverse=True, return_counts=True)
    same(place(unique, ar, return_inverse=True, return_counts=True), want)
    same(place(unique, ar[0], return_inverse=True), np.unique(ar[0], return_inverse=True))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("equal_nan", [True, False])
def test_unique_of_each_dtype(native, rng, dtype, equal_nan):
    ar = awkward(rng, dtype, 40_001)
    want = np.unique(ar, **EVERYTHING, equal_nan=equal_nan)
    same(native(unique, ar, **EVERYTHING, equal_nan=equal_nan), want)


@pytest.mark.parametrize("shape", [(), (0,), (1,), (3, 0), (7, 9)], ids=str)
def test_unique_gives_what_is_asked(native, rng, shape):
    ar = rng.integers(0, 9, shape, "i4").T
    for wanted in itertools.product([False, True], repeat=3):
        results = unique(native.put(ar), *wanted, **native.where)
        results = tuple(map(native.get, results)) if any(wanted) else native.get(results)
        same(results, np.unique(ar, *wanted))


@pytest.mark.parametrize(
    ("dtype", "shape", "axis"),
    [
        ("i4", (50_000, 3), 0),
        ("i4", (2, 300, 3), -2),
        ("i4", (1, 9), 0),
        ("i4", (9, 1), 0),
        ("i4", (0, 3), 0),
        ("i4", (4, 0), 0),
        ("i4", (9,), -1),
        ("f8", (2, 900), 1),
    ],
    ids=str,
)
def test_unique_slices(native, rng, dtype, shape, axis):
    pool = [0.0, -0.0, np.nan, -1.5] if dtype == "f8" else [-1, 0, 7]
    ar = rng.choice(np.array(pool, dtype), shape)
    same(native(unique, ar, **EVERYTHING, axis=axis), np.unique(ar, **EVERYTHING, axis=axis))


@pytest.mark.parametrize("size", [0, 3, 50])
@pytest.mark.parametrize("axis", [None, 0])
def test_unique_with_size(native, rng, size, axis):
    ar = rng.integers(0, 5, (40, 2), "i4")
    values, index, inverse, counts = np.unique(ar, **EVERYTHING, axis=axis)
    want = fitted(values, size, -1), fitted(index, size), inverse, fitted(counts, size)
    got = run(native, unique, ar, **EVERYTHING, axis=axis, size=size, fill_value=-1)
    same(got, (*want, len(values)))


@pytest.mark.slow
def test_unique_slices_on_gpu(gpu, rng):
    ar = rng.integers(-2, 2, (1500, 3), "i4")
    results = unique(gpu.put(ar), **EVERYTHING, axis=0)
    same(tuple(map(gpu.get, results)), np.unique(ar, **EVERYTHING, axis=0))


# lexsort


def test_lexsort_packs_two_keys(place, rng):
    for low, high in [(-5, 9), (-(2**31), 2**31), (4, 5)]:
        keys = rng.integers(low, high, 300, "i4"), rng.integers(-3, 3, 300, "i4")
        same(place(lexsort, keys), np.lexsort(keys))
        same(place(lexsort, keys, descending=(True, False)), by_directions(keys, (True, False)))


@pytest.mark.slow
def test_lexsort_fields_straddle_words(gpu, rng):
    for widths in [(64, 64, 64), (40, 40, 40), (0, 64, 1), (63, 2, 64), (3, 0, 5)]:
        pools = [rng.integers(0, 2**width, 6, "u8") for width in widths]
        keys = np.array([rng.choice(pool, (3, 100)) for pool in pools])
        same(gpu.get(lexsort(gpu.put(keys))), np.lexsort(keys))


@pytest.mark.slow
@pytest.mark.parametrize(
    "dtypes", [["f4"], ["?", "i1", "f2"], ["u8", "c16", "m8[s]"], ["i4", "f8", "c8", "u2", ">i4"]]
)
def test_lexsort_of_mixed_keys(native, rng, dtypes):
    keys = tuple(awkward(rng, dtype, 70_001) for dtype in dtypes)
    same(native(lexsort, keys), np.lexsort(keys))
    directions = [key.dtype.kind != "c" and number % 2 == 0 for number, key in enumerate(keys)]
    same(native(lexsort, keys, descending=directions), by_directions(keys, directions))


@pytest.mark.parametrize(
    "shape", [(2, 0), (2, 1), (2, 5, 0), (2, 30, 4, 9), (3, 30, 4, 9)], ids=str
)
def test_lexsort_of_stacked_keys(native, rng, shape):
    keys = rng.integers(0, 3, shape[::-1], "i4").T
    for axis in range(-1, len(shape) - 2):
        same(native(lexsort, keys, axis), np.lexsort(keys, axis))


# searchsorted


@pytest.mark.parametrize("side", ["left", "right"])
def test_searchsorted_few_and_many_queries(place, rng, side):
    many = 300_001 if place.device.is_real else 601
    ends = np.array([-(2**31), 2**31 - 1], "i4")
    for length in (1, 16, 128, many * 2):
        a = np.sort(np.append(rng.integers(-length, length, length - 1, "i4"), ends[1:]))
        v = np.append(ends, rng.integers(-length - 2, length + 2, many, "i4"))
        for queries in (v[:50], v, np.sort(v)):
            same(place(searchsorted, a, queries, side), np.searchsorted(a, queries, side))


def test_searchsorted_of_unsorted_keys_stays_in_bounds(place, rng):
    many = 300_001 if place.device.is_real else 601
    a, v = rng.integers(0, 1000, (2, many), "i4")
    for queries in (v[:50], v, np.sort(v)):
        found = place(searchsorted, a, queries)
        assert 0 <= found.min() <= found.max() <= len(a)


@pytest.mark.parametrize("dtype", DTYPES)
def test_searchsorted_of_each_dtype(native, rng, dtype):
    a, v = np.split(awkward(rng, dtype, 350_000), [70_001])
    a = np.sort(a)
    for side, queries in itertools.product(["left", "right"], [v[:999], v, np.sort(v)]):
        same(native(searchsorted, a, queries, side), np.searchsorted(a, queries, side))


def test_searchsorted_promotes_as_numpy_does(native):
    a = np.array([-3, 0, 2, 2, 100], "i1")
    for v in (1.5, 300, [[2, -200]], np.array([2.5, np.nan], "f4"), np.array([], "i1")):
        same(native.get(searchsorted(native.put(a), v, **native.where)), np.searchsorted(a, v))
    same(native(searchsorted, a[:0], a), np.zeros(5, np.intp))
    assert type(searchsorted(a, 2)) is np.intp


def test_searchsorted_rows_and_sorter(place, rng):
    a, v = rng.integers(0, 30, (2, 3, 20), "i4"), rng.integers(0, 30, (2, 3, 7), "i4")
    want = (a[..., None, :] < v[..., None]).sum(-1)
    same(place(searchsorted, np.sort(a), v), want)
    same(place(searchsorted, a, v, sorter=np.argsort(a)), want)
    same(place(searchsorted, a[0, 0], v[0, 0], sorter=np.argsort(a[0, 0])), want[0, 0])


def test_bad_sorter_on_gpu_reads_nothing_outside(gpu):
    a, sorter = gpu.put(np.arange(3, dtype="i4")), gpu.put(np.array([-(2**40), 1, 2**40]))
    assert set(gpu.get(searchsorted(a, a, sorter=sorter))) <= {0, 1, 2, 3}
    with pytest.raises(ValueError, match=r"an earlier searchsorted .* sorter"):
        searchsorted(a, a)


# All three


def test_large(real_gpu, rng):
    ar = rng.integers(0, 2**22, 2**23 + 5, "i4")
    values, inverse = unique(real_gpu.put(ar), return_inverse=True)
    same(real_gpu.get(values)[real_gpu.get(inverse)], ar)
    assert (np.diff(real_gpu.get(values)) > 0).all()
    same(real_gpu.get(searchsorted(values, real_gpu.put(ar))), real_gpu.get(inverse))


@pytest.mark.slow
def test_any_byte_but_zero_is_true(place, rng):
    raw = rng.integers(0, 4, (2, 600), "u1")
    odd, plain = raw.view(bool), raw != 0
    for axis in (None, 1):
        want = np.unique(plain, **EVERYTHING, axis=axis)
        same(place(unique, odd, **EVERYTHING, axis=axis), want)
    same(place(lexsort, odd), np.lexsort(plain))
    same(place(lexsort, odd[:1]), np.lexsort(plain[:1]))
    a = np.array([0, 3, 1, 2], "u1").view(bool)
    same(place(searchsorted, a, odd), plain.astype(np.intp))
    same(place(searchsorted, a, odd, "right"), np.where(plain, 4, 1))


def test_graph_replays_on_new_keys(real_gpu):
    torch = pytest.importorskip("torch")
    keys = torch.zeros((2, 200_000), dtype=torch.int32, device="cuda")

    def all_three():
        values, inverse, length = unique(keys[0], return_inverse=True, size=9, fill_value=99)
        return lexsort(keys), inverse, searchsorted(values, keys[0]), length

    all_three()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = all_three()
    for high in (3, 7):
        host = keys.random_(high).cpu().numpy()
        graph.replay()
        want = np.lexsort(host), *[host[0].astype(np.intp)] * 2, high
        same(tuple(each.cpu().numpy() for each in results), want)


def test_numpy_does_what_only_it_understands(monkeypatch):
    for function in (unique, lexsort, searchsorted):
        monkeypatch.setattr(np, function.__name__, function)
    words = np.array(["b", "a", "b"])
    assert unique(words, return_counts=True)[1].tolist() == [1, 2]
    assert lexsort(([3, 2, 1], words)).tolist() == [1, 2, 0]
    assert lexsort(([3, 2, 1], words), descending=(False, True)).tolist() == [2, 0, 1]
    assert searchsorted(["a", "c"], words).tolist() == [1, 0, 1]
    assert searchsorted(np.array([1, 2], "m8[s]"), np.timedelta64(1500, "ms")) == 1


X = np.arange(6, dtype="i4")


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda: unique(X, size=-1), ValueError, "negative"),
        (lambda: unique(X, size=9, fill_value=np.nan), ValueError, "does not fit"),
        (lambda: unique(X, axis=1), np.exceptions.AxisError, "axis 1"),
        (lambda: unique(X, axis=0.0), TypeError, "integer"),
        (lambda: unique(["a"], size=1), TypeError, "dtype"),
        (lambda: lexsort(()), TypeError, "len > 0"),
        (lambda: lexsort((X, X[1:])), ValueError, "same shape"),
        (lambda: lexsort((X, X), 1), np.exceptions.AxisError, "axis 1"),
        (lambda: lexsort((X, X), descending=[True]), ValueError, "2 keys"),
        (lambda: searchsorted(X, X, "middle"), ValueError, "side"),
        (lambda: searchsorted(3, X), ValueError, "dimension"),
        (lambda: searchsorted(X.reshape(2, 3), X.reshape(3, 2)), ValueError, "last axes"),
        (lambda: searchsorted(X, X, sorter=X[1:]), ValueError, "sorter has shape"),
        (lambda: searchsorted(X, X, sorter=X / 2), TypeError, "integers"),
        (lambda: searchsorted(X, X, sorter=X + 1), ValueError, "out of range"),
    ],
)
def test_errors_name_the_cause(call, error, cause):
    with pytest.raises(error, match=cause):
        call()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("count", [1, 37])
def test_wide_rows(place, rng, dtype, count):
    """The rows first differ in any column, or in none."""
    table = np.repeat(awkward(rng, dtype, (1, 70)), count, 0)
    table[np.arange(count), rng.integers(0, 70, count)] = awkward(rng, dtype, count)
    order = np.lexsort(table.T[::-1])
    assert np.array_equal(place(lexsort, table.T[::-1]), order)
    is_new = np.append(True, (table[order[1:]] != table[order[:-1]]).any(1))
    _, first, inverse = place(unique, table, True, True, axis=0)
    assert np.array_equal(first, order[is_new])
    assert np.array_equal(inverse[order], is_new.cumsum() - 1)


@pytest.mark.parametrize("repeats", [1, 1000])
def test_unique_on_the_host_does_not_depend_on_the_size(repeats):
    x = np.tile([np.nan, -0.0, 0.0, np.nan], repeats)
    assert str(unique(x, sorted=False)) == str(np.array([-0.0, np.nan]))
    assert len(unique(x, equal_nan=False)) == 1 + 2 * repeats
    assert len(unique(x, axis=0)) == 2
