"""A group-by on two unsorted columns, as pandas does it, with missing keys and missing values."""

import numpy as np
import pandas as pd

from numba_scan import bincount, nanmedian, reduce_by_index, scan, sort_by_key

SHOPS, DAYS = ["east", "north", "west"], 7
rng = np.random.default_rng(0)
shop = pd.Categorical.from_codes(rng.integers(-1, len(SHOPS), 300), SHOPS)  # -1 is missing
day = rng.integers(0, DAYS, 300)
sale = np.where(rng.random(300) < 0.2, np.nan, rng.random(300))

# Number the groups. Keys that are not small integers get numbers from `unique`'s inverse.
groups = len(SHOPS) * DAYS
group = np.where(shop.codes < 0, -1, shop.codes * DAYS + day)

# Totals need no sort of the rows, and an index of -1 leaves a row out.
counted = np.where(np.isnan(sale), -1, group)
counts = reduce_by_index(counted, ~np.isnan(sale), length=groups)
means = reduce_by_index(counted, sale, length=groups) / counts
best = reduce_by_index(counted, sale, "maximum", length=groups)

# A median needs each group in one segment. The rows with no key come first, and are dropped.
sizes = bincount(group + 1, length=groups + 1)
_, grouped = sort_by_key(group, sale)
medians = nanmedian(grouped, offsets=scan(sizes, include_initial=True))[1:]

table = pd.DataFrame({"shop": shop, "day": day, "sale": sale})
names = ["size", "count", "mean", "max", "median"]
expected = table.groupby(["shop", "day"], observed=False)["sale"].agg(names)
print(groups, "groups; the first has", counts[0], "sales, with a median of", medians[0])
assert np.allclose(np.stack([sizes[1:], counts, means, best, medians], axis=1), expected)
