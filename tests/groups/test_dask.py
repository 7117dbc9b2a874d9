"""`unique` and `lexsort` across the chunks of Dask arrays."""

import numpy as np
import pytest

from numba_scan import lexsort, searchsorted, unique
from tests.groups.test_search import EVERYTHING, awkward, by_directions, same

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")


def computed(results):
    assert all(isinstance(each, da.Array) for each in results)
    arrays = dask.compute(*results, scheduler="sync")
    assert [each.dtype for each in arrays] == [each.dtype for each in results]
    return arrays


@pytest.mark.parametrize(
    ("shape", "chunks", "axis"),
    [
        ((90,), ((20, 0, 1, 40, 29),), None),
        ((12, 7), (5, 4), None),
        ((2, 60, 2), (1, 25, 1), 1),
        ((1,), 1, 0),
        ((), (), None),
        ((0, 3), 2, None),
        ((0, 3), 2, 0),
        ((5, 0), 2, 0),
    ],
    ids=str,
)
@pytest.mark.parametrize("equal_nan", [True, False])
def test_unique(rng, shape, chunks, axis, equal_nan):
    ar = rng.choice([np.nan, 1.5, -2.0], shape, p=[0.2, 0.7, 0.1])  # a run spans several chunks
    array, options = da.from_array(ar, chunks), {"axis": axis, "equal_nan": equal_nan}
    same(computed(unique(array, **EVERYTHING, **options)), np.unique(ar, **EVERYTHING, **options))
    same(computed([unique(array, **options)]), np.unique(ar, **options))


def test_lexsort(rng):
    keys = awkward(rng, "f4", 200), awkward(rng, "?", 200), rng.integers(0, 3, 200)
    lazy = da.from_array(keys[0], 30), keys[1], da.from_array(keys[2], 70)
    directions = True, False, True
    same(computed([lexsort(lazy, descending=directions)]), by_directions(keys, directions))
    stacked = rng.integers(0, 3, (3, 40, 2))
    same(computed([lexsort(da.from_array(stacked, (2, 9, 1)), 0)]), np.lexsort(stacked, 0))
    same(computed([lexsort(da.zeros((2, 0)))]), np.zeros(0, np.intp))


@pytest.mark.cuda
def test_cupy_chunks(rng):
    import cupy

    keys = rng.integers(0, 9, (2, 500), "i4")
    array = da.from_array(cupy.asarray(keys), (1, 200), asarray=False)
    results = computed([*unique(array[0], **EVERYTHING), lexsort(array)])
    same(
        tuple(each.get() for each in results), (*np.unique(keys[0], **EVERYTHING), np.lexsort(keys))
    )


def test_any_byte_but_zero_is_true(rng):
    raw = rng.integers(0, 4, (2, 60), "u1")
    odd = da.from_array(raw.view(bool), (1, 25))
    want = *np.unique(raw != 0, **EVERYTHING), np.lexsort(raw != 0)
    same(computed([*unique(odd, **EVERYTHING), lexsort(odd)]), want)


def test_refusals():
    array = da.arange(9, chunks=4)
    for keys, queries in [(array, 3), (np.arange(3), array)]:
        with pytest.raises(TypeError, match="searchsorted does not take Dask arrays"):
            searchsorted(keys, queries)
    with pytest.raises(TypeError, match="size="):
        unique(array, size=3)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        unique(array[array > 2])
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        lexsort((array[array > 2],))
