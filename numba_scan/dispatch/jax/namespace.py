"""The operations that the derivative and batching rules are written in."""

from typing import Any

import jax.numpy as jnp

from numba_scan.core.dtypes import DType
from numba_scan.core.layout import Shape
from numba_scan.core.primitive import Primitive
from numba_scan.core.rules import Namespace, Value, Values
from numba_scan.dispatch.jax.primitive import bind
from numba_scan.interop.numpy import export_dtype, import_dtype


class JaxNamespace(Namespace):
    def apply(self, primitive: Primitive[Any], inputs: tuple[Value, ...], options: Any) -> Values:
        return bind(primitive, inputs, options)

    def dtype(self, x: Value) -> DType:
        return import_dtype(x.dtype)

    def asarray(self, x: Value, dtype: DType, like: Value) -> Value:
        return jnp.asarray(x, export_dtype(dtype))

    def arange(self, count: int, like: Value) -> Value:
        return jnp.arange(count)

    def broadcast_to(self, x: Value, shape: Shape) -> Value:
        return jnp.broadcast_to(x, shape)

    def moveaxis(self, x: Value, source: int, target: int) -> Value:
        return jnp.moveaxis(x, source, target)

    def concat(self, arrays: Values, axis: int) -> Value:
        return jnp.concatenate(arrays, axis)

    def where(self, condition: Value, x: Value, y: Value) -> Value:
        return jnp.where(condition, x, y)

    def exp(self, x: Value) -> Value:
        return jnp.exp(x)

    def sum(self, x: Value, axes: tuple[int, ...]) -> Value:
        return jnp.sum(x, axes, keepdims=True)

    def take_along_axis(self, x: Value, indices: Value, axis: int) -> Value:
        return jnp.take_along_axis(x, indices, axis)

    def add_along_axis(self, x: Value, indices: Value, axis: int, length: int) -> Value:
        shape, positions = list(x.shape), list(jnp.indices(x.shape, sparse=True))
        shape[axis], positions[axis] = length, indices
        return jnp.zeros_like(x, shape=shape).at[tuple(positions)].add(x)


XP = JaxNamespace()
