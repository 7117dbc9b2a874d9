"""Plain answers, and inputs whose runs and segments are awkward for tiles."""

from itertools import pairwise

import numpy as np


def call(place, function, *arguments, **options):
    """`place(...)`, but 0-d results come back to the host too."""

    def fetch(result):
        if isinstance(result, tuple):
            return tuple(map(fetch, result))
        return result if isinstance(result, np.ndarray | np.generic) else place.get(result)

    return fetch(place(function, *arguments, **options))


def assert_same(got, want):
    if isinstance(want, tuple):
        for each, wanted in zip(got, want, strict=True):
            assert_same(each, wanted)
    else:
        np.testing.assert_array_equal(got, want, strict=True)


def run_offsets(keys):
    heads = np.flatnonzero(keys[1:] != keys[:-1]) + 1
    return np.concatenate([[0], heads, [len(keys)]]) if len(keys) else np.array([0])


def by_segment(ufunc, x, offsets, dtype=None, **options):
    totals = [ufunc.reduce(x[a:b], 0, dtype, **options) for a, b in pairwise(offsets)]
    return np.array(totals, dtype or x.dtype).reshape(len(totals), *x.shape[1:])


def fitted(array, size, fill=0, axis=0):
    """`array`, cut or padded to `size`."""
    array = np.moveaxis(array, axis, 0)
    padding = np.full((max(size - len(array), 0), *array.shape[1:]), fill, array.dtype)
    return np.moveaxis(np.concatenate([array[:size], padding]), 0, axis)


def segment_lengths(rng, tile):
    """By name. The interpreter's reduction takes 448 steps a tile, and its compaction 2,048."""
    return {
        "one": [9 * tile + 1],
        "ones": [1] * (2 * tile + 3),
        "tiny": rng.integers(0, 4, 2 * tile),
        "mostly empty": [*np.where(rng.random(3 * tile) < 0.002, tile // 2, 0), 1, 0],
        "empty at the ends": [0] * tile + [3 * tile] + [0] * tile,
        "power law": np.minimum(rng.zipf(1.5, 60), 3 * tile),
        "markers at the seams": [447, 448, 446, 0, 896, 1, 7936, 7935, 7934],
    }


def offsets_of(lengths):
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)
