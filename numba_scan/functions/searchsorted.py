"""`searchsorted`."""

import math
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy import searchsorted as numpy_searchsorted  # so that a program may put ours in its place

from numba_scan.core import dtypes
from numba_scan.core.array import Array
from numba_scan.core.dtypes import DType, native
from numba_scan.core.errors import UnsupportedInputError
from numba_scan.core.layout import Layout, dense, merge_axes
from numba_scan.core.planner import Planner
from numba_scan.core.primitive import Call, Device, DTypes, Layouts, Operands, Primitive, present
from numba_scan.core.problems import Method, Search
from numba_scan.core.rules import Batch, Values
from numba_scan.dispatch import apply
from numba_scan.dispatch.recall import recalling
from numba_scan.functions.arguments import resolve_method
from numba_scan.functions.numpy_sorts import are_small
from numba_scan.functions.sizes import index_dtype
from numba_scan.interop import NUMBERS
from numba_scan.interop.columns import own_ranks
from numba_scan.interop.host import as_elements, library_of
from numba_scan.operations.sorts import check_sorter, source_rows

Side = Literal["left", "right"]


@recalling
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
        v: The queries. They may be on the host while `a` is on a GPU. Real numbers of any two
            dtypes are compared exactly.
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
    (result,) = apply(
        SEARCHSORTED, (as_elements(a), as_elements(v), sorter), options, (), device, stream
    )
    return result[()] if isinstance(result, np.ndarray) and not result.ndim else result


class SearchOptions(NamedTuple):
    side: Side
    method: Method


class SearchPrimitive(Primitive[SearchOptions]):
    """The inputs are the keys, the queries and `sorter`."""

    name, options_type = "searchsorted", SearchOptions

    def infer(self, inputs: Operands, options: SearchOptions, outs: DTypes) -> Layouts:
        keys, queries, sorter = inputs
        if keys is None or queries is None:
            raise UnsupportedInputError("a and v must be arrays, not None")
        if keys.adapter.has_own_order:
            raise UnsupportedInputError("cannot search an ordered categorical; pass its codes")
        _common_dtype(keys.dtype, queries.dtype)
        shape, wanted = keys.shape, queries.shape
        if not shape:
            raise ValueError("a must have at least one dimension")
        if len(shape) > 1 and wanted[:-1] != shape[:-1]:
            raise ValueError(
                f"a has shape {shape} and v has {wanted}, but only their last axes may differ"
            )
        if sorter is not None:
            if sorter.dtype.kind not in "iu":
                raise TypeError("sorter must only contain integers")
            if len(sorter.shape) != len(shape):
                raise TypeError("could not parse sorter argument: it needs the dimensions of a")
            if sorter.shape != shape:
                raise ValueError(f"sorter has shape {sorter.shape}, but a has {shape}")
            sorter.check_values(partial(check_sorter, shape[-1]))
        return [dense(index_dtype(keys.adapter, shape[-1]), wanted)]

    def plan(self, plan: Planner, call: Call, options: SearchOptions) -> None:
        (keys, queries), sorter = present(call.inputs[:2]), call.inputs[2]
        results = plan.writable(call.results[0])
        if not results.size:
            return
        if not keys.size:
            plan.fill(results)
            return
        dtype, rows = native(keys.dtype), math.prod(keys.shape[:-1])
        if _is_rounded_to_the_keys(call.operands):
            queries = plan.duplicate(queries, dense(dtype, ()))
        if sorter and sorter.device != plan.device:
            plan.on_host(partial(check_sorter, keys.shape[-1]), sorter)
        queries = _dense_rows(plan, queries, rows)
        job = Search(
            keys=_as_rows(plan, keys, rows),
            queries=queries,
            common=_common_dtype(dtype, queries.dtype),
            right=options.side == "right",
            sorter=sorter and _as_rows(plan, sorter, rows),
            results=results.reshaped(*queries.shape),
        )
        plan.search(job)

    def may_stay_on_host(self, inputs: Operands, index: int) -> bool:
        return index > 0

    def in_numpy(self, inputs: Values, outs: Values, options: SearchOptions) -> Values | None:
        keys, queries, sorter = inputs
        if library_of(keys) != "pandas" and own_ranks(keys) is not None:  # pandas knows its order
            return None
        return [numpy_searchsorted(keys, queries, options.side, sorter)]

    def suits_numpy(self, inputs: Operands, options: SearchOptions, results: Layouts) -> bool:
        """NumPy converts all the keys unless they have the queries' dtype, and may round them."""
        keys, queries, *sorter = present(inputs)
        given = keys.dtype, queries.dtype
        if sorter or len(keys.shape) != 1 or not are_small([queries]):
            return False
        is_rounded = any(dtypes.is_rounded_in(each, _common_dtype(*given)) for each in given)
        return (given[0] == given[1] and given[0].isnative) or (
            are_small([keys]) and not is_rounded
        )

    def batch(self, calls: Batch[SearchOptions]) -> Values | None:
        xp, inputs, batched, _, options = calls
        keys, queries, sorter = inputs
        if keys.ndim == 1 and not (batched[0] or batched[2]):  # it is only more queries
            return xp.apply(self, tuple(inputs), options)
        if not hasattr(queries, "shape") or getattr(queries, "weak_type", False):
            return None  # one of Python's numbers, which as an array would no longer adapt
        keys, queries, sorter = map(calls.stacked, range(3))
        rows = calls.flattened(queries) if keys.ndim == 2 else queries
        return [xp.apply(self, (keys, rows, sorter), options)[0].reshape(queries.shape)]


SEARCHSORTED = SearchPrimitive()


def _is_rounded_to_the_keys(inputs: Operands) -> bool:
    """PyTorch and JAX give one of Python's real numbers the dtype of the floats beside it."""
    keys, queries, *_ = present(inputs)
    is_number = queries.adapter is NUMBERS and queries.dtype.kind != "c"
    return is_number and keys.adapter.rounds_numbers and dtypes.kind(keys.dtype) == "f"


def _parse_side(side: Any) -> Side:
    if not isinstance(side, (str, bytes)):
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


def _as_rows(plan: Planner, array: Array, rows: int) -> Array:
    """A view of `array` with two axes if there is one, since a search reads only a few elements."""
    dtype, shape, strides = array.layout
    outer = merge_axes([array.layout], range(len(shape) - 1)) or [(1, (0,))]
    if len(outer) > 1:
        return _dense_rows(plan, array, rows)
    return array.view(Layout(dtype, (rows, shape[-1]), (outer[0][1][0], strides[-1])))


def _dense_rows(plan: Planner, array: Array, rows: int) -> Array:
    table = source_rows(plan, array, dense(native(array.dtype), array.shape))
    return table.reshaped(rows, table.size // rows)
