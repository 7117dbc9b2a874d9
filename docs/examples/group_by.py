"""A group-by on two unsorted columns: sort the rows, number the groups, and reduce by that key."""

import numpy as np
import pandas as pd

from numba_scan import lexsort, reduce_by_key, run_length_encode, scan

rng = np.random.default_rng(0)
shop, day, sale = rng.integers(0, 4, 300), rng.integers(1, 8, 300), rng.random(300)
expected = pd.DataFrame({"shop": shop, "day": day, "sale": sale}).groupby(["shop", "day"])["sale"]

order = lexsort((day, shop))
shop, day, sale = shop[order], day[order], sale[order]
is_first = np.append(True, (shop[1:] != shop[:-1]) | (day[1:] != day[:-1]))
group = scan(is_first)
_, totals = reduce_by_key(group, sale)
_, best = reduce_by_key(group, sale, "maximum")
_, counts = run_length_encode(group)

print(len(totals), "groups; the first sold", totals[0])
assert list(zip(shop[is_first], day[is_first], strict=True)) == list(expected.sum().index)
assert np.allclose(totals, expected.sum())
assert np.array_equal(best, expected.max())
assert np.array_equal(counts, expected.size())
