"""The parts of JAX's types that are not settled: how values vary across a `shard_map`."""

from collections.abc import Sequence
from typing import Any

import jax


def _varying_axes(array_type: Any) -> frozenset[Any]:
    """The mesh axes along which a value may differ from one device to the next."""
    manual = getattr(array_type, "manual_axis_type", None)
    return array_type.vma if manual is None else manual.varying


def is_partial_sum(array_type: Any) -> bool:
    """Whether each device of a `shard_map` holds only one term of the value."""
    manual = getattr(array_type, "manual_axis_type", None)
    if manual is not None:
        return bool(manual.unreduced)
    spec, manual_axes = array_type.sharding.spec, array_type.sharding.mesh.manual_axes
    return any(axis in manual_axes for axis in spec.unreduced)


def vary_alike(arrays: Sequence[Any], types: Sequence[Any]) -> Sequence[Any]:
    """The arrays, each marked as varying wherever any of them does. Gradients depend on that."""
    axes = [_varying_axes(each) for each in types]
    if not any(axes):
        return arrays
    union = frozenset().union(*axes)
    return [
        jax.lax.pcast(array, tuple(union - own), to="varying") if own != union else array
        for array, own in zip(arrays, axes, strict=True)
    ]


def result_type(result: jax.ShapeDtypeStruct, inputs: Sequence[Any]) -> Any:
    """The type of a result that varies as the inputs do, and is otherwise whole on each device."""
    mesh = max([each.sharding.mesh for each in inputs], key=lambda each: len(each.axis_names))
    whole = jax.NamedSharding(mesh, jax.P(*[None] * result.ndim))
    return inputs[0].update(shape=result.shape, dtype=result.dtype, weak_type=False, sharding=whole)
