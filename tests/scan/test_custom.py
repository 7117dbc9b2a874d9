"""A user's own function as the operator."""

import functools
import gc
import itertools
import math
import pickle
import sys
import tracemalloc
import types

import numba
import numpy as np
import pytest
from numba.extending import overload, register_jitable

from numba_scan import scan
from numba_scan.operators.snapshot import snapshot
from tests.processes import run_python
from tests.scan.reference import (
    assert_same,
    matrix_product,
    matrix_products,
    unimodular_matrices,
    whole_numbers,
)

MODULUS = 1000


def add_modulo(left, right):
    return (left + right) % MODULUS


def test_a_lambda_keeps_the_dtype(place, rng):
    x = whole_numbers(rng, 3 * place.tile + 1, "i2")
    assert_same(place(scan, x, lambda a, b: a + b), np.cumsum(x, dtype="i2"))


@pytest.mark.parametrize(
    ("method", "columns"),
    [
        ("lookback", ()),
        pytest.param("two_pass", (), marks=pytest.mark.slow),
        pytest.param("auto", (3,), marks=pytest.mark.slow),
    ],
)
def test_operands_are_never_swapped(place, rng, method, columns):
    entries = unimodular_matrices(rng, (10 * place.tile + 3, *columns))
    got = place(scan, entries, matrix_product, axis=0, method=method)
    for ours, want in zip(got, matrix_products(entries), strict=True):
        assert_same(ours, want)


@pytest.mark.slow
def test_a_tuple_of_mixed_dtypes(place, rng):
    def step(left, right):
        return max(left[0], right[0]), left[1] + right[1], left[2] != right[2]

    length = 2 * place.tile + 7
    x = rng.standard_normal(length), *(whole_numbers(rng, length, d) for d in ("u1", "?"))
    start = (0.5, 200, True)
    got = place(
        scan, x, step, initial=start, exclusive=True, reverse=True, dtype=(None, "i8", None)
    )
    rows = zip(*(part[::-1].tolist() for part in x), strict=True)
    want = list(itertools.accumulate(rows, step, initial=start))[-2::-1]
    assert [part.dtype for part in got] == ["f8", "i8", "?"]
    assert list(zip(*(part.tolist() for part in got), strict=True)) == want


def join_neighbours(left, right):
    while left[1] + 1 != right[0]:  # anything but two real, adjacent stretches never returns
        left = (left[0], left[1] | 0)
        numba.cuda.threadfence()
    return left[0], right[1]


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "axis"), [((-1,), 0), ((3, -1), 1), ((-1, 33), 0), ((-1, 3), 0)])
def test_the_operator_never_sees_padding(interpreter, shape, axis):
    import numba.cuda  # noqa: F401

    for length in (5, 7, 130, 257, 700):
        full = [length if n < 0 else n for n in shape]
        index = np.indices(full, np.int32)[axis]
        first, last = scan((interpreter.put(index),) * 2, join_neighbours, axis=axis)
        assert not interpreter.get(first).any()
        assert_same(interpreter.get(last), index)


@pytest.mark.slow
def test_jitted_functions_and_helpers(place, rng):
    larger = numba.njit(lambda a, b: a if abs(a) >= abs(b) else b)

    def helper(a, b):
        return larger(a, b) * math.cos(0.0)

    x = rng.standard_normal(place.tile + 9)
    want = np.array(list(itertools.accumulate(x, larger.py_func)))
    assert_same(place(scan, x, larger), want)
    assert_same(place(scan, x, lambda a, b: helper(a, b)), want)


@pytest.mark.slow
def test_an_operator_with_a_closure_inside(place, rng):
    def add(left, right):
        total = left

        def take(value):
            nonlocal total
            total += value

        take(right)
        return total

    x = whole_numbers(rng, place.tile + 1, "i8")
    assert_same(place(scan, x, add), np.cumsum(x))


@pytest.mark.slow
def test_a_changed_global_gets_a_new_kernel(place, rng, monkeypatch):
    x = rng.integers(0, 7, 100, np.int32)
    for modulus in (1000, 7, 1000):
        monkeypatch.setattr(sys.modules[__name__], "MODULUS", modulus)
        assert_same(place(scan, x, add_modulo), np.cumsum(x, dtype="i4") % modulus)


def test_a_fresh_lambda_compiles_once(interpreter):
    x = interpreter.put(np.arange(9, dtype="i2"))
    for _ in range(3):
        scan(x, lambda a, b: a + b)
    assert len(interpreter.gpu._kernels) == 1


def test_snapshots_differ_exactly_when_something_that_is_read_does():
    def capped(limit):
        return lambda a, b: min(a + b, limit)

    module = types.ModuleType("settings")
    module.limit = 1
    table = np.arange(3)

    def snapshots():
        functions = (lambda a, b: min(a + b, module.limit)), (lambda a, b: table[a] + b)
        return [snapshot(function) for function in functions]

    limits = [1, 2, 1.0, True, np.float32(1), 0.0, -0.0, (1,), capped(1), capped(2)]
    assert len({repr(snapshot(capped(limit))) for limit in limits}) == len(limits)
    assert snapshot(capped(1)) is snapshot(capped(1))
    before = snapshots()
    assert snapshots() == before
    module.limit, table[0] = 2, 5
    assert all(new != old for new, old in zip(snapshots(), before, strict=True))


def test_operators_that_differ_have_different_snapshots():
    def from_text(text, **names):
        return eval(f"lambda {text}", vars(math) | names)  # its module seems to be `math`

    def typed(*signature, **options):
        return numba.njit(*signature, **options)(hypot)

    functions = [
        from_text("a, b: a + b"),
        from_text("a, b: max(a, b)"),
        numba.njit(from_text("a, b: min(a, b)")),
        functools.wraps(np.cumsum)(from_text("a, b: a * b")),
        functools.wraps(np.cumsum)(from_text("a, b: a | b")),
        *[from_text("a, b: f(x=a, y=b)", f=from_text(f)) for f in ("x, y: x", "y, x: y")],
        *[from_text(f"a, b, *, most={most}: min(a, most)") for most in (1, 2)],
        *[from_text(f"a, b, most={most}: min(a, most)") for most in (1, 2)],
        *[
            from_text("a, b: t[a]", t=np.zeros(s, d))
            for s, d in ((2, "i4"), (2, "f4"), ((2, 1), "i4"))
        ],
        *[from_text("a, b: f(a, b)", f=np.frompyfunc(f, 2, 1)) for f in (max, max)],
        *[from_text("a, b: c", c=c) for c in (math.nan, -math.nan, "1", b"1", np.dtype("i1"))],
        typed(),
        typed(locals={"square": numba.int8}),
        typed("i1(i1, i1)"),
        typed("i2(i1, i1)"),
        max,
        min,
    ]
    snapshots = [snapshot(function) for function in functions]
    assert len(set(snapshots)) == len(set(map(repr, snapshots))) == len(functions)


def test_an_object_that_is_gone_does_not_pass_its_kernel_on():
    def reading(value):
        return lambda a, b: value

    assert len({repr(snapshot(reading(object()))) for _ in range(20)}) == 20


PICKLED = """
import math, numba, numpy as np, pickle
from numba_scan.operators.snapshot import snapshot

table, cap = np.array([5, 9, 1]), 2.5
score = numba.njit("f8(i8)")(lambda at: math.fabs(table[at] - cap))
taken = snapshot(lambda a, b: a if score(a) >= score(b) else b)
table[:] = 0
"""


def test_a_pickled_snapshot_keeps_its_values_and_its_token_in_another_process():
    said = run_python(PICKLED, "print(pickle.dumps(taken).hex())")
    loaded = pickle.loads(bytes.fromhex(said))
    assert scan(np.array([2, 0, 1, 0]), loaded).tolist() == [2, 0, 1, 1]
    exec(PICKLED, here := {})
    assert here["taken"] is loaded is snapshot(loaded) is pickle.loads(pickle.dumps(loaded))
    assert loaded.__dask_tokenize__() == repr(loaded)


def test_a_table_is_kept_once_for_all_lengths():
    table = np.random.default_rng(0).random(200_000)

    def best(a, b):
        return a if table[a] >= table[b] else b

    assert scan(np.arange(9), best)[-1] == table[:9].argmax()
    tracemalloc.start()
    try:
        for length in range(10, 30):
            scan(np.arange(length), best)
        gc.collect()
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < table.nbytes


def hypot(a, b):
    square = a * a + b * b
    return math.sqrt(square)


def wide_hypot(a, b):
    x, y = a, b
    return math.sqrt(x * x + y * y)


def overloaded(a, b):
    raise NotImplementedError


@overload(overloaded)
def _overloaded(a, b):
    return lambda a, b: math.hypot(a, b)


DOUBLES = {"x": numba.float64, "y": numba.float64}
DECLARED = {
    "signature": lambda: numba.njit("f8(f8, f8)")(hypot),
    "signatures": lambda: numba.njit(["i8(i8, i8)", "f8(f8, f8)"])(hypot),
    "locals": lambda: numba.njit(locals=DOUBLES)(wide_hypot),
    "vectorize": lambda: numba.vectorize(["i4(i4, i4)", "f8(f8, f8)"])(hypot),
    "register_jitable": lambda: register_jitable(lambda a, b: math.hypot(a, b)),
    "overload": lambda: overloaded,
}
HUGE = np.float32([3e20, 4e20, 12e20])  # whose squares overflow


@pytest.mark.slow
@pytest.mark.parametrize("how", DECLARED)
def test_a_jitted_operator_keeps_its_declared_types(place, how):
    np.testing.assert_allclose(place(scan, HUGE, DECLARED[how]()), [3e20, 5e20, 13e20], 1e-6)


def test_helpers_keep_their_declared_types(place):
    first, second, third, fourth, fifth, sixth = (make() for make in DECLARED.values())

    def mean_of_all(a, b):
        total = first(b=b, a=a) + second(a, b) + third(a, b) + fourth(a, b)
        return (total + fifth(a, b) + sixth(a, b)) / 6

    np.testing.assert_allclose(place(scan, HUGE, mean_of_all), [3e20, 5e20, 13e20], 1e-6)


@pytest.mark.slow
def test_a_declared_result_is_narrowed(place):
    add_bytes = numba.njit("u1(i8, i8)")(lambda a, b: a + b)
    assert place(scan, np.array([200, 100, 1]), add_bytes).tolist() == [200, 44, 45]


@pytest.mark.slow
def test_a_device_function_keeps_its_signature(interpreter):
    from numba import cuda

    from numba_scan.cuda import _compat

    with _compat.compiler_lock, _compat.targeting((9, 0)):
        op = cuda.jit("f8(f8, f8)", device=True)(hypot)
    for result in (scan(HUGE, op), interpreter.get(scan(interpreter.put(HUGE), op))):
        np.testing.assert_allclose(result, [3e20, 5e20, 13e20], 1e-6)


@pytest.mark.slow
def test_defaults_and_keywords(place):
    def capped(a, b, *, most=5):
        return min(a + b, most)

    x = np.array([2, 2, 2])
    assert place(scan, x, capped).tolist() == [2, 4, 5]
    assert place(scan, x, lambda a, b, most=3: min(a + b, most)).tolist() == [2, 3, 3]


@pytest.mark.parametrize(
    ("arrays", "function", "cause"),
    [
        (1, lambda a, b: open(a), "open"),  # noqa: SIM115
        (1, lambda a, b: (a, b), "returns a tuple of 2 numbers, but must return a number"),
        (2, lambda a, b: (a[0], b[0], b[1]), "tuple of 3 numbers, but must return a tuple of 2"),
        (1, lambda a: a, "argument"),
    ],
)
def test_a_function_that_cannot_be_compiled(place, arrays, function, cause):
    x, out = (tuple(place.put(np.full(9, value)) for _ in range(arrays)) for value in (1, -1))
    with pytest.raises(TypeError, match=f"<lambda>.*{cause}") as caught:
        scan(x if arrays > 1 else x[0], function, out=out if arrays > 1 else out[0], **place.where)
    assert len(str(caught.value)) < 400
    assert (place.get(out[0]) == -1).all()


def add_ten(a, b):
    return (
        a[0] + b[0],
        a[1] + b[1],
        a[2] + b[2],
        a[3] + b[3],
        a[4] + b[4],
        a[5] + b[5],
        a[6] + b[6],
        a[7] + b[7],
        a[8] + b[8],
        a[9] + b[9],
    )


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(9001,), (3000, 3)])
def test_the_widest_tuple_at_full_size(gpu, rng, shape):
    if not gpu.is_real:
        gpu.use_full_tiles()
        gpu.pretend(architecture=75)  # the least shared memory
    x = [whole_numbers(rng, shape, "c16") for _ in range(10)]
    got = scan(tuple(map(gpu.put, x)), add_ten, axis=0, method="lookback")
    assert_same(np.stack([gpu.get(part) for part in got]), np.cumsum(x, 1))
    with pytest.raises(TypeError, match="too wide"):
        scan(tuple(map(gpu.put, [*x, x[0]])), add_ten)
