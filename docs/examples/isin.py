"""`isin`: sort the allowed values once, and search them for each element."""

import numpy as np

from numba_scan import searchsorted, sort


def isin(elements, allowed):
    keys = sort(allowed, axis=None)
    is_found = searchsorted(keys, elements, side="right") > searchsorted(keys, elements)
    return is_found & (elements == elements)  # a search finds NaN, but NaN equals nothing


elements = np.array([[4, 7, np.nan], [0, 9, 4]])
allowed = np.array([9, 4, np.nan, 4, 12])

print(isin(elements, allowed))
assert np.array_equal(isin(elements, allowed), np.isin(elements, allowed))
assert not isin(elements, allowed[:0]).any()
