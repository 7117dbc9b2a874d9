"""Closures share a compiled form only if nothing tells them apart."""

from types import FunctionType

import numpy as np
import pytest

from numba_scan.core import dtypes, reuse


def closure_over(constant, module=dtypes):
    """A closure as `module` would have made it."""

    def closure():
        return constant

    return FunctionType(closure.__code__, vars(module), None, None, closure.__closure__)


@pytest.fixture
def jit():
    return reuse.reusing(lambda function: [function])


@pytest.mark.parametrize("make", [lambda: (1, ("a", None)), lambda: float("nan")])
def test_equal_closures_are_compiled_once(jit, make):
    assert jit(closure_over(make())) is jit(closure_over(make()))


def test_constants_that_only_compare_equal_are_kept_apart(jit):
    constants = [0, False, 0.0, -0.0, 0j, np.float32(0), -np.float32(0), np.int32(0), np.uint32(0)]
    constants += [(constant,) for constant in constants]
    for constant in constants:
        assert jit(closure_over(constant))[0]() is constant


def test_a_users_function_is_never_shared(jit):
    assert jit(closure_over(1, np)) is not jit(closure_over(1, np))


def test_a_later_change_of_a_variable_reaches_no_other_kernel(jit):
    first = closure_over(1)
    jit(first)
    first.__closure__[0].cell_contents = 2
    assert jit(closure_over(1))[0]() == 1
