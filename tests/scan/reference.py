"""Inputs on which any grouping is exact, and what a scan must make of them."""

import itertools

import numpy as np
import pytest


def slow(*cases):
    """These cases of a parametrised test, marked as slow. A tuple holds several arguments."""
    rows = [case if isinstance(case, tuple) else (case,) for case in cases]
    return [pytest.param(*row, marks=pytest.mark.slow) for row in rows]


def whole_numbers(rng, shape, dtype):
    """Integers over their full range, and floats whose sums do not round."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    values = rng.integers(-3, 4, shape)
    return (values + 1j * rng.integers(-3, 4, shape) if dtype.kind == "c" else values).astype(dtype)


def expected(
    x,
    ufunc=np.add,
    *,
    axis=-1,
    exclusive=False,
    include_initial=False,
    reverse=False,
    initial=None,
    dtype=None,
):
    rows = np.moveaxis(x, axis, -1)
    rows = rows[..., ::-1] if reverse else rows
    dtype = ufunc.accumulate(np.zeros(1, x.dtype), dtype=dtype).dtype
    first = np.empty((*rows.shape[:-1], 1), dtype)
    if initial is None:
        result = ufunc.accumulate(rows, -1, dtype)
        if exclusive or include_initial:
            first[...] = np.asarray(ufunc.identity).astype(dtype)
        result = np.concatenate([first, result], -1)
    else:
        first[..., 0] = initial
        result = ufunc.accumulate(np.concatenate([first, rows.astype(dtype)], -1), -1, dtype)
    result = result if include_initial else result[..., :-1] if exclusive else result[..., 1:]
    return np.moveaxis(result[..., ::-1] if reverse else result, -1, axis)


def expected_by_segment(x, offsets, ufunc=np.add, initial=None, axis=0, **options):
    x = np.moveaxis(x, axis, 0)
    starts = np.moveaxis(initial, axis, 0) if np.ndim(initial) else itertools.repeat(initial)
    pieces = zip(itertools.pairwise(offsets), starts, strict=False)
    scanned = [expected(x[a:b], ufunc, axis=0, initial=s, **options) for (a, b), s in pieces]
    return np.moveaxis(np.concatenate(scanned), 0, axis)


def assert_same(got, want):
    np.testing.assert_array_equal(got, want, strict=True)


def assert_same_bits(got, want):
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    np.testing.assert_array_equal(*(np.frombuffer(a.tobytes(), np.uint8) for a in (got, want)))


def matrix_product(left, right):
    """2x2 matrices, row by row. It wraps, and is associative but not commutative."""
    a, b, c, d = left
    e, f, g, h = right
    return a * e + b * g, a * f + b * h, c * e + d * g, c * f + d * h


def unimodular_matrices(rng, shape):
    """Their determinant is 1, so no product of them collapses to zero."""
    p, q = rng.integers(0, 2**32, (2, *np.atleast_1d(shape)), np.uint32)
    return 1 + p * q, p, q, np.ones_like(p)


def matrix_products(entries):
    """The running products along axis 0, by doubling."""
    result, step = [entry.copy() for entry in entries], 1
    while step < len(result[0]):
        products = matrix_product([e[:-step] for e in result], [e[step:] for e in result])
        for entry, product in zip(result, products, strict=True):
            entry[step:] = product
        step *= 2
    return result
