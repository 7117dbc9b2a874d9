"""`matrix_recurrence`, against a loop."""

from itertools import pairwise

import numpy as np
import pytest

from numba_scan import matrix_recurrence
from tests.sort.checks import slow


def loop(A, b, initial=None):
    """Along axis 0, in double precision."""
    A, h = np.broadcast_to(A, (*b.shape, b.shape[-1])), b.astype(np.result_type(b, "f8"))
    for step in range(len(h)):
        before = h[step - 1] if step else initial
        if before is not None:
            h[step] += (A[step] @ np.asarray(before)[..., None])[..., 0]
    return h


def system(rng, shape, size, dtype="f4"):
    A, b = rng.normal(size=(*shape, size, size)) / (1 + size), rng.normal(size=(*shape, size))
    return (A * 1j + 0.3 if dtype == "c8" else A).astype(dtype), b.astype(dtype)


@pytest.mark.parametrize(
    ("size", "dtype"), [(2, "f4"), *map(slow, (1, 4, 4, 7, 2), ("f4", "f4", "f8", "f4", "c8"))]
)
def test_a_long_sequence(place, rng, size, dtype):
    A, b = system(rng, (place.tile + 9,), size, dtype)
    A[0] = np.nan  # with no initial value, it is never used
    found = place(matrix_recurrence, A, b)
    assert found.dtype == dtype
    np.testing.assert_allclose(found, loop(A, b), atol=1e-12 if dtype == "f8" else 1e-4)


@pytest.mark.slow
def test_channels_with_a_matrix_each_over_segments(place, rng):
    (A, _), (_, b), offsets = system(rng, (5,), 2), system(rng, (70, 5), 2), [0, 9, 9, 70]
    initial = system(rng, (3, 5), 2)[1]
    found = place(matrix_recurrence, A, b, axis=0, offsets=offsets, initial=initial, reverse=True)
    parts = zip(pairwise(offsets), initial, strict=True)
    want = [loop(A, b[start:end][::-1], first)[::-1] for (start, end), first in parts]
    np.testing.assert_allclose(found, np.concatenate(want), atol=1e-5)


def test_views_and_other_byte_orders(rng):
    A, b = system(rng, (9,), 2)
    want = matrix_recurrence(A, b, initial=1.0)
    np.testing.assert_allclose(want, loop(A, b, [1, 1]), atol=1e-5)
    found = matrix_recurrence(np.asfortranarray(A), b.astype(">f4"), initial=[1, 1])
    np.testing.assert_array_equal(found, want, strict=True)
    assert matrix_recurrence(A[:0], b[:0]).shape == (0, 2)


@pytest.mark.parametrize(
    ("shapes", "options", "message"),
    [
        ([(5, 2), (5, 2)], {}, r"A needs shape \(\.\.\., n, n\)"),
        ([(3, 3), (5, 2)], {}, r"A needs shape"),
        ([(4, 2, 2), (5, 2)], {}, "cannot broadcast"),
        ([(2, 2), (5, 2)], {"axis": -1}, "is the last"),
        ([(2, 2), (2,)], {}, "an axis for the steps"),
        ([(9, 9), (5, 9)], {}, "1 to 8 entries"),
        ([(2, 2), (5, 2)], {"initial": [1, 2, 3]}, "initial has shape"),
    ],
)
def test_errors(shapes, options, message):
    with pytest.raises(ValueError, match=message):
        matrix_recurrence(*map(np.ones, shapes), **options)
