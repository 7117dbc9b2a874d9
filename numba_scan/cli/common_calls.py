"""The calls that `compile` prepares for, and the GPU kernels that they need.

The kernels are found by planning the calls on *outlines*: arrays that have a layout but no memory.
"""

import functools
import math
from collections.abc import Callable, Hashable, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

import numba_scan as ns
from numba_scan import dispatch
from numba_scan.core import dtypes
from numba_scan.core.adapter import Adapter, Description, Operand
from numba_scan.core.dtypes import INDEX, DType
from numba_scan.core.layout import Layout, Shape, dense
from numba_scan.core.primitive import Group, Primitive
from numba_scan.core.rules import Point
from numba_scan.dispatch.eager import EXACT
from numba_scan.dispatch.planning import symbolic_call
from numba_scan.functions.recurrence import RECURRENCE, RecurrenceOptions
from numba_scan.functions.sample import LONGEST_ROW
from numba_scan.functions.sort_primitive import SORT, SortOptions
from numba_scan.functions.topk import TOPK, TopkOptions
from numba_scan.interop import ADAPTERS, describe

_BOOL = np.dtype(bool)
_NAMES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64"
DTYPES = {name: np.dtype(name) for name in (*_NAMES.split(), "complex64", "complex128")}
DTYPES["bfloat16"] = dtypes.BFLOAT16
COMMON_DTYPES = "float32", "bfloat16", "float16", "float64", "int32", "int64"

# Kernels change at thresholds of length. These are close enough to fall between any two.
_LENGTHS = sorted({round(1.41**power) for power in range(66)})
_MOST_ELEMENTS = 1 << 33
_ROW_COUNTS = 2, 8, 64, 1024, 1 << 17
_COLUMN_COUNTS = 3, 64, 1001, 4096, 1 << 16
_MULTIPROCESSORS = 128  # of an absent GPU. Their number only moves the thresholds.


class Sample:
    """The arrays of one call: `x`, and others to go with it. `make(dtype, shape)` makes one."""

    def __init__(self, make: Callable[..., Any], dtype: DType, shape: Shape, axis: int) -> None:
        self.make, self.shape, self.axis, self.length = make, shape, axis, shape[axis]
        self.x, self.is_float = make(dtype, shape), dtypes.kind(dtype) in "fc"

    def line(self, dtype: DType) -> Any:
        return self.make(dtype, (self.length,))

    def gradients(self, result: Any) -> list[Any]:
        """What a backward pass may start from: any array, or that of a sum, which is one value."""
        return [result, self.make(result.dtype, self.shape, is_broadcast=True)] * self.is_float

    @property
    def offsets(self) -> np.ndarray:
        return np.linspace(0, self.length, min(self.length // 100, 1000) + 2, dtype=INDEX)


def _cumsum(s: Sample, **where: Any) -> None:
    sums = ns.cumsum(s.x, s.axis, **where)
    for gradient in s.gradients(sums):
        ns.scan(gradient, axis=s.axis, reverse=True, **where)


def _scan(s: Sample, **where: Any) -> None:
    ns.scan(s.x, axis=s.axis, **where)
    if s.axis == len(s.shape) - 1:
        ns.scan(s.x, exclusive=True, **where)
        ns.scan(s.x, "maximum", **where)
        ns.scan(s.x, offsets=s.offsets, **where)
        ns.scan(s.x, keys=s.line(INDEX), **where)


def _recurrence(s: Sample, **where: Any) -> None:
    if not s.is_float:
        return
    ns.linear_recurrence(0.5, s.x, axis=s.axis, **where)
    h = ns.linear_recurrence(s.x, s.x, axis=s.axis, **where)
    options, device = RecurrenceOptions(s.axis, False, None, "auto"), where.get("device")
    xp: Any = SimpleNamespace(
        apply=functools.partial(dispatch.apply, outs=(), device=device, stream=None)
    )
    at = Point(xp, (s.x, s.x, None, None, None), [h], options)
    for gradient in s.gradients(h):
        RECURRENCE.vjp(at, [gradient], [True, True, False, False, False])


def _matrix_recurrence(s: Sample, **where: Any) -> None:
    if s.is_float:
        A, b = s.make(s.x.dtype, (*s.shape, 2, 2)), s.make(s.x.dtype, (*s.shape, 2))
        ns.matrix_recurrence(A, b, axis=s.axis, **where)


def _topk(s: Sample, **where: Any) -> None:
    for k in 1, 8, 50, 300, 2000, 20_000, 200_000, 10**7:
        ns.topk(s.x, min(k, s.length), axis=s.axis, **where)
        as_in_pytorch = TopkOptions(min(k, s.length), s.axis, True, "auto", nan_is_greatest=True)
        dispatch.apply(TOPK, (s.x,), as_in_pytorch, (), where.get("device"), None)


def _sort(s: Sample, **where: Any) -> None:
    ns.sort(s.x, s.axis, **where)
    ns.sort(s.x, s.axis, return_indices=True, **where)
    as_in_pytorch = SortOptions(s.axis, True, None, "auto", indices=True, nan_is_greatest=True)
    dispatch.apply(SORT, (s.x, None), as_in_pytorch, (), where.get("device"), None)


def _unique(s: Sample, **where: Any) -> None:
    for wanted in (False, False, False), (False, True, True), (True, True, True):
        ns.unique(s.x, *wanted, **where)


def _bincount(s: Sample, **where: Any) -> None:
    for length in (100, 100_000) if s.x.dtype.kind in "biu" else ():
        ns.bincount(s.line(s.x.dtype), length=length, **where)


def _sample(s: Sample, **where: Any) -> None:
    if dtypes.kind(s.x.dtype) == "f" and s.axis == len(s.shape) - 1 and s.length <= LONGEST_ROW:
        for top_k in None, 50, 1000:
            ns.sample(s.x, 0.5, top_k=top_k, **where)


def _along(function: Callable[..., Any], *arguments: Any) -> Callable[..., Any]:
    return lambda s, **where: function(s.x, *arguments, axis=s.axis, **where)


CALLS: dict[str, Callable[..., Any]] = {
    "argsort": _along(ns.argsort),
    "bincount": _bincount,
    "compress": lambda s, **where: ns.compress(s.line(_BOOL), s.x, s.axis, **where),
    "cumprod": _along(ns.cumprod),
    "cumsum": _cumsum,
    "cumulative_prod": _along(ns.cumulative_prod),
    "cumulative_sum": _along(functools.partial(ns.cumulative_sum, include_initial=True)),
    "flatnonzero": lambda s, **where: [ns.flatnonzero(x, **where) for x in (s.x, s.line(_BOOL))],
    "lexsort": lambda s, **where: ns.lexsort((s.x, s.x), s.axis, **where),
    "linear_recurrence": _recurrence,
    "matrix_recurrence": _matrix_recurrence,
    "median": _along(ns.median),
    "nancumprod": _along(ns.nancumprod),
    "nancumsum": _along(ns.nancumsum),
    "nanmedian": _along(ns.nanmedian),
    "nanquantile": _along(ns.nanquantile, 0.3),
    "quantile": _along(ns.quantile, 0.3),
    "reduce": lambda s, **where: [
        ns.reduce(s.x, axis=s.axis, offsets=offsets, **where) for offsets in (None, s.offsets)
    ],
    "reduce_by_index": lambda s, **where: [
        ns.reduce_by_index(s.make(INDEX, s.shape[:1]), s.x, length=length, **where)
        for length in (100, 10_000, 100_000)
    ],
    "reduce_by_key": lambda s, **where: ns.reduce_by_key(s.make(INDEX, s.shape[:1]), s.x, **where),
    "repeat": lambda s, **where: ns.repeat(s.x, s.line(INDEX), s.axis, size=s.length, **where),
    "run_length_encode": lambda s, **where: ns.run_length_encode(s.line(s.x.dtype), **where),
    "sample": _sample,
    "scan": _scan,
    "searchsorted": lambda s, **where: ns.searchsorted(s.line(s.x.dtype), s.x, **where),
    "sort": _sort,
    "sort_by_key": lambda s, **where: ns.sort_by_key(s.x, s.x, axis=s.axis, **where),
    "topk": _topk,
    "unique": _unique,
}
_RARE = (
    "cumulative_prod",
    "cumulative_sum",
    "matrix_recurrence",
    "nancumprod",
    "nancumsum",
    "nanmedian",
    "nanquantile",
    "reduce_by_index",
)
COMMON_FUNCTIONS = [name for name in CALLS if name not in _RARE]


def _shapes() -> Iterator[tuple[Shape, int]]:
    """With the axis to work along: flat arrays, rows and columns."""
    for length in _LENGTHS:
        yield (length,), 0
        yield from [((count, length), 1) for count in _ROW_COUNTS]
        yield from [((length, count), 0) for count in _COLUMN_COUNTS]


class _Outline:
    def __init__(self, layout: Layout) -> None:
        self.layout, self.dtype, self.ndim = layout, layout.dtype, len(layout.shape)


class _OutlineAdapter(Adapter):
    def describe(self, array: _Outline) -> Description:
        return Operand(self, array.layout, 0), 0, array

    def allocator(self, layout: Layout, device: int) -> Any:
        raise NotImplementedError


def _outline(dtype: DType, shape: Shape, is_broadcast: bool = False) -> _Outline:
    return _Outline(dense(dtype, ()).broadcast_to(shape) if is_broadcast else dense(dtype, shape))


def gpu_kernels(function: str, dtype: str, architecture: int) -> list[tuple[Any, Hashable]]:
    """The builder and the spec of each kernel that the function needs for any of the shapes."""
    from numba_scan.cuda.planner import GpuPlanner

    found: dict[tuple[Any, Hashable], None] = {}
    gpu: Any = SimpleNamespace(
        ordinal=0,
        architecture=architecture,
        multiprocessors=_MULTIPROCESSORS,
        resources=SimpleNamespace(report_code=lambda message: (0, 0)),
    )

    def plan(primitive: Primitive[Any], inputs: Group, options: Any, outs: Group, *_: Any) -> Any:
        operands = tuple([x if x is None else describe(x)[0] for x in inputs])
        call, misalignments, device = symbolic_call(primitive, options, operands)
        planner = GpuPlanner(gpu, misalignments)
        primitive.plan(planner, call, options)
        planner.deliver_to(device)
        found.update(dict.fromkeys(planner.kernels))
        results = list(map(_Outline, call.inferred))
        return [*results[:-1], None] if outs is EXACT else results

    ADAPTERS[_Outline], dispatch.SERVED_BY[_Outline] = _OutlineAdapter(), plan
    for shape, axis in _shapes():
        if math.prod(shape) <= _MOST_ELEMENTS:
            _call(function, Sample(_outline, DTYPES[dtype], shape, axis))
    return list(found)


def run_on_the_cpu(function: str, dtype: str) -> None:
    """The CPU's kernels are compiled as they are first run: on one thread, and on several."""

    def make(dtype: DType, shape: Shape, is_broadcast: bool = False) -> np.ndarray:
        values = np.empty(shape, dtype)
        dtypes.assign(values, np.random.default_rng(0).integers(0, 100, shape, np.int8))
        return values

    for shape, axis in ((1000,), 0), ((1 << 22,), 0), ((64, 1000), 1), ((1000, 64), 0):
        with np.errstate(all="ignore"):
            _call(function, Sample(make, DTYPES[dtype], shape, axis), device="cpu")


def _call(function: str, sample: Sample, **where: Any) -> None:
    is_refused = function.endswith("quantile") and dtypes.kind(sample.x.dtype) in "bc"
    if not is_refused:
        CALLS[function](sample, **where)
