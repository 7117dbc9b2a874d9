"""JAX arrays and tracers. A call becomes a custom call, which XLA runs on its own buffers."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from numba_scan.core.adapter import Constant
from numba_scan.core.array import HOST, as_numpy
from numba_scan.core.primitive import Device, Group, Primitive
from numba_scan.dispatch import eager
from numba_scan.dispatch.jax import transforms  # noqa: F401 - it registers the rules
from numba_scan.dispatch.jax.primitive import as_operand, bind, find_numbers, result_dtype
from numba_scan.dispatch.planning import device_of
from numba_scan.interop import NUMBERS, Operand, describe
from numba_scan.interop.jax import BY_WIDTH, is_wide
from numba_scan.interop.numpy import export_dtype
from numba_scan.interop.streams import stream_handle


def apply(
    primitive: Primitive[Any], inputs: Group, options: Any, outs: Group, device: Device, stream: Any
) -> Sequence[Any]:
    if stream is not None:
        stream_handle(stream)  # XLA chooses the stream, but this is checked as it is everywhere
    arrays = [value for value in inputs if isinstance(value, jax.Array)]
    is_traced = any(isinstance(array, jax.core.Tracer) for array in arrays)
    is_mixed = len(arrays) < sum(value is not None for value in inputs)

    if is_mixed or outs or device is not None:
        operands = [_describe(value) for value in inputs]
        count = len(primitive.infer(operands, options, ()))  # which checks the constants too
        likes = [inputs[primitive.like(operands, options, number)] for number in range(count)]
        if outs and (is_traced or any(isinstance(like, jax.Array) for like in likes)):
            raise TypeError("JAX arrays are immutable, so out= cannot be used; take the result")
        if not is_traced and not all(isinstance(like, jax.Array) for like in likes):
            results = eager.apply(primitive, inputs, options, outs, device, stream)
            return [
                _adopt(result, [like]) if isinstance(like, jax.Array) else result
                for result, like in zip(results, likes, strict=True)
            ]
        if device not in (None, "cpu", "cuda"):
            device_of(primitive, operands, (), device)
        inputs = tuple(map(_for_jax, inputs, operands))

    if all(map(_is_on_one_cpu, arrays)):
        # XLA would compile a program for each shape, and turn our errors into its own.
        results = eager.apply(primitive, _with_numbers(inputs), options, (), device, None)
        return [_adopt(result, arrays) for result in results]
    if len(arrays) > 1 and any(map(_is_on_one_cpu, arrays)):
        inputs = _free_to_move(primitive, inputs)
    return bind(primitive, inputs, options, device)


def _describe(value: Any) -> Operand | None:
    if value is None:
        return None
    if isinstance(value, jax.Array):
        return as_operand(value, BY_WIDTH[is_wide()], 0)
    operand, address, owner = describe(value)
    if operand.device != HOST:
        return operand
    if isinstance(owner, np.ndarray):
        return Constant(operand, owner.view(operand.dtype))
    return Constant(operand, as_numpy(operand.layout, address).copy())


def _for_jax(value: Any, operand: Operand | None) -> Any:
    """Another library's array or a number, in a form that JAX takes."""
    if operand is None or isinstance(value, jax.Array):
        return value
    if not isinstance(operand, Constant):
        return jax.numpy.asarray(value)
    if operand.adapter is NUMBERS and operand.values.dtype == operand.dtype:
        return value
    values = operand.values.view(export_dtype(operand.values.dtype))
    narrow = values.astype(jax.dtypes.canonicalize_dtype(values.dtype.newbyteorder("=")))
    if values.dtype.kind in "iu" and np.any(narrow != values):
        raise TypeError(f"JAX would narrow these integers to {narrow.dtype}; set jax_enable_x64")
    return narrow


def _with_numbers(inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """The inputs, with each scalar that stands for a Python number as one that JAX has rounded."""
    numbers = iter(find_numbers([jax.typeof(value) for value in inputs if value is not None]))

    def rounded(x: Any) -> Any:
        return np.asarray(x, jax.typeof(x).dtype).item()

    return tuple([x if x is None or not next(numbers) else rounded(x) for x in inputs])


def _free_to_move(primitive: Primitive[Any], inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """JAX would not move `offsets` and the like to the GPU, if they are committed to the CPU."""
    operands = [_describe(value) for value in inputs]

    def is_stuck(index: int, value: Any) -> bool:
        is_committed = isinstance(value, jax.Array) and _is_on_one_cpu(value) and value.committed
        return is_committed and primitive.may_stay_on_host(operands, index)

    return tuple([np.asarray(x) if is_stuck(index, x) else x for index, x in enumerate(inputs)])


def _is_on_one_cpu(array: jax.Array) -> bool:
    devices = set() if isinstance(array, jax.core.Tracer) else array.devices()
    return len(devices) == 1 and devices.pop().platform == "cpu"


def _adopt(result: Any, sources: Sequence[jax.Array]) -> jax.Array:
    """`result` as a JAX array on the device of `sources`, and committed to it if they are."""
    result_dtype(describe(result)[0].layout, is_wide())
    committed = [source for source in sources if source.committed]
    (device,) = (committed or sources)[0].devices()
    with jax.default_device(device), jax.ensure_compile_time_eval():
        array = result if isinstance(result, np.ndarray) else jax.numpy.asarray(result)
        return jax.device_put(array, device if committed else None)
