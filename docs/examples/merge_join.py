"""An inner join: sort one table's keys, and find the stretch that matches each row of the other."""

import numpy as np

from numba_scan import repeat, scan, searchsorted, sort

left, right = np.array([7, 3, 9, 3]), np.array([3, 8, 7, 3, 1])

keys, order = sort(right, return_indices=True)
first = searchsorted(keys, left)
matches = searchsorted(keys, left, side="right") - first

# Each left row gets as many rows of the result as it has matches.
from_left = repeat(np.arange(len(left)), matches)
shifts = first - scan(matches, exclusive=True)  # from a row of the result to its sorted key
from_right = order[np.arange(len(from_left)) + shifts[from_left]]

pairs = np.stack([from_left, from_right], axis=1)
print(pairs)
assert np.array_equal(pairs, np.argwhere(left[:, None] == right))
