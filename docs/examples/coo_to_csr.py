"""COO to CSR: group a sparse matrix's entries by row, and order each row by column."""

import numpy as np

from numba_scan import bincount, scan, sort_by_key

row_count = 4
rows = np.array([3, 0, 2, 0, 2], np.int32)
columns = np.array([1, 2, 3, 0, 1], np.int32)
values = np.array([5.0, 2.0, 4.0, 1.0, 3.0])

pointers = scan(bincount(rows, length=row_count), include_initial=True)
_, (columns, values) = sort_by_key(rows, (columns, values))
sort_by_key(columns, values, offsets=pointers, out=(columns, values))

print(pointers, columns, values)
assert pointers.tolist() == [0, 2, 2, 4, 5]
assert columns.tolist() == [0, 2, 1, 3, 1]
assert values.tolist() == [1.0, 2.0, 3.0, 4.0, 5.0]
