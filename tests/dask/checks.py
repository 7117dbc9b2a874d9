"""Importing this skips a test module where Dask is absent."""

import numpy as np
import pytest

from tests.sort.inputs import assert_same_bits

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")


def computed(array):
    """The values of a lazy array, once its graph and each chunk are what Dask was promised."""
    assert isinstance(array, da.Array)
    array.dask.validate()
    blocks = dask.compute(*array.to_delayed().ravel(), scheduler="synchronous")
    nested = np.empty(array.numblocks, object)
    for index, block in zip(np.ndindex(array.numblocks), blocks, strict=True):
        assert (type(block), block.dtype) == (type(array._meta), array.dtype)
        for sizes, at, length in zip(array.chunks, index, block.shape, strict=True):
            assert sizes[at] == length or np.isnan(sizes[at])
        nested[index] = block if isinstance(block, np.ndarray) else block.get()
    return np.block(nested.tolist()).astype(array.dtype)


def secretly_masked(values, chunk=2):
    """Masked chunks behind a meta that says they are plain, as a netCDF reader may give."""
    masked = np.ma.masked_equal(values, -999)
    parts = [masked[start : start + chunk] for start in range(0, len(masked), chunk)]
    return da.concatenate([da.from_delayed(dask.delayed(p), p.shape, p.dtype) for p in parts])


def check(array, expected):
    assert_same_bits(computed(array), np.asarray(expected))


def never_computed(shape=(12,), dtype="int32", chunks=4):
    def fail(chunk):
        raise AssertionError("a lazy array was computed")

    meta = np.empty((0,) * len(shape), dtype)
    return da.zeros(shape, chunks=chunks).map_blocks(fail, meta=meta)
