"""A histogram with any edges: search the edges for each value's bin, and count the bins."""

import numpy as np

from numba_scan import bincount, searchsorted


def histogram(x, edges, weights=None):
    """As in NumPy, the last bin includes its right edge, and values outside are left out."""
    bins = searchsorted(edges, x, side="right") - (x == edges[-1])
    # Bin 0 has the values below the first edge. Those above the last, and NaN, pass `length`.
    return bincount(bins, weights, length=len(edges))[1:]


rng = np.random.default_rng(0)
x = np.append(rng.normal(size=10_000), [-2, 3, np.nan])
edges, weights = np.array([-2, -0.5, 0, 0.5, 3]), rng.random(len(x))

print(histogram(x, edges))
assert np.array_equal(histogram(x, edges), np.histogram(x, edges)[0])
assert np.allclose(histogram(x, edges, weights), np.histogram(x, edges, weights=weights)[0])
