"""Results whose length depends on the data, for any primitive.

Such a primitive has the option `size`, and its last result is the true length. With a `size`, the
other results are cut or padded to it, so all shapes are known in advance. With None they are as
long as they could ever be, and unwritten past the true length. `apply_sized` then waits for that
length, and cuts them. NumPy, Dask and most plans for plain GPU arrays make results of the right
length themselves, and give None for it.

If the length has no bound, the primitive guesses one. Should that be too short, the call is made
again with the true length as its `size`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from numba_scan.core.array import HOST
from numba_scan.core.errors import needs_size
from numba_scan.core.layout import dense
from numba_scan.core.picking import Pick, PickingPrimitive
from numba_scan.core.plan import is_worth_a_view
from numba_scan.core.planner import Planner
from numba_scan.core.primitive import (
    Call,
    Device,
    DTypes,
    Group,
    Layouts,
    Operands,
    Primitive,
    present,
)
from numba_scan.core.rules import Point, Values, resized
from numba_scan.dispatch import apply, untraced_call
from numba_scan.dispatch.eager import EXACT
from numba_scan.interop import describe
from numba_scan.interop.host import library_of
from numba_scan.interop.streams import stream_handle


def apply_sized(
    primitive: Primitive[Any], inputs: Group, options: Any, outs: Group, device: Device, stream: Any
) -> Sequence[Any]:
    """`apply`. Without a size, the results are cut to the true length, which is then left out."""
    if options.size is not None:
        return apply(primitive, inputs, options, outs, device, stream)
    return untraced_call(_apply_and_cut, primitive, inputs, options, outs, device, stream)


def _apply_and_cut(
    primitive: Primitive[Any], inputs: Group, options: Any, outs: Group, device: Device, stream: Any
) -> Sequence[Any]:
    *results, length = apply(primitive, inputs, options, outs or EXACT, device, stream)
    if length is None:
        return results
    count = _wait_for(length, stream, primitive.name)
    copied = {}  # the axis of each result of which a view would waste more than half the memory
    for index, axis in enumerate(primitive.varying_axes(options) or [0] * len(results)):
        shape = results[index].shape
        if axis is None or count == shape[axis]:
            continue
        if count > shape[axis]:
            return apply(primitive, inputs, options._replace(size=count), outs, device, stream)[:-1]
        if axis % len(shape) == 0 and is_worth_a_view(count, shape):
            results[index] = results[index][:count]
        else:
            copied[index] = axis % len(shape)
    if copied:
        arrays = tuple([results[index] for index in copied])
        cut = CutOptions(tuple(copied.values()), count)
        for index, copy in zip(copied, apply(CUT, arrays, cut, (), None, stream), strict=True):
            results[index] = copy
    return results


def _wait_for(length: Any, stream: Any, name: str) -> int:
    library = library_of(length)
    if library == "torch":
        from numba_scan.interop.torch import _compat

        if _compat.is_traced() or length.is_meta:
            raise needs_size(name)
        if _compat.is_transformed():
            return _from_framework(length, name)
    elif library in ("jax", "jaxlib"):
        return _from_framework(length, name)

    operand, address, owner = describe(length)
    if operand.device == HOST:
        return int(length)
    from numba_scan.cuda.runtime import driver, resources, staging

    gpu, value = driver.get_gpu(operand.device), np.empty((), operand.dtype)
    with gpu.current():
        own = operand.adapter.stream(owner, operand.device)
        handle = own if stream is None else stream_handle(stream)
        if gpu.is_capturing(handle):
            raise needs_size(name)
        staging.download(gpu, handle, value.ctypes.data, address, value.nbytes)
        resources.resources_of(gpu).catch_up()  # the earlier calls' errors are known now
    return int(value)


def _from_framework(length: Any, name: str) -> int:
    """A length has a value while a derivative is taken, but not under `vmap` or `jit`."""
    try:
        return int(length)
    except (TypeError, RuntimeError) as error:
        if isinstance(error, TypeError) or "vmap" in str(error):
            raise needs_size(name) from None
        raise


class CutOptions(NamedTuple):
    axes: tuple[int, ...]
    length: int


class CutPrimitive(PickingPrimitive[CutOptions]):
    """Copies of the first `length` elements of some arrays, each along its own axis."""

    name, options_type = "cut", CutOptions

    def infer(self, inputs: Operands, options: CutOptions, outs: DTypes) -> Layouts:
        return [
            dense(x.dtype, resized(x.shape, axis, options.length))
            for x, axis in zip(present(inputs), options.axes, strict=True)
        ]

    def plan(self, plan: Planner, call: Call, options: CutOptions) -> None:
        for number, source in enumerate(present(call.inputs)):
            plan.copy(call.results[number], source.sliced(options.axes[number], 0, options.length))

    def like(self, inputs: Operands, options: CutOptions, result: int) -> int:
        return result

    def picks(self, at: Point[CutOptions]) -> Sequence[Pick]:
        first, axes = at.xp.arange(at.options.length, at.inputs[0]), enumerate(at.options.axes)
        return [Pick(n, n, axis, first.reshape((*[1] * axis, first.shape[0]))) for n, axis in axes]

    def saves(self, at: Point[CutOptions], wanted: Sequence[bool]) -> Values:
        return []


CUT = CutPrimitive()
