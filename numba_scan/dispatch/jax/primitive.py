"""One JAX primitive, which stands for all of ours."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
from jax.extend.core import Primitive as JaxPrimitive
from jax.interpreters import mlir, xla

from numba_scan.core.primitive import Primitive
from numba_scan.dispatch.jax import _compat, lowering
from numba_scan.dispatch.jax.lowering import StaticCall
from numba_scan.interop.jax import is_wide

CALL = JaxPrimitive("numba_scan")
CALL.multiple_results = True


def bind(
    primitive: Primitive[Any], inputs: Sequence[Any], options: Any, device: str | None = None
) -> Sequence[jax.Array]:
    """Apply `primitive` to values that JAX takes, under whatever transforms are active."""
    arrays = [value for value in inputs if value is not None]
    types = [jax.typeof(array) for array in arrays]
    given = tuple([value is not None for value in inputs])
    call = StaticCall(primitive, options, given, find_numbers(types), is_wide(), device)
    arrays = list(map(gathered, arrays, types))
    return CALL.bind(*_compat.vary_alike(arrays, types), call=call)


def gathered(array: Any, array_type: Any) -> Any:
    """A custom call needs whole arrays. XLA gathers them, unless their sharding is explicit."""
    if _compat.is_partial_sum(array_type):
        raise TypeError("numba_scan cannot take an unreduced value; apply jax.lax.psum to it first")
    spec = array_type.sharding.spec
    if not (spec.unreduced or any(spec.update(reduced=frozenset()))):
        return array
    sharding = array_type.sharding if isinstance(array, jax.core.Tracer) else array.sharding
    return jax.sharding.reshard(array, jax.NamedSharding(sharding.mesh, jax.P()))


def find_numbers(types: Sequence[Any]) -> tuple[bool, ...]:
    """Which are Python numbers beside an array. JAX makes weakly typed scalars of those."""
    has_axes = any(each.shape for each in types)
    return tuple([has_axes and each.weak_type and not each.shape for each in types])


@CALL.def_abstract_eval
def _abstract_eval(*types: Any, call: StaticCall) -> list[Any]:
    return [_compat.result_type(result, types) for result in call.results(types)]


CALL.def_impl(functools.partial(xla.apply_primitive, CALL))
mlir.register_lowering(CALL, mlir.lower_fun(lowering.on_cpu), "cpu")
mlir.register_lowering(CALL, mlir.lower_fun(lowering.on_gpu), "cuda")
