"""`searchsorted`."""

import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
from numpy import searchsorted as numpy_searchsorted  # so that a program may put ours in its place

from numba_scan.core import dtypes
from numba_scan.core.array import HOST, Array
from numba_scan.core.dtypes import DType, native
from numba_scan.core.errors import UnsupportedInputError
from numba_scan.core.layout import Layout, dense
from numba_scan.core.plan import Planner
from numba_scan.core.primitive import Call, Operands, Primitive
from numba_scan.core.problems import Method
from numba_scan.cpu import search as on_cpu
from numba_scan.cpu.search import Side
from numba_scan.dispatch import apply
from numba_scan.functions.arguments import Device, is_labelled, numpy_may_answer, resolve_method
from numba_scan.functions.planning.lexsort import comparable
from numba_scan.functions.planning.numpy_sorts import are_small
from numba_scan.functions.planning.rows import INDEX, source_rows
from numba_scan.functions.sized import index_dtype

if TYPE_CHECKING:
    from numba_scan.cuda.runtime.planner import GpuPlanner


def searchsorted(
    a: Any,
    v: Any,
    side: Side = "left",
    sorter: Any = None,
    *,
    device: Device = None,
    stream: Any = None,
    method: Method | None = None,
) -> Any:
    """Where each of `v` would go in the sorted `a`, like `numpy.searchsorted`.

    Args:
        a: The keys, in the order that `sort` gives. With shape (..., n), each row is searched for
            that row of `v`, which must have shape (..., m).
        v: The queries. They may be on the host while `a` is on a GPU.
        side: `"left"` gives the place before any equal keys, and `"right"` the place after them.
        sorter: The indices that sort `a`, if it is not sorted itself.

    Returns:
        Indices from 0 to n, in the shape of `v` and the kind of array of `a`.

    Examples:
        >>> searchsorted([1, 3, 3, 8], [3, 9, 0])
        array([1, 4, 0])
        >>> searchsorted([[1, 3], [5, 7]], [[3], [3]], side="right").tolist()
        [[2], [0]]
    """
    options = SearchOptions(_parse_side(side), resolve_method(method))
    if device is stream is sorter is None and _is_quick_in_numpy(a, v):
        return numpy_searchsorted(a, v, options.side)
    try:
        if is_labelled(a):
            raise UnsupportedInputError(f"cannot search a {type(a).__name__} for a GPU array")
        (result,) = apply(SEARCHSORTED, (a, v, sorter), options, (), device, stream)
    except UnsupportedInputError:
        if not numpy_may_answer(a, v, sorter):
            raise
        return numpy_searchsorted(a, v, options.side, sorter)
    return result[()] if isinstance(result, np.ndarray) and not result.ndim else result


class SearchOptions(NamedTuple):
    side: Side
    method: Method


class SearchPrimitive(Primitive[SearchOptions]):
    """The inputs are the keys, the queries and `sorter`."""

    name, options_type = "searchsorted", SearchOptions

    def infer(self, inputs: Any, options: SearchOptions, outs: Sequence[DType]) -> Sequence[Layout]:
        keys, queries, sorter = inputs
        if keys is None or queries is None:
            raise UnsupportedInputError("a and v must be arrays, not None")
        _common_dtype(keys.layout.dtype, queries.layout.dtype)
        shape, wanted = keys.layout.shape, queries.layout.shape
        if not shape:
            raise ValueError("a must have at least one dimension")
        if len(shape) > 1 and wanted[:-1] != shape[:-1]:
            raise ValueError(
                f"a has shape {shape} and v has {wanted}, but only their last axes may differ"
            )
        if sorter is not None:
            if sorter.layout.dtype.kind not in "iu":
                raise TypeError("sorter must only contain integers")
            if len(sorter.layout.shape) != len(shape):
                raise TypeError("could not parse sorter argument: it needs the dimensions of a")
            if sorter.layout.shape != shape:
                raise ValueError(f"sorter has shape {sorter.layout.shape}, but a has {shape}")
            sorter.check_values(_check_sorter)
        return [dense(index_dtype(keys.adapter, shape[-1]), wanted)]

    def plan(self, plan: Planner, call: Call, options: SearchOptions) -> None:
        (keys, queries, sorter), results = call.inputs, plan.writable(call.results[0])
        assert keys is not None
        assert queries is not None
        if not results.layout.size:
            return
        if not keys.layout.size:
            zero = plan.constant(np.zeros((), results.layout.dtype))
            plan.copy(results, zero.broadcast_to(results.layout.shape))
            return
        dtype = _common_dtype(keys.layout.dtype, queries.layout.dtype)
        rows = math.prod(keys.layout.shape[:-1])
        if plan.device == HOST:
            dtype = dtypes.FLOAT32 if dtype == dtypes.BFLOAT16 else dtype
        if sorter and sorter.device == HOST:
            plan.on_host(_check_sorter, sorter)
        sorter = sorter and _table(plan, sorter, INDEX, rows)
        keys, queries = (comparable(plan, _table(plan, x, dtype, rows)) for x in (keys, queries))
        results = results.view(dense(results.layout.dtype, queries.layout.shape))
        if plan.device == HOST:
            arrays = filter(None, (results, keys, queries, sorter))
            plan.on_host(partial(on_cpu.search, options.side), *arrays)
        else:
            from numba_scan.cuda.search import plan as on_gpu

            is_right = options.side == "right"
            on_gpu.search(cast("GpuPlanner", plan), results, keys, queries, is_right, sorter)

    def may_stay_on_host(self, inputs: Operands, index: int) -> bool:
        return index > 0


SEARCHSORTED = SearchPrimitive()


def _is_quick_in_numpy(a: Any, v: Any) -> bool:
    is_row = type(a) is np.ndarray and a.ndim == 1 and dtypes.is_supported(a.dtype)
    return is_row and (isinstance(v, int | float | np.number) or are_small(v))


def _parse_side(side: Any) -> Side:
    if not isinstance(side, str | bytes):
        raise TypeError(f"search side must be str, not {type(side).__name__}")
    name = side.decode() if isinstance(side, bytes) else side
    if name not in ("left", "right"):
        raise ValueError(f"search side must be 'left' or 'right' (got {side!r})")
    return "left" if name == "left" else "right"


def _common_dtype(keys: DType, queries: DType) -> DType:
    """The dtype that NumPy compares in. Only NumPy converts times to another unit."""
    pair = native(keys), native(queries)
    if all(map(dtypes.is_supported, pair)):
        if pair[0] == pair[1]:
            return pair[0]
        if not {pair[0].kind, pair[1].kind} & set("mM"):
            first, second = (dtypes.FLOAT32 if each == dtypes.BFLOAT16 else each for each in pair)
            return np.promote_types(first, second)
    raise UnsupportedInputError(
        f"cannot search keys of dtype {dtypes.name(keys)} for {dtypes.name(queries)} here"
    )


def _check_sorter(sorter: np.ndarray) -> None:
    if sorter.size and not 0 <= sorter.min() <= sorter.max() < sorter.shape[-1]:
        raise ValueError("Sorter index out of range.")


def _table(plan: Planner, array: Array, dtype: DType, rows: int) -> Array:
    """`array` as so many dense rows of `dtype`."""
    if array.device == plan.device and array.layout.dtype != dtype:
        array = plan.readable(array)  # as a cast needs it
    table = source_rows(plan, array, dense(dtype, array.layout.shape))
    return table.view(dense(dtype, (rows, table.layout.size // rows)))
