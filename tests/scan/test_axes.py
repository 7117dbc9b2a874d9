"""Scans along every axis of arrays of any shape and layout."""

import numpy as np
import pytest

from numba_scan import cumsum, scan
from tests.scan.reference import assert_same, expected, slow, whole_numbers


def test_rows_of_every_kind_of_length(place, rng):
    tile = place.tile
    for length in (1, 2, 3, 4, 5, 31, 32, 33, 100, *range(tile - 1, tile + 3), 3 * tile + 7):
        x = whole_numbers(rng, (3 * tile // length + 2, length), "f4")
        assert_same(place(scan, x), np.cumsum(x, 1))


@pytest.mark.parametrize("inner", [3, 100, *slow(2, 7, 16, 33, 1001, 1601)])
def test_columns_of_every_kind_of_length(place, rng, inner):
    for length in (2, 7, 33, 70, 257, 2 * place.tile // inner + 600):
        for outer in (1, 3, 2 * place.tile // (length * inner) + 1):
            x = whole_numbers(rng, (outer, length, inner), "f4")
            assert_same(place(scan, x, axis=1), np.cumsum(x, 1))


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "inner"), [("i4", 3), ("f8", 40), ("c16", 2), ("?", 70)])
def test_columns_of_other_dtypes(place, rng, dtype, inner):
    x = whole_numbers(rng, (2, 3 * place.tile // inner + 600, inner), dtype)
    assert_same(place(scan, x, axis=1), np.cumsum(x, 1))


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{"exclusive": True, "reverse": True}, {"include_initial": True}], ids=str
)
@pytest.mark.parametrize("kind", ["rows", "columns", "narrow", "short"])
def test_an_initial_value_for_each_row(place, rng, kind, options):
    long = 2 * place.tile + 5
    shape, axis = {
        "rows": ((4, 3, long // 5), 2),
        "columns": ((2, long // 8, 72), 1),
        "narrow": ((2, long, 3), 1),
        "short": ((3, 2, long), 0),
    }[kind]
    x = whole_numbers(rng, shape, "f4")
    initial = whole_numbers(rng, np.delete(shape, axis), "f4")
    for start in (initial, initial[0]):
        got = place(scan, x, axis=axis, initial=start, **options)
        assert_same(got, expected(x, axis=axis, initial=start, **options))


VIEWS = {
    "transposed": lambda a: a.transpose(2, 0, 1),
    "fortran": lambda a: a.T,
    "sliced": lambda a: a[1:, :-2, 3:],
    "stepped": lambda a: a[::2, :, ::3],
    "reversed": lambda a: a[::-1, :, ::-1],
    "broadcast": lambda a: np.broadcast_to(a[:, :1], a.shape),
}


@pytest.mark.slow
@pytest.mark.parametrize("view", VIEWS)
def test_views(place, rng, view):
    x = VIEWS[view](whole_numbers(rng, (11, 12, 41), "f4"))
    for axis in (0, 1, 2, None):
        got, want = place(cumsum, x, axis), np.cumsum(x, axis)
        assert_same(got, want)
        assert got.strides == want.strides


@pytest.mark.slow
@pytest.mark.parametrize("view", ["transposed", "sliced"])
def test_out_may_be_a_view(place, rng, view):
    for axis in range(3):
        want = np.full((11, 12, 41), 9, "f4")
        room = place.put(want.copy())
        x = whole_numbers(rng, VIEWS[view](want).shape, "f4")
        scan(place.put(x), axis=axis, out=place.view(room, VIEWS[view]), **place.where)
        np.cumsum(x, axis, out=VIEWS[view](want))
        assert_same(place.get(room), want)


@pytest.mark.parametrize(("inner", "axis"), [(100, 1), (100, 0), (3, 0)])
def test_in_place(place, rng, inner, axis):
    x = whole_numbers(rng, (6 * place.tile // inner + 600, inner), "f4")
    array = place.put(x.copy())
    scan(array, axis=axis, out=array, **place.where)
    assert_same(place.get(array), np.cumsum(x, axis))


@pytest.mark.slow
def test_initial_values_may_lie_in_the_array_that_is_overwritten(interpreter, rng):
    x = whole_numbers(rng, (2, 300, 72), "f4")
    want = expected(x, axis=1, initial=x[:, 0])
    for in_place in (False, True):
        array = interpreter.put(x)
        initial = interpreter.view(array, lambda a: a[:, 0])
        result = scan(array, axis=1, initial=initial, out=array if in_place else None)
        assert_same(interpreter.get(result), want)


@pytest.mark.slow
def test_empty_arrays(place):
    for shape in [(0, 3), (3, 0), (2, 0, 2)]:
        for axis in range(len(shape)):
            for options in ({}, {"include_initial": True}):
                x = np.zeros(shape, "f4")
                assert_same(place(scan, x, axis=axis, **options), expected(x, axis=axis, **options))


@pytest.mark.slow
def test_elements_need_not_be_a_whole_number_of_elements_apart(place, rng):
    x = whole_numbers(rng, 1000, "f4")
    awkward = np.ndarray(x.shape, x.dtype, np.zeros(6002, "u1"), 0, (6,))
    awkward[:] = x
    assert_same(place(cumsum, awkward), np.cumsum(x))
    out = place.put(awkward)
    cumsum(place.put(x), out=out, **place.where)
    assert_same(place.get(out), np.cumsum(x))
