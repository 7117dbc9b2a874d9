"""16-bit floats down columns, whose rows are copied in vectors wherever they start and end."""

import numpy as np
import pytest

from numba_scan import linear_recurrence, scan
from tests.scan.reference import assert_same, assert_same_bits, expected, slow, whole_numbers

DIRECTIONS = [False, *slow(True)]


def length_for(place, inner):
    return 7 * place.tile // min(inner, place.tile // 64) // 2 * 3 + 5


def sums(x, **options):
    return expected(x.astype("f4"), axis=-2, **options).astype("f2")


@pytest.mark.parametrize("reverse", DIRECTIONS)
def test_every_kind_of_width(on_gpu, rng, reverse):
    for inner in (3, 16, 31, 32, 33, 97, 129):
        x = whole_numbers(rng, (2, length_for(on_gpu, inner), inner), "f2")
        assert_same(on_gpu(scan, x, axis=1, reverse=reverse), sums(x, reverse=reverse))


@pytest.mark.parametrize("reverse", DIRECTIONS)
@pytest.mark.parametrize("inner", [31, 161])
def test_views_with_any_alignment_touch_nothing_beside_them(on_gpu, rng, inner, reverse):
    length = length_for(on_gpu, inner)
    for source, target in [(0, 1), (3, 0), (5, 5), (1, 8)]:
        for part in (lambda a, at: a[at : at + length, :inner], lambda a, at: a[:length, at:]):
            is_cut = part(np.empty((length + 8, inner)), 1).shape[1] < inner
            x = whole_numbers(rng, (length + 8, inner + is_cut * source), "f2")
            want = np.full((length + 8, inner + is_cut * target), 7, "f2")
            room = on_gpu.put(want)
            given = on_gpu.view(on_gpu.put(x), lambda a: part(a, source))  # noqa: B023
            out = on_gpu.view(room, lambda a: part(a, target))  # noqa: B023
            scan(given, axis=0, out=out, reverse=reverse)
            part(want, target)[...] = sums(part(x, source), reverse=reverse)
            assert_same(on_gpu.get(room), want)


@pytest.mark.slow
def test_sums_are_monotone_and_the_same_by_either_method(on_gpu, rng):
    shape = length_for(on_gpu, 161), 161
    x = (rng.random(shape) ** 8 * (rng.random(shape) > 0.3)).astype("f2")
    got = on_gpu(scan, x, axis=0)
    assert (np.diff(got, axis=0) >= 0).all()
    assert_same_bits(on_gpu(scan, x, axis=0, method="two_pass"), got)
    assert_same_bits(on_gpu(scan, x, axis=0, exclusive=True)[1:], got[:-1])


@pytest.mark.slow
@pytest.mark.parametrize("reverse", [False, True])
def test_a_recurrence(on_gpu, rng, reverse):
    shape = length_for(on_gpu, 161), 161
    a, b = rng.choice([-1, 1], shape).astype("f2"), whole_numbers(rng, shape, "f2")
    want = linear_recurrence(a.astype("f4"), b.astype("f4"), axis=0, reverse=reverse, device="cpu")
    assert_same(on_gpu(linear_recurrence, a, b, axis=0, reverse=reverse), want.astype("f2"))
