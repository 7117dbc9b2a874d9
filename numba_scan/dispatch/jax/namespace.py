"""The operations that the derivative and batching rules are written in."""

from typing import Any

import jax.numpy as jnp

from numba_scan.core.dtypes import DType
from numba_scan.core.primitive import Primitive
from numba_scan.core.rules import Namespace, Value, Values
from numba_scan.dispatch.jax.primitive import bind
from numba_scan.interop.numpy import export_dtype, import_dtype


class JaxNamespace(Namespace):
    broadcast_to = staticmethod(jnp.broadcast_to)
    moveaxis = staticmethod(jnp.moveaxis)
    concat = staticmethod(jnp.concatenate)
    where = staticmethod(jnp.where)
    exp = staticmethod(jnp.exp)
    take_along_axis = staticmethod(jnp.take_along_axis)

    def apply(self, primitive: Primitive[Any], inputs: tuple[Value, ...], options: Any) -> Values:
        return bind(primitive, inputs, options)

    def dtype(self, x: Value) -> DType:
        return import_dtype(x.dtype)

    def asarray(self, x: Value, dtype: DType, like: Value) -> Value:
        return jnp.asarray(x, export_dtype(dtype))

    def arange(self, count: int, like: Value) -> Value:
        return jnp.arange(count)

    def sum(self, x: Value, axes: tuple[int, ...]) -> Value:
        return jnp.sum(x, axes, keepdims=True)

    def add_along_axis(self, x: Value, indices: Value, axis: int, length: int) -> Value:
        shape, positions = list(x.shape), list(jnp.indices(x.shape, sparse=True))
        shape[axis], positions[axis] = length, indices
        return jnp.zeros_like(x, shape=shape).at[tuple(positions)].add(x)


XP = JaxNamespace()
