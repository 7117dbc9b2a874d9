"""One JAX primitive, which stands for all of ours. In an XLA program it is one custom call."""

import functools
import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
from jax.extend.core import Primitive as JaxPrimitive
from jax.interpreters import mlir, xla

from numba_scan.core.array import HOST
from numba_scan.core.dtypes import DType
from numba_scan.core.layout import Layout, dense
from numba_scan.core.plan import Plan
from numba_scan.core.primitive import Device, Primitive
from numba_scan.dispatch import planning
from numba_scan.dispatch.jax import _compat, ffi
from numba_scan.interop import NUMBERS, Adapter, Operand
from numba_scan.interop.jax import BY_WIDTH, check_dtype, is_wide
from numba_scan.interop.numpy import export_dtype, import_dtype, shared_operand

CALL = JaxPrimitive("numba_scan")
CALL.multiple_results = True


class StaticCall(NamedTuple):
    """All of a call but its arrays."""

    primitive: Primitive[Any]
    options: Any
    given: tuple[bool, ...]  # for each input, whether it is there or None
    numbers: tuple[bool, ...]  # for each array, whether it adapts its type as Python's numbers do
    wide: bool  # JAX's 64-bit mode
    device: Device

    def inputs(self, arrays: Sequence[Any]) -> tuple[Any, ...]:
        """`arrays`, with None for each input that is left out."""
        remaining = iter(arrays)
        return tuple([next(remaining) if is_given else None for is_given in self.given])

    def operands(self, arrays: Sequence[Any], device: int) -> tuple[Operand | None, ...]:
        adapters = [NUMBERS if is_number else BY_WIDTH[self.wide] for is_number in self.numbers]
        pairs = zip(arrays, adapters, strict=True)
        return self.inputs([as_operand(array, adapter, device) for array, adapter in pairs])

    def results(self, arrays: Sequence[Any]) -> list[jax.ShapeDtypeStruct]:
        layouts = self.primitive.infer(self.operands(arrays, 0), self.options, ())
        return [jax.ShapeDtypeStruct(each.shape, result_dtype(each, self.wide)) for each in layouts]

    def plan(self, arrays: Sequence[Any], results: Sequence[Any], device: int) -> Plan:
        """XLA's buffers for the results are the plan's outs."""
        outs = tuple([as_operand(result, BY_WIDTH[self.wide], device) for result in results])
        key = self.primitive, self.options, self.operands(arrays, device), outs, (), False
        return planning.plan_for(*key, self.device, may_send_whole=self.device == "cuda")

    def __repr__(self) -> str:
        return f"{self.primitive.name}:{self.options}"


def as_operand(array: Any, adapter: Adapter, device: int) -> Operand:
    """XLA's buffers are dense, in C order, and aligned."""
    check_dtype(array)
    if not all(isinstance(length, int) for length in array.shape):
        raise TypeError(f"numba_scan needs fixed shapes, but jax.export made {array.shape}")
    return shared_operand(adapter, *dense(import_dtype(array.dtype), array.shape), device, 0, True)


def result_dtype(result: Layout, wide: bool) -> DType:
    dtype = export_dtype(result.dtype)
    if not wide and jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise TypeError(
            f"the result has dtype {dtype}, which JAX would narrow; "
            "set jax_enable_x64, or ask for a 32-bit result"
        )
    return dtype


def on_cpu(*arrays: jax.Array, call: StaticCall) -> Sequence[jax.Array]:
    return _custom_call(call, arrays, [HOST])


def on_gpu(*arrays: jax.Array, call: StaticCall) -> Sequence[jax.Array]:
    """The program may run on any GPU, and must not load kernels while others wait for it there."""
    gpus = jax.local_devices(backend="cuda")
    return _custom_call(call, arrays, [gpu.local_hardware_id for gpu in gpus])


def _custom_call(
    call: StaticCall, arrays: Sequence[jax.Array], devices: Sequence[int]
) -> Sequence[jax.Array]:
    results = call.results(arrays)
    plans = {device: call.plan(arrays, results, device) for device in devices}
    scratch_bytes = max(plan.scratch_bytes for plan in plans.values())
    absent = [index for index, is_given in enumerate(call.given) if not is_given]
    # A saved program may be run by another process, so the key is a digest rather than a count.
    types = [(array.dtype, array.shape) for array in arrays]
    facts = repr((call.primitive.name, *call[1:], types, devices, scratch_bytes))
    digest = int.from_bytes(hashlib.blake2b(facts.encode(), digest_size=8).digest(), "little") >> 2
    return ffi.call(ffi.Runner(plans, absent), digest, results, arrays)


def bind(
    primitive: Primitive[Any], inputs: Sequence[Any], options: Any, device: Device = None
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
mlir.register_lowering(CALL, mlir.lower_fun(on_cpu), "cpu")
mlir.register_lowering(CALL, mlir.lower_fun(on_gpu), "cuda")
