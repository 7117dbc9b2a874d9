"""An operator that is clearly not associative is refused, and a valid one never is."""

import math

import ml_dtypes
import numpy as np
import pytest

from numba_scan import scan
from numba_scan.core.dtypes import BFLOAT16
from numba_scan.operators import associativity
from numba_scan.operators.algebra import Operator
from numba_scan.operators.snapshot import snapshot
from tests.scan.reference import slow


def check(function, *arrays, dtype=None):
    given = tuple(BFLOAT16 if array.dtype.kind == "V" else array.dtype for array in arrays)
    own = given if dtype is None else (np.dtype(dtype),)
    frozen, tuples = snapshot(function), len(arrays) > 1
    associativity.check(Operator("custom", given, own, own, function=frozen, tuples=tuples), arrays)


def moving_average(a, b):
    return 0.9 * a + 0.1 * b


@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", ml_dtypes.bfloat16, "c8", "i4", "m8[s]"])
def test_a_moving_average_is_refused(dtype):
    with pytest.raises(ValueError, match="moving_average is not associative"):
        check(moving_average, np.arange(10, 1000, 70).astype(dtype))


@pytest.mark.parametrize(
    "options", [{}, {"reverse": True}, {"offsets": [0, 1, 99]}, {"keys": np.arange(99) // 9}]
)
def test_a_short_scan_is_refused_before_it_writes(options):
    out = np.zeros(99)
    with pytest.raises(ValueError, match="not associative"):
        scan(np.arange(1.0, 100), moving_average, out=out, **options)
    assert not out.any()


def test_the_error_has_the_counterexample():
    message = r"op\(op\(9, 4\), 2\) is 3, but op\(9, op\(4, 2\)\) is 7"
    with pytest.raises(ValueError, match=message):
        check(lambda a, b: a - b, np.float32([9.5, 4, 2]), dtype="i8")


def test_one_wrong_part_of_a_tuple_is_refused():
    def forgets_the_factor(p, q):
        return q[0], q[0] * p[1] + q[1]

    with pytest.raises(ValueError, match="not associative"):
        check(forgets_the_factor, *np.random.default_rng(0).random((2, 8)))


def hard_floats(dtype):
    rng = np.random.default_rng(0)
    special = [0, 0.1, 0.2, 0.3, 1 / 3, 1, -1, 1e-30, 1e-7, 1e8, -1e8, 3e38, math.inf, math.nan]
    for _ in range(200):
        length = rng.integers(3, 9)
        yield rng.choice(special, length).astype(dtype)
        yield rng.choice(special[:5], length).astype(dtype)
        yield (rng.standard_normal(length) * 10.0 ** rng.integers(-30, 30)).astype(dtype)


ONE = np.float32(1)
VALID = {
    "sum": lambda a, b: a + b,
    "product": lambda a, b: a * b,
    "maximum": lambda a, b: a if a >= b else b,
    "phase": lambda a, b: (a + b) % ONE,
    "norm": lambda a, b: math.sqrt(a * a + b * b),
    "compound interest": lambda a, b: (ONE + a) * (ONE + b) - ONE,
    "velocities": lambda a, b: (a + b) / (ONE + a * b),
    "log of a sum": lambda a, b: math.log(math.exp(a) + math.exp(b)),
}


@pytest.mark.parametrize("dtype", ["f4", pytest.param("f8", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", VALID)
def test_rounding_overflow_and_nan_are_allowed_for(name, dtype):
    refused = []
    for x in hard_floats(dtype):
        try:
            check(VALID[name], x)
        except ValueError as error:
            refused.append(error)
    assert refused == []


def test_integer_overflow_is_allowed_for():
    def lcm(a, b):
        return a // math.gcd(a, b) * b

    assert check(lcm, np.int8([11, 13, 6, 17, 4])) is None
    assert check(lambda a, b: a * b % (2**61 - 1), np.arange(5) + 2**40) is None


def test_an_operator_that_raises_or_does_not_compile_is_left_to_the_scan():
    def refuses(a, b):
        if b > 1:
            raise ValueError("too large")
        return a - b

    assert check(refuses, np.arange(5)) is None
    assert check(lambda a, b: (a - b, b), np.arange(5)) is None


def test_a_transform_is_applied_before_the_operator_is_tried(place):
    x = np.arange(1, 900, dtype="f4")
    with pytest.raises(ValueError, match="moving_average is not associative"):
        place(scan, x, moving_average, transform=lambda value: -value)
    # It is associative on operands that are all one, though not on the elements.
    assert place(scan, x, lambda a, b: a**b, transform=lambda value: value / value)[-1] == 1


@pytest.mark.parametrize(
    "options", [{}, *slow({"offsets": np.array([0, 1, 99])}, {"keys": np.arange(99) // 9})]
)
def test_an_operator_is_refused_on_a_gpu_too_and_nothing_is_written(gpu, options):
    x, options = gpu.put(np.arange(99.0)), {name: gpu.put(v) for name, v in options.items()}
    for _ in range(2):
        with pytest.raises(ValueError, match="moving_average is not associative"):
            scan(x, moving_average, out=x, **options)
    assert gpu.get(x).tolist() == list(range(99))


def test_only_an_operators_first_use_outside_a_graph_waits_for_the_gpu(interpreter, monkeypatch):
    x, waits = interpreter.put(np.arange(9, dtype="i4")), []
    monkeypatch.setattr(interpreter.gpu, "synchronize", waits.append)
    interpreter.gpu.capturing.add(7)
    for stream, must_wait in ((7, False), (0, True), (0, False)):
        interpreter.adapter.current_stream = stream
        assert interpreter.get(scan(x, lambda a, b: a + b + 23))[-1] == 36 + 8 * 23
        assert bool(waits) == must_wait
        waits.clear()


@pytest.mark.slow
def test_short_segments_do_not_let_an_operator_through(interpreter):
    def lagging(a, b):
        return a / 4 + b

    x, keys = interpreter.put(np.ones(99)), np.arange(99)
    scan(x, lagging, keys=keys)  # in which nothing is combined
    with pytest.raises(ValueError, match="not associative"):
        scan(x, lagging, keys=interpreter.put(keys.clip(0, 5)))
