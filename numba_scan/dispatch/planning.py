"""Making a plan: check the call, choose where it runs, and let the primitive record its steps."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from numba_scan.core import errors, threads
from numba_scan.core.array import HOST, Array
from numba_scan.core.errors import ContextResetError, GpuUnavailableError
from numba_scan.core.layout import Layout
from numba_scan.core.plan import FIRST_ARRAY, Bindings, Plan, symbol
from numba_scan.core.planner import Planner
from numba_scan.core.primitive import Call, Device, Operands, Options, Primitive
from numba_scan.cpu.planner import CpuPlanner
from numba_scan.interop import Operand
from numba_scan.interop.numpy import NumpyAdapter
from numba_scan.interop.streams import stream_handle
from numba_scan.operators.custom import short_errors
from numba_scan.operators.snapshot import Snapshot

try:
    from numba_scan.cuda.planner import GpuPlanner
    from numba_scan.cuda.runtime import driver
except ImportError as error:  # as on macOS, which has no numba-cuda
    _MISSING: ImportError | None = error
else:
    _MISSING = None

_Planner = TypeVar("_Planner", bound=Planner)
# For each pair of arrays whose memory meets: their indices, and the bytes from one to the other.
Overlaps = tuple[tuple[int, int, int], ...]


def find_overlaps(operands: Operands, addresses: Sequence[int], outs: int) -> Overlaps:
    """Find the arrays that overlap an `out`, which the last `outs` operands are.

    Inputs are only read, so it does not matter whether they overlap each other.
    """
    overlaps = []
    for second in range(len(operands) - outs, len(operands)):
        written = operands[second]
        assert written is not None
        low, high = written.extent
        for first, other in enumerate(operands[:second]):
            if other is not None and other.device == written.device:
                distance = addresses[second] - addresses[first]
                if other.extent[0] < distance + high and distance + low < other.extent[1]:
                    overlaps.append((first, second, distance))
    return tuple(overlaps)


def make_plan(
    primitive: Primitive[Options],
    options: Options,
    inputs: tuple[Operand | None, ...],
    outs: tuple[Operand, ...],
    overlaps: Overlaps,
    waits: bool,
    device: Device,
    may_send_whole: bool = True,
) -> Plan:
    """The plan for one kind of call: by NumPy, on the CPU, on a GPU, or on a trip through one.

    A plan that `waits` may cut its results to their true length. `may_send_whole` is false once a
    GPU has failed to take these host arrays.
    """
    call, misalignments, home = symbolic_call(primitive, options, inputs, outs, overlaps, device)
    layouts = call.inferred

    def record(planner: _Planner, finish: "Callable[[_Planner], Plan]") -> Plan:
        try:
            primitive.plan(planner, call, options)
            return finish(planner)
        except Exception:
            with short_errors(next((x for x in options if isinstance(x, Snapshot)), None)):
                raise

    def with_size(size: int) -> Plan:
        sized = cast(Any, options)._replace(size=size)
        return plan_for(primitive, sized, inputs, (), (), False, device)

    if home != HOST:
        _check_back_end()
        gpu, cut = driver.get_gpu(home), waits and _cut_results(primitive, options, call)
        planner = GpuPlanner(gpu, misalignments[:-1] if cut else misalignments, primitive.name)
        if cut:
            length, layouts = planner.temporary(layouts[-1]), layouts[:-1]
            call = call._replace(results=[*call.results[:-1], length])
            plan = record(planner, lambda done: done.finish_waiting(inputs, length, cut, with_size))
        else:
            plan = record(planner, lambda recorded: recorded.finish((*inputs, *outs)))
    elif _is_numpys(primitive, options, call, outs, device):
        return _NumpyPlan(primitive, options, len(inputs))
    elif may_send_whole and _is_sent(primitive, inputs, device):
        plan = _CurrentGpuPlan(
            lambda gpu: record(
                GpuPlanner(gpu, misalignments, primitive.name), GpuPlanner.finish_trip
            )
        )
    else:
        plan = record(_host_planner(misalignments, device), CpuPlanner.finish)

    if overlaps and primitive.permutes:
        return _UninterruptedPlan(plan)
    if not outs:
        likes: Any = [inputs[primitive.like(inputs, options, n)] for n in range(len(layouts))]
        plan.result_adapters = [like.adapter for like in likes]
        plan.allocators = [
            like.adapter.allocator(layout, home)
            for like, layout in zip(likes, layouts, strict=True)
        ]
    return plan


# The cache of plans. A plan depends on nothing but these arguments.
plan_for = functools.lru_cache(1024)(make_plan)


def symbolic_call(
    primitive: Primitive[Options],
    options: Options,
    inputs: tuple[Operand | None, ...],
    outs: tuple[Operand, ...] = (),
    overlaps: Overlaps = (),
    device: Device = None,
) -> tuple[Call, list[int], int]:
    """Check a call. Returns its arrays, their misalignments, and the device that they are on."""
    layouts = primitive.infer(inputs, options, [out.dtype for out in outs])
    arrays = _symbolic_arrays((*inputs, *outs), overlaps)
    sources, results = arrays[: len(inputs)], arrays[len(inputs) :]
    if outs:
        _check_outs(outs, results, layouts)
    home = device_of(primitive, inputs, outs, device)
    if not outs:
        slots = enumerate(layouts, FIRST_ARRAY + len(inputs))
        results = [Array(symbol(slot), layout, home) for slot, layout in slots]
    misalignments = [0 if each is None else each.misalignment for each in (*inputs, *outs)]
    misalignments += [0] * (len(layouts) - len(outs))
    return Call(sources, results, layouts, inputs), misalignments, home


def _cut_results(primitive: Primitive[Any], options: Any, call: Call) -> list[Layout | None]:
    """For a `WaitingPlan`, or else empty. That needs one library, whose pool has the memory."""
    adapter, *others = {x.adapter for x in call.operands if x and x.device != HOST}
    layouts = call.inferred[:-1]
    axes = primitive.varying_axes(options) or [0] * len(layouts)
    pairs = list(zip(layouts, axes, strict=True))
    if others or not adapter.has_memory_pool or any(at and at % len(x.shape) for x, at in pairs):
        return []
    return [None if axis is None else layout for layout, axis in pairs]


def _is_numpys(
    primitive: Primitive[Any], options: Any, call: Call, outs: Operands, device: Device
) -> bool:
    adapters = [operand.adapter for operand in (*call.operands, *outs) if operand]
    is_plain = device is None and all(isinstance(each, NumpyAdapter) for each in adapters)
    return is_plain and primitive.suits_numpy(call.operands, options, call.inferred)


def _is_sent(primitive: Primitive[Any], inputs: Operands, device: Device) -> bool:
    """Whether these host arrays go through the GPU whole."""
    if primitive.always_goes_in_pieces(inputs):
        return False
    return device == "cuda" or (device is None and primitive.is_worth_the_gpu(inputs) and has_gpu())


def device_of(
    primitive: Primitive[Any], inputs: Operands, outs: Sequence[Operand], device: Device
) -> int:
    """The device that the call's arrays are on."""
    if device not in (None, "cpu", "cuda"):
        raise ValueError(f"device must be None, 'cpu' or 'cuda', not {device!r}")
    devices = [
        operand.device
        for index, operand in enumerate(inputs)
        if operand and (operand.device != HOST or not primitive.may_stay_on_host(inputs, index))
    ]
    devices += [out.device for out in outs]
    for other in devices:
        if other != devices[0]:
            names = ["the host" if each == HOST else f"GPU {each}" for each in (devices[0], other)]
            raise ValueError(
                f"the arrays are on different devices, {names[0]} and {names[1]}; move one"
            )
    if devices[0] != HOST and device == "cpu":
        raise ValueError("device='cpu' takes host arrays; copy the GPU array to the host first")
    return devices[0]


def _symbolic_arrays(operands: Operands, overlaps: Overlaps) -> list[Any]:
    """Arrays that overlap get addresses from one slot, so that they overlap symbolically too."""
    addresses = [
        symbol(slot) + (operand.misalignment if operand else 0)
        for slot, operand in enumerate(operands, FIRST_ARRAY)
    ]
    for first, second, distance in overlaps:
        # The second array moves to the first one's slot, with all that already share its own.
        moved = addresses[second]
        shift = addresses[first] + distance - moved
        addresses = [a + shift if abs(a - moved) < 1 << 63 else a for a in addresses]
    return [
        operand and Array(address, operand.layout, operand.device)
        for operand, address in zip(operands, addresses, strict=True)
    ]


def _check_outs(
    outs: Sequence[Operand], arrays: Sequence[Array], results: Sequence[Layout]
) -> None:
    for index, (out, result) in enumerate(zip(outs, results, strict=True)):
        name = "out" if len(outs) == 1 else f"out[{index}]"
        if out.shape != result.shape:
            raise ValueError(
                f"{name} has shape {out.shape}, but the result has shape {result.shape}"
            )
        if not out.writable:
            raise ValueError(f"{name} is read-only")
        if out.layout.repeats_elements():
            raise ValueError(
                f"{name} is broadcast or overlaps itself, so several results would share an element"
            )
        if any(map(arrays[index].shares_bytes, arrays[:index])):
            raise ValueError("the arrays in out must not overlap each other")


class _NumpyPlan(Plan):
    """A call that NumPy makes on the caller's own arrays."""

    def __init__(self, primitive: Primitive[Options], options: Options, inputs: int) -> None:
        self._in_numpy: Any = primitive.in_numpy
        self._options, self._inputs = options, inputs

    def run(self, owners: list[Any], bindings: Bindings, stream: Any) -> list[Any]:
        if stream is not None:
            stream_handle(stream)  # it has no effect here, but is checked as it is everywhere
        return self._in_numpy(owners[: self._inputs], owners[self._inputs :], self._options)


class _CurrentGpuPlan(Plan):
    """Sends host arrays through whichever GPU is current at each call, with a plan for each."""

    def __init__(self, plan_trip: Callable[["driver.Gpu"], Plan]) -> None:
        self._plan_trip = functools.cache(plan_trip)
        self._current_trip()  # so that a bad call fails now, as it does with every other plan

    def run(self, owners: list[Any], bindings: Bindings, stream: Any) -> list[Any]:
        results = self.allocate(bindings)
        self._current_trip().run(owners, bindings, stream)
        return results

    def _current_trip(self) -> Plan:
        try:
            return self._plan_trip(_current_gpu())
        except ContextResetError:
            raise
        except (RuntimeError, MemoryError) as error:
            raise GpuUnavailableError(str(error)) from error


class _UninterruptedPlan(Plan):
    """Holds Ctrl-C back, because a sort in place that stopped halfway would lose elements."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self.scratch_bytes = plan, plan.scratch_bytes

    def run(self, owners: list[Any], bindings: Bindings, stream: Any) -> list[Any]:
        with threads.uninterrupted():
            return self._plan.run(owners, bindings, stream)


def _host_planner(misalignments: Sequence[int], device: Device) -> CpuPlanner:
    """For arrays that stay on the host. With `device="cuda"` they visit the GPU in pieces."""
    if device != "cuda":
        return CpuPlanner(misalignments, numpy_allowed=device is None)
    _current_gpu()  # raises if there is none
    from numba_scan.out_of_core.planner import PiecewisePlanner

    return PiecewisePlanner(misalignments)


def _check_back_end() -> None:
    if _MISSING:
        raise RuntimeError(f"the GPU back end needs numba-cuda: {_MISSING}") from _MISSING


def _current_gpu() -> "driver.Gpu":
    _check_back_end()
    try:
        return driver.current_gpu()
    except driver.NoGpuError as error:
        raise RuntimeError(f"device='cuda' needs a GPU, but {error}") from None


@functools.cache
def has_gpu() -> bool:
    """Whether the GPU back end can run. Warns, once, of a GPU that is present but unusable."""
    if _MISSING:
        return False
    try:
        driver.current_gpu()
    except driver.NoGpuError:
        return False
    except (RuntimeError, MemoryError) as error:
        errors.warn(f"numba_scan cannot use the GPU, and uses the CPU: {error}")
        return False
    return True
