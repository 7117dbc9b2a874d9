"""The derivatives of `matrix_recurrence`. Each is another such recurrence.

    dh[t] = A[t] @ dh[t - 1] + (dA[t] @ h[t - 1] + db[t])

Its transpose runs the other way. What step t passes on to the one before it is

    passed[t] = A[t].T @ passed[t + 1] + A[t].T @ g[t]

and the gradient of `b[t]` is `g[t] + passed[t + 1]`.
"""

from collections.abc import Sequence

from numba_scan.core.rules import Point, Value, Values
from numba_scan.functions.matrix_recurrence import MATRIX_RECURRENCE, MatrixOptions
from numba_scan.functions.rules.lines import Lines, lines_of, total


def saves(at: Point[MatrixOptions], wanted: Sequence[bool]) -> Values:
    """Never `b`. Only the gradient of `A` needs `initial` and `h`."""
    (A, _, initial, offsets, keys), (h,) = at.inputs, at.results
    return [A, initial, offsets, keys, h] if wanted[0] else [A, offsets, keys]


def jvp(at: Point[MatrixOptions], tangents: Values) -> Values:
    (xp, (A, _, initial, _, _), (h,), options), (dA, db, dinitial, _, _) = at, tangents
    lines, terms = lines_of(at, gated=False), None if db is None else xp.full(h.shape, db, h)
    if dA is not None:
        terms = total(terms, _times(dA, lines.previous(h, initial), options.transposed))
    terms = xp.full(h.shape, 0 if terms is None else terms, h)
    return [_solve(lines, A, terms, dinitial, options.transposed)]


def vjp(at: Point[MatrixOptions], cotangents: Values, wanted: Sequence[bool]) -> Values:
    (xp, (A, _, initial, _, _), (h,), options), (g,) = at, cotangents
    lines, opposite = lines_of(at, gated=False), not options.transposed
    passed = _solve(lines.opposite, A, xp.full(g.shape, _times(A, g, opposite), g), None, opposite)
    to_A, to_b = None, g + lines.following(passed)
    if wanted[0]:
        previous = lines.previous(h, initial)
        rows, columns = (previous, to_b) if options.transposed else (to_b, previous)
        to_A = rows[..., :, None] * columns[..., None, :]
    return [to_A, to_b, lines.at_heads(passed) if wanted[2] else None, None, None]


def _solve(lines: Lines, A: Value, b: Value, initial: Value, transposed: bool) -> Value:
    options = MatrixOptions(lines.axis, lines.reverse, lines.xp.dtype(b), lines.method, transposed)
    return lines.xp.apply(MATRIX_RECURRENCE, (A, b, initial, lines.offsets, lines.keys), options)[0]


def _times(A: Value, v: Value, transposed: bool) -> Value:
    """`A @ v`, column by column, which needs no array as large as all the matrices."""
    columns = [A[..., n, :] if transposed else A[..., :, n] for n in range(v.shape[-1])]
    return total(*[column * v[..., n : n + 1] for n, column in enumerate(columns)])


MATRIX_RECURRENCE.define(jvp=jvp, vjp=vjp, saves=saves)
