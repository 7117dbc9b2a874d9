"""The backward pass of a recurrence on every back end, against a loop."""

from itertools import pairwise

import numpy as np
import pytest

from numba_scan.dispatch import apply
from numba_scan.functions.adjoint import ADJOINT
from numba_scan.functions.recurrence import RecurrenceOptions
from tests.places import Cpu


def by_loop(a, g, h, initial, offsets, reverse):
    """Along axis 1, in double precision. `initial` has an entry for each segment."""
    adjoint, products = g.astype("f8"), np.zeros(g.shape)
    for segment, (start, end) in enumerate(pairwise(offsets)):
        steps = list(range(start, end))[:: -1 if reverse else 1]
        for i, following in zip(steps[-2::-1], steps[:0:-1], strict=True):
            adjoint[:, i] += a[:, following] * adjoint[:, following]
        before = [initial[:, segment], *[h[:, i] for i in steps]]
        for i, previous in zip(steps, before, strict=False):
            products[:, i] = adjoint[:, i] * previous
    return adjoint, products


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("shape", "offsets", "method"),
    [
        ((2, 300, 8), [0, 0, 1, 31, 32, 33, 64, 299, 300], "auto"),
        pytest.param((2, 300, 8), None, "auto", marks=pytest.mark.slow),
        pytest.param((1, 3000, 1), [0, 1, 64, 2000, 3000], "auto", marks=pytest.mark.slow),
        pytest.param((1, 3000, 1), None, "two_pass", marks=pytest.mark.slow),
    ],
)
def test_the_adjoint_and_its_products(gpu, shape, offsets, method, reverse):
    rng, bounds = np.random.default_rng(0), offsets or [0, shape[1]]
    a, (g, h) = 1 - rng.random(shape, "f4") / 64, rng.standard_normal((2, *shape), "f4")
    initial = rng.standard_normal((shape[0], len(bounds) - 1, shape[2]), "f4")
    options = RecurrenceOptions(1, reverse, None, method)
    for device in (gpu, Cpu()):
        arrays = [device.put(x) for x in (a, g, h, initial if offsets else initial[:, 0].copy())]
        for start, first in ((arrays[3], initial), (None, 0 * initial)):
            results = apply(ADJOINT, (*arrays[:3], start, offsets, None), options, (), None, None)
            expected = by_loop(a, g, h, first, bounds, reverse)
            np.testing.assert_allclose([device.get(x) for x in results], expected, atol=1e-3)
