"""Uneven segments, and the results of selection in them."""

import numpy as np

from tests.sort.inputs import expected_order


def uneven_offsets(rng, length):
    """Segments of every order of magnitude, with empty ones among them."""
    ends = np.cumsum((length ** rng.random(300) ** 3).astype(int) - 1)
    return np.array([0, *ends[ends < length], length])


def first_keys(rows, k, largest=True, order=expected_order):
    values, indices = np.zeros((len(rows), k), rows[0].dtype), np.full((len(rows), k), -1)
    for number, row in enumerate(rows):
        first = order(row, descending=largest)[:k]
        values[number, : len(first)], indices[number, : len(first)] = row[first], first
    return values, indices


def by_segment(function, keys, offsets, axis):
    """`function(segment, axis)` of each, or NaN for an empty one."""
    parts = np.split(keys, offsets[1:-1], axis)
    found = [function(part if part.size else keys, axis) for part in parts]
    missing = "NaT" if keys.dtype.kind in "mM" else np.nan
    found = [
        x if part.size else np.full_like(x, missing) for x, part in zip(found, parts, strict=True)
    ]
    return np.stack(found, axis - keys.ndim)
