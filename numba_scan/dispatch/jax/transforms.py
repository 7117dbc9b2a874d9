"""`jax.vmap`, `jax.jvp` and `jax.grad`, from the rules that each primitive has.

JAX takes a gradient by transposing the forward derivative. So the forward derivative of a call is
a JAX primitive of its own, `TANGENT`, which runs as the `jvp` rule and transposes to `vjp`.
"""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive as JaxPrimitive
from jax.interpreters import ad, batching, mlir

from numba_scan.core.rules import Batch, NoDerivativeError, Point, Value, Values
from numba_scan.dispatch.jax.namespace import XP
from numba_scan.dispatch.jax.primitive import CALL, StaticCall, gathered
from numba_scan.operators.snapshot import Snapshot

# Its arguments are a call's arrays, its results, and a tangent for each array that is `moving`.
# It returns a tangent for each result that is a float.
TANGENT = JaxPrimitive("numba_scan_tangent")
TANGENT.multiple_results = True
Mask = tuple[bool, ...]


@contextlib.contextmanager
def _promoting() -> Iterator[None]:
    """The rules broadcast and mix types as NumPy does, however strict the program's settings."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


def _is_float(array: Value) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.inexact))


def _as_arrays(values: Values) -> list[Value]:
    """JAX hands a rule Python's numbers as they are."""
    return [jnp.asarray(x) if isinstance(x, int | float | complex) else x for x in values]


def _chosen(values: Values, mask: Sequence[bool]) -> list[Value]:
    return [value for value, is_chosen in zip(values, mask, strict=True) if is_chosen]


def _spread(values: Values, mask: Sequence[bool], others: Values | None = None) -> list[Value]:
    """The inverse of `_chosen`. The gaps are filled from `others`, or with None."""
    remaining, gaps = iter(values), others or [None] * len(mask)
    return [next(remaining) if chosen else gap for chosen, gap in zip(mask, gaps, strict=True)]


def _zero_tangent(array: Value) -> ad.Zero:
    return ad.Zero(jax.typeof(array).to_tangent_aval())


@_promoting()
def _gradients(call: StaticCall, at: Point, cotangents: Values, wanted: Mask) -> list[Value]:
    """A gradient for each of the call's arrays that is `wanted`."""
    cotangents = [None if type(each) is ad.Zero else each for each in _as_arrays(cotangents)]
    if all(each is None for each in cotangents):
        return [None] * sum(wanted)
    mask = [bool(each) for each in call.inputs(wanted)]
    gradients = call.primitive.vjp(at, cotangents, mask)
    pairs = zip(_chosen(gradients, mask), _chosen(at.inputs, mask), strict=True)
    return [None if gradient is None else XP.fit(gradient, x) for gradient, x in pairs]


# The call


@_promoting()
def _batch_call(arrays: Values, axes: Sequence[int | None], *, call: StaticCall) -> Any:
    batched = [axis is not None for axis in axes]
    arrays = [
        array if axis is None else jnp.moveaxis(gathered(array, jax.typeof(array)), axis, 0)
        for array, axis in zip(_as_arrays(arrays), axes, strict=True)
    ]
    rows = _chosen(arrays, batched)

    def call_on(row: Values) -> Values:
        return CALL.bind(*_spread(row, batched, arrays), call=call)

    mask = [bool(each) for each in call.inputs(batched)]
    results = call.primitive.batch(Batch(XP, call.inputs(arrays), mask, len(rows[0]), call.options))
    if results is None:
        results = jax.lax.map(call_on, rows)
    elif any(_chosen(call.numbers, batched)):  # as an array, a number may have widened the results
        row = [jax.ShapeDtypeStruct(array.shape[1:], array.dtype) for array in rows]
        expected = call.results(_spread(row, batched, arrays))
        results = [x.astype(like.dtype) for x, like in zip(results, expected, strict=True)]
    return results, [0] * len(results)


def _jvp_of_call(arrays: Values, tangents: Values, *, call: StaticCall) -> Any:
    tangents = _as_arrays(tangents)
    moving = tuple([type(each) is not ad.Zero and _is_float(each) for each in tangents])
    if any(moving) and Snapshot in map(type, call.options):
        call.primitive.check_derivative(call.operands(_as_arrays(arrays), 0), call.options)
    results = CALL.bind(*arrays, call=call)
    floats, zeros = [_is_float(x) for x in results], [_zero_tangent(x) for x in results]
    if not (any(moving) and any(floats)):
        return results, zeros
    moved = TANGENT.bind(*arrays, *results, *_chosen(tangents, moving), call=call, moving=moving)
    return results, _spread(moved, floats, zeros)


def _transpose_call(cotangents: Values, *arrays: Value, call: StaticCall) -> list[Value]:
    """For a call that is itself linear in some arrays, as a sum is. Their values are unknown."""
    linear = tuple(map(ad.is_undefined_primal, arrays))
    known = [array.aval if ad.is_undefined_primal(array) else array for array in _as_arrays(arrays)]
    at = Point(XP, call.inputs(known), call.results(known), call.options)
    mask = [bool(each) for each in call.inputs(linear)]
    if any(index >= len(mask) or mask[index] for index in call.primitive.saved_positions(at, mask)):
        raise NoDerivativeError(f"jax.linear_transpose: this {call.primitive.name} is not linear")
    return _spread(_gradients(call, at, cotangents, linear), linear)


batching.primitive_batchers[CALL] = _batch_call
ad.primitive_jvps[CALL] = _jvp_of_call
ad.primitive_transposes[CALL] = _transpose_call


# Its forward derivative


def _unpack(arguments: Values, call: StaticCall, moving: Mask) -> tuple[Point, Values]:
    arguments = _as_arrays(arguments)
    first_result, first_tangent = len(moving), len(arguments) - sum(moving)
    inputs, results = call.inputs(arguments[:first_result]), arguments[first_result:first_tangent]
    return Point(XP, inputs, results, call.options), arguments[first_tangent:]


@_promoting()
def _tangents(*arguments: Value, call: StaticCall, moving: Mask) -> list[Value]:
    at, tangents = _unpack(arguments, call, moving)
    moved = call.primitive.jvp(at, call.inputs(_spread(tangents, moving)))
    return [
        jnp.zeros_like(result) if tangent is None else tangent
        for tangent, result in zip(moved, at.results, strict=True)
        if _is_float(result)
    ]


def _types_of_tangents(*types: Any, call: StaticCall, moving: Mask) -> list[Any]:
    at, _ = _unpack(types, call, moving)
    return [result.to_tangent_aval() for result in at.results if _is_float(result)]


def _transpose_tangents(
    cotangents: Values, *arguments: Value, call: StaticCall, moving: Mask
) -> list[Value]:
    at, tangents = _unpack(arguments, call, moving)
    linear = [ad.is_undefined_primal(tangent) for tangent in tangents]
    wanted = tuple(map(bool, _spread(linear, moving)))
    cotangents = _spread(cotangents, [_is_float(result) for result in at.results])
    gradients = _spread(_gradients(call, at, cotangents, wanted), linear)
    return [None] * (len(arguments) - len(tangents)) + gradients


def _jvp_of_tangents(arguments: Values, tangents: Values, **static: Any) -> Any:
    moving = [type(each) is not ad.Zero and _is_float(each) for each in _as_arrays(tangents)]

    def function(*moved: Value) -> list[Value]:
        return _tangents(*_spread(moved, moving, arguments), **static)

    return jax.jvp(function, _chosen(arguments, moving), _chosen(tangents, moving))


def _batch_tangents(arguments: Values, axes: Sequence[int | None], **static: Any) -> Any:
    results = jax.vmap(functools.partial(_tangents, **static), tuple(axes))(*arguments)
    return results, [0] * len(results)


TANGENT.def_impl(_tangents)
TANGENT.def_abstract_eval(_types_of_tangents)
mlir.register_lowering(TANGENT, mlir.lower_fun(_tangents))
batching.primitive_batchers[TANGENT] = _batch_tangents
ad.primitive_jvps[TANGENT] = _jvp_of_tangents
ad.primitive_transposes[TANGENT] = _transpose_tangents
