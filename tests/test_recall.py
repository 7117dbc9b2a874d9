"""A call that is like an earlier one skips most of Python, and must still give the same."""

import ctypes
import gc

import numpy as np
import pytest

import numba_scan as ns
from numba_scan.core import fastcall
from numba_scan.dispatch import eager
from tests.test_table import CASES, SHAPE

REPEATS = 4  # the first two go the long way
X = np.arange(1, 7, dtype="f4")


def repeated(call):
    for _ in range(REPEATS - 1):
        call()
    return call()


def test_new_arrays_of_the_same_kind_give_their_own_results(place):
    for number in range(REPEATS):
        a, b = X / (number + 8), X[::-1].copy() + number
        found = place.get(
            ns.linear_recurrence(b=place.put(b), a=place.put(a), initial=0.5 * number)
        )
        np.testing.assert_allclose(found[:2], [h := a[0] * 0.5 * number + b[0], a[1] * h + b[1]])
    assert eager.RECALLED


@pytest.mark.parametrize("name", CASES)
def test_every_function_gives_the_same_again(name):
    case = CASES[name]
    for seed in range(REPEATS):
        x = np.random.default_rng(seed).permutation(30).reshape(SHAPE).astype("f8") - 12
        again = case.call(x)
        recalled = eager.RECALLED.copy()
        eager.RECALLED.clear()
        afresh = case.call(x)
        eager.RECALLED.update(recalled)
        assert type(again) is type(afresh)
        np.testing.assert_equal(again, afresh)


def test_one_array_in_two_places_does_not_confuse_them(place):
    x, half = place.put(X), place.put(np.full(6, 0.5, "f4"))
    repeated(lambda: ns.linear_recurrence(x, x))
    assert place.get(ns.linear_recurrence(half, x))[1] == 2.5
    assert place.get(ns.linear_recurrence(x, half))[1] == 1.5


def test_equal_numbers_of_other_types_are_told_apart(place):
    x = place.put(np.ones((2, 3), "i4"))
    repeated(lambda: ns.cumsum(x, 1))
    for axis in True, 1.0:
        with pytest.raises(TypeError):
            ns.cumsum(x, axis)
    repeated(lambda: ns.scan(x, initial=1.0))
    with pytest.raises(ValueError, match="initial does not fit"):
        ns.scan(x, initial=1.5)
    zeros = place.put(np.full(3, -0.0))
    for zero in [0.0, -0.0] * REPEATS:
        assert np.signbit(place.get(ns.scan(zeros, initial=zero))[0]) == np.signbit(zero)


def test_an_operator_whose_surroundings_change(place):
    x = place.put(X)
    for cap in [5] * REPEATS + [9]:
        found = ns.scan(x, lambda a, b: min(a + b, cap))  # noqa: B023 - it is called at once
        assert place.get(found)[-1] == cap


def test_an_out_that_comes_to_overlap_its_input(place):
    memory = place.put(np.ones(4104, "f4"))
    apart, same, shifted = (place.view(memory, lambda x, n=n: x[n:][:2048]) for n in (2052, 0, 4))
    assert repeated(lambda: ns.cumsum(same, out=apart)) is apart
    assert ns.cumsum(same, out=shifted) is shifted
    np.testing.assert_array_equal(place.get(shifted), np.arange(2048) + 1)


@pytest.mark.parametrize("kept", [0, 1, 499, 500, 1000])
def test_results_of_unknown_length(place, kept):
    values = np.arange(1000, dtype="i4")
    x = place.put(values)
    for count in [700] * REPEATS + [kept]:
        mask = place.put(values < count)
        np.testing.assert_array_equal(place.get(ns.compress(mask, x)), values[:count])
    rows = place.put(np.stack([values, values], 1))
    found = repeated(lambda: ns.compress(mask, rows, 0))
    np.testing.assert_array_equal(place.get(found)[:, 1], values[:kept])


def test_a_late_error_is_raised_by_a_repeated_call(gpu):
    x, bad = gpu.put(X), gpu.put(np.array([0, 9, 6]))
    repeated(lambda: ns.cumsum(x))
    gpu.get(ns.scan(x, offsets=bad))
    with pytest.raises(ValueError, match="an earlier scan"):
        ns.cumsum(x)
    assert gpu.get(ns.cumsum(x))[-1] == 21


def test_a_repeated_call_notices_a_capture(interpreter):
    x, mask = interpreter.put(np.ones(2000, "f4")), interpreter.put(np.ones(2000, bool))
    interpreter.adapter.current_stream = 70
    repeated(lambda: (ns.cumsum(x), ns.flatnonzero(mask)))
    epoch = interpreter.gpu.resources.workspaces[70].epoch
    interpreter.gpu.capturing.add(70)
    assert interpreter.get(ns.cumsum(x))[-1] == 2000
    assert interpreter.gpu.resources.workspaces[70].epoch == epoch  # a graph would repeat it
    with pytest.raises(TypeError, match="pass size="):
        ns.flatnonzero(mask)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c8", "i8"])
@pytest.mark.parametrize("initial", [3, -(2**53) - 1, True, 2.0])
def test_pythons_numbers_are_cast_as_numpy_would(gpu, dtype, initial):
    wide = np.dtype("f4" if dtype == "f2" else dtype)
    with np.errstate(over="ignore"):
        want = np.array(initial).astype(wide).astype(dtype)
    x = gpu.put(np.zeros(3, dtype))
    assert gpu.get(repeated(lambda: ns.scan(x, initial=initial, exclusive=True)))[0] == want


@pytest.mark.parametrize("dtypes", [("f4", "f4"), ("f4", "f8"), ("f8", "f4")])
def test_several_numbers_keep_their_places(gpu, dtypes):
    x = tuple(gpu.put(np.zeros(3, dtype)) for dtype in dtypes)
    found = ns.scan(x, lambda a, b: (a[0] + b[0], a[1] + b[1]), initial=(0.1, -7))
    assert [gpu.get(each)[2] for each in found] == [np.array(0.1, dtypes[0]), -7]


def test_a_scalar_factor_and_initial_need_no_launch(interpreter):
    h = ns.linear_recurrence(0.5, interpreter.put(X), initial=2.0)
    assert (interpreter.get(h)[1], len(interpreter.launches)) == (3, 1)


def test_pytorch_sees_a_repeated_call_when_it_must():
    torch = pytest.importorskip("torch")
    from torch.fx.experimental.proxy_tensor import make_fx

    x = torch.ones(4)
    repeated(lambda: ns.cumsum(x, 0))
    (gradient,) = torch.autograd.grad(ns.cumsum(y := x.clone().requires_grad_(), 0).sum(), y)
    assert gradient.tolist() == [4, 3, 2, 1]
    assert torch.func.jvp(lambda x: ns.cumsum(x, 0), (x,), (x,))[1].tolist() == [1, 2, 3, 4]
    assert torch.vmap(lambda x: ns.cumsum(x, 0))(torch.ones(2, 4))[1].tolist() == [1, 2, 3, 4]
    assert make_fx(lambda x: ns.cumsum(x, 0))(x)(2 * x).tolist() == [2, 4, 6, 8]


@pytest.mark.slow
def test_each_function_can_itself_be_compiled():
    torch = pytest.importorskip("torch")
    x = torch.tensor([3.0, 1.0, 2.0])
    names = [name for name in ns.__all__ if "cum" in name] + ["scan", "reduce", "sort", "argsort"]
    for function in [getattr(ns, name) for name in names]:
        compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
        assert torch.equal(compiled(x), function(x))


def test_the_caller_of_c_functions_keeps_its_own_definition():
    first = fastcall.caller()
    gc.collect(), [fastcall.caller() for _ in range(9)]
    second_word = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.POINTER(ctypes.c_int64))(lambda at: at[1])
    assert first(ctypes.cast(second_word, ctypes.c_void_p).value, 5, -7) == -7
