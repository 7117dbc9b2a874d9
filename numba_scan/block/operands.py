"""An operator as the block functions apply it, between a user's numbers and its own states."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from numba_scan.block.checks import check_two_parameters, element_dtype
from numba_scan.core.dtypes import DType
from numba_scan.cuda.dialect import dialect
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.guest import forbid_contraction
from numba_scan.cuda.tuning import ARCHITECTURES
from numba_scan.operators import builtin, custom
from numba_scan.operators.algebra import Algebra, Operator, algebra
from numba_scan.operators.dialect import Compiled
from numba_scan.operators.snapshot import snapshot

# Numba pastes these functions into their caller, where `forbid_contraction` then covers them.
_PASTED = dialect(min(ARCHITECTURES))._replace(jit=cuda.jit(device=True, inline="always"))


class Operands(NamedTuple):
    """A *value* is a number, or a tuple of numbers. *Items* are an array, or a tuple of arrays."""

    algebra: Algebra  # whose `combine` rounds alike wherever it is inlined
    enter: Compiled  # value -> state
    leave: Compiled  # state -> value
    read: Compiled  # (items, index) -> value
    write: Compiled  # (items, index, value)
    lengths: Compiled  # items -> a tuple with each array's length
    identity: Any  # a value, or None for a user's operator


def operands(dtype: Any, op: Any) -> Operands:
    """Check a factory's `dtype` and `op`."""
    tuples = isinstance(dtype, tuple)
    own = tuple(map(element_dtype, dtype if tuples else (dtype,)))
    if not own:
        raise ValueError("dtype must not be an empty tuple")
    if isinstance(op, np.ufunc):
        op = op.__name__
    if callable(op):
        check_two_parameters("op", op, "left, right")
        return _operands(Operator("custom", own, own, own, function=snapshot(op), tuples=tuples))
    if not isinstance(op, str):
        raise TypeError(f"op must be a name, a ufunc or a function, not {op!r}")
    if op not in builtin.UFUNCS:
        raise ValueError(f"unknown operator {op!r}; use a function or one of {[*builtin.UFUNCS]}")
    if tuples:
        raise TypeError(f"a tuple of dtypes needs a function as its operator, not {op!r}")
    if "{0}{0}->{0}".format(own[0].char) not in builtin.UFUNCS[op].types:
        raise TypeError(f"{op} does not map two {own[0]} to one {own[0]}")
    return _operands(Operator(op, own, own, own))


@functools.lru_cache(256)
def _operands(operator: Operator) -> Operands:
    rules, own, jit = algebra(operator, _PASTED), operator.dtypes, _PASTED.jit
    lift, lower, combine = rules.lift, rules.lower, rules.combine
    keep = _PASTED.each([custom.cast_back(dtype, _PASTED) for dtype in own])
    show = _PASTED.each([custom.shown(dtype, _PASTED) for dtype in own])
    wrap = _PASTED.chain() if operator.tuples else jit(lambda only: (only,))
    unwrap = _PASTED.chain() if operator.tuples else jit(lambda fields: fields[0])
    read_fields, write_fields = _field_access(len(own))

    @device
    def enter(value: Any) -> Any:
        forbid_contraction()
        return lift(keep(wrap(value)))

    @device
    def leave(state: Any) -> Any:
        forbid_contraction()
        return unwrap(show(lower(state)))

    @device
    def combine_unfused(left: Any, right: Any) -> Any:
        forbid_contraction()
        return combine(left, right)

    return Operands(
        rules._replace(combine=combine_unfused),
        enter,
        leave,
        read=device(lambda items, index: unwrap(read_fields(wrap(items), index))),
        write=device(lambda items, index, value: write_fields(wrap(items), index, wrap(value))),
        lengths=_PASTED.chain(wrap, _PASTED.each([jit(lambda array: len(array))] * len(own))),
        identity=None if operator.function else _identity(operator.name, own[0]),
    )


def _identity(name: str, dtype: DType) -> Any:
    return np.asarray(builtin.identity(name, dtype)).astype(dtype)[()]


def _field_access(fields: int) -> tuple[Compiled, Compiled]:
    """Make the functions that read and write one element of each array in a tuple."""
    jit = _PASTED.jit

    @jit
    def write_first(arrays: Any, index: int, values: Any) -> None:
        arrays[0][index] = values[0]

    if fields == 1:
        return jit(lambda arrays, index: (arrays[0][index],)), write_first
    read_rest, write_rest = _field_access(fields - 1)

    @jit
    def read(arrays: Any, index: int) -> Any:
        return (arrays[0][index],) + read_rest(arrays[1:], index)  # noqa: RUF005

    @jit
    def write(arrays: Any, index: int, values: Any) -> None:
        write_first(arrays, index, values)
        write_rest(arrays[1:], index, values[1:])

    return read, write
