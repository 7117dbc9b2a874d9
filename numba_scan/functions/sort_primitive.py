"""The primitive behind `sort`, `argsort` and `sort_by_key`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.lib.array_utils import normalize_axis_index

from numba_scan.core import dtypes
from numba_scan.core.adapter import Operand
from numba_scan.core.dtypes import INDEX, DType, native
from numba_scan.core.errors import UnsupportedInputError
from numba_scan.core.layout import Layout, dense, dense_like
from numba_scan.core.picking import Pick, PickingPrimitive
from numba_scan.core.planner import Planner
from numba_scan.core.primitive import Call, DTypes, Layouts, Operands, present
from numba_scan.core.problems import Method, Sort
from numba_scan.core.rules import Batch, Point, Values
from numba_scan.functions import numpy_sorts
from numba_scan.functions.arguments import as_dtype
from numba_scan.operations.segments import check_offsets
from numba_scan.operations.sorts import check_index_dtype, check_keys, check_out_dtype, plan_sort

_WORTH_THE_GPU = 1 << 20  # host keys; fewer are sorted sooner than they are sent


class SortOptions(NamedTuple):
    axis: int | None  # None sorts the keys flattened in C order
    descending: bool
    bits: tuple[int, int] | None
    method: Method
    keys: bool = True  # whether the sorted keys are wanted
    indices: bool = False
    index_dtype: Any = None  # as it was given
    fields: Any = None  # NumPy's `order`, for structured arrays
    nan_is_greatest: bool = False  # as in PyTorch


class SortPrimitive(PickingPrimitive[SortOptions]):
    """The inputs are the keys, `offsets`, and any arrays of values.

    The results are the sorted keys if wanted, and then the indices or else the moved values.
    """

    name, options_type = "sort", SortOptions
    permutes = True

    def infer(self, inputs: Operands, options: SortOptions, outs: DTypes) -> Layouts:
        keys, offsets, *values = inputs
        if keys and _is_numpys(inputs, options):
            is_plain_argsort = not (options.keys or options.descending)
            if keys.adapter.has_own_order or (keys.adapter.is_labelled and is_plain_argsort):
                raise UnsupportedInputError("cannot sort a labelled array into a GPU array")
        keys = check_keys(keys)
        layout = keys.layout
        if options.axis is None:
            layout = dense(layout.dtype, (layout.size,))
        axis = normalize_axis_index(options.axis or 0, len(layout.shape))
        if options.bits is not None:
            _check_bits(options.bits, native(layout.dtype))
        if offsets is not None:
            if len(layout.shape) != 1:
                raise ValueError(
                    f"offsets need one-dimensional keys, but they have shape {layout.shape}"
                )
            check_offsets(offsets, layout.shape, 0)

        results = [dense_like(layout)] if options.keys else []
        if options.indices:
            dtype = as_dtype(options.index_dtype, keys.adapter)
            if dtype is None:
                dtype = outs[-1] if outs else keys.adapter.widen(INDEX)
            check_index_dtype(dtype, layout.shape[axis])
            results.append(dense(dtype, layout.shape))
        for array in values:
            results.append(dense_like(_check_values(array, layout)))
        for number, (out, result) in enumerate(zip(outs, results, strict=False)):
            check_out_dtype(
                out, result.dtype, "out" if len(outs) == 1 else f"out[{min(number, 1)}]"
            )
            if values and number and out != result.dtype:
                raise TypeError("out[1] must have the byte order of the values")
        return results

    def plan(self, plan: Planner, call: Call, options: SortOptions) -> None:
        (keys, *values), results = present([call.inputs[0], *call.inputs[2:]]), list(call.results)
        job = Sort(
            keys,
            options.method,
            options.descending,
            options.bits,
            key_target=results.pop(0) if options.keys else None,
            indices=results.pop(0) if options.indices else None,
            values=values,
            value_targets=results,
            offsets=call.inputs[1],
            nan_is_greatest=options.nan_is_greatest,
        )
        plan_sort(plan, job, options.axis)

    def row_axis(self, options: SortOptions) -> int | None:
        return options.axis

    def may_stay_on_host(self, inputs: Operands, index: int) -> bool:
        return index == 1

    def like(self, inputs: Operands, options: SortOptions, result: int) -> int:
        return result + 1 if result and len(inputs) > 2 else 0

    def in_numpy(self, inputs: Values, outs: Values, options: SortOptions) -> Values | None:
        if not _is_numpys(inputs, options):
            return None
        wanted = options.keys, options.indices, options.index_dtype
        order = options.axis, options.fields, options.descending
        return numpy_sorts.answer(inputs[0], *order, *wanted, outs)

    def suits_numpy(self, inputs: Operands, options: SortOptions, results: Layouts) -> bool:
        is_one_sort = not options.descending and options.keys != options.indices
        return is_one_sort and _is_numpys(inputs, options) and numpy_sorts.are_small(inputs[:1])

    def is_worth_the_gpu(self, inputs: Operands) -> bool:
        return present(inputs)[0].size >= _WORTH_THE_GPU

    def picks(self, at: Point[SortOptions]) -> Sequence[Pick]:
        """By the call's own indices, or else by those of a second sort."""
        xp, (keys, offsets, *values), results, options = at
        indices = results[-1]
        if not options.indices:
            (indices,) = xp.apply(self, (keys, offsets), options._replace(keys=False, indices=True))
        axis = (options.axis or 0) % indices.ndim
        moved = [Pick(2 + number, 1 + number, axis, indices) for number in range(len(values))]
        return [Pick(0, 0, axis, indices), *moved] if options.keys else []

    def saves(self, at: Point[SortOptions], wanted: Sequence[bool]) -> Values:
        keys, offsets, *_ = at.inputs
        return at.results[-1:] if at.options.indices else [keys, offsets]

    def batch(self, calls: Batch[SortOptions]) -> Values | None:
        xp, (_, offsets, *_), batched, size, options = calls
        keys, *values = map(calls.stacked, (0, *range(2, len(batched))))
        if options.axis is None:
            keys = calls.flattened(keys)
        axis = normalize_axis_index(options.axis or 0, keys.ndim - 1)
        if offsets is None:
            return xp.apply(self, (keys, None, *values), options._replace(axis=axis + 1))
        if batched[1] or options.index_dtype is not None or keys.ndim != 2 or size == 0:
            return None

        # Segments need one-dimensional keys, so the rows are laid end to end.
        length = keys.shape[1]
        # Offsets on the host stay there, where bad ones are refused at once.
        starts, shifts = (
            xp.arange(size, like).reshape((size, 1)) * length for like in (keys, offsets)
        )
        bounds = xp.asarray(offsets, xp.dtype(shifts), offsets) + shifts
        keys, *values = [x.reshape((size * length, *x.shape[2:])) for x in (keys, *values)]
        flat = xp.apply(self, (keys, bounds.reshape((-1,)), *values), options)
        results = [x.reshape((size, length, *x.shape[1:])) for x in flat]
        return [*results[:-1], results[-1] - starts] if options.indices else results


SORT = SortPrimitive()


def _is_numpys(inputs: Sequence[Any], options: SortOptions) -> bool:
    """Whether NumPy has such a sort: one with no offsets, values or bits, and with NaN last."""
    if options.descending and options.nan_is_greatest:
        return False
    return len(inputs) == 2 and inputs[1] is None and options.bits is None


def _check_bits(bits: tuple[int, int], dtype: DType) -> None:
    if dtype.kind not in "iu":
        raise TypeError(f"bits needs integer keys, not {dtypes.name(dtype)}")
    if not 0 <= bits[0] < bits[1] <= 8 * dtype.itemsize:
        raise ValueError(
            f"bits={bits} is out of range: {dtype} needs 0 <= low < high <= {8 * dtype.itemsize}"
        )


def _check_values(values: Operand | None, keys: Layout) -> Layout:
    if values is None:
        raise TypeError("values must be arrays, not None")
    dtype, shape, _ = values.layout
    if dtype.hasobject or dtype.kind == "T":
        raise TypeError(f"values of dtype {dtype} cannot be moved; index them with argsort")
    if shape[: len(keys.shape)] != keys.shape:
        raise ValueError(f"values have shape {shape}, which must start with the keys' {keys.shape}")
    return values.layout
