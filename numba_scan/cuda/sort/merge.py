"""Launches the merge of two sorted sides of a row."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from numba_scan.core.keys import KeyOrder
from numba_scan.core.layout import Layout, merge_axes, widest_access
from numba_scan.core.sort_problem import Offsets
from numba_scan.cuda.block import batch
from numba_scan.cuda.block.digits import order_arguments
from numba_scan.cuda.block.parts import CONTROL_BYTES
from numba_scan.cuda.kernels import sort_merge
from numba_scan.cuda.kernels.sort_merge import Axis, Side, Target
from numba_scan.cuda.runtime.compiler import flatten
from numba_scan.cuda.runtime.driver import Gpu
from numba_scan.cuda.sort import tuning as tunings
from numba_scan.cuda.sort.stages import Check


class Outlet(NamedTuple):
    """How one merged array is written."""

    step: int
    unit: int
    axes: tuple[Axis, ...] = ()  # of an element's pieces, from the innermost out
    index_size: int = 0


def outlet(address: int, layout: Layout, axis: int, holds_indices: bool) -> Outlet:
    """For an array with any strides and alignment, whose other axes make up an element."""
    dtype, shape, strides = layout
    in_bytes = Layout(np.dtype(np.uint8), (*shape, dtype.itemsize), (*strides, 1))
    others = [other for other in range(len(shape) + 1) if other != axis]
    axes = [Axis(length, stride) for length, (stride,) in merge_axes([in_bytes], others)]
    run = axes.pop().length if axes and axes[-1].stride == 1 else 1
    unit = widest_access(address, strides[axis], run, *[other.stride for other in axes])
    axes += [Axis(run // unit, unit)] * (run > unit)
    return Outlet(strides[axis], unit, tuple(reversed(axes)), dtype.itemsize * holds_indices)


class Merge:
    """Writes the first `results` of the merged row to each of `outlets`.

    With `looks_up`, the sides' keys are unsorted, and the one outlet takes their indices.
    """

    def __init__(
        self,
        gpu: Gpu,
        order: KeyOrder,
        results: int,
        outlets: Sequence[Outlet],
        looks_up: bool = False,
        segments: int = 0,
    ) -> None:
        items = tunings.sort_tuning(gpu.architecture).merge_items
        if 16 in (order.format.size, *[each.unit for each in outlets]):
            items = items // 2 | 1
        spec = sort_merge.CutSpec(order.format, items, outlets[0].index_size * looks_up)
        self._gpu, self._order, self._results = gpu, order_arguments(order), results
        self._tiles = -(-results // spec.tile_size)
        self.scratch_bytes = sort_merge.CUTS + 8 * (self._tiles + 1)
        self._segments, self._check = segments, Check(gpu, segments) if segments else None
        self._cut = gpu.kernel(sort_merge.build_cut, spec)
        self._moves = []
        for step, unit, axes, index_size in outlets:
            moving = sort_merge.MergeSpec(spec, unit, len(axes), index_size)
            target = Target(0, step, results, math.prod(axis.length for axis in axes))
            launch = gpu.kernel(sort_merge.build_merge, moving)
            blocks = self._tiles * -(-target.units // sort_merge.TURNS)
            self._moves.append((launch, blocks, target[1:] + flatten(axes or (Axis(),))))

    def run(
        self,
        stream: int,
        scratch: int,
        sides: Sequence[Side],
        arrays: Sequence[tuple[int, int, int]],
        offsets: Offsets = Offsets(),  # noqa: B008 - immutable
    ) -> None:
        """`arrays` has the address of each outlet's left cargo, its right cargo and its target."""
        (left, right), length = sides, sum(side.length for side in sides)

        def arguments(on_left: int, on_right: int, _: int) -> tuple[int, ...]:
            both = *left._replace(cargo=on_left), *right._replace(cargo=on_right)
            return *both, *self._order, scratch

        if self._check:
            self._gpu.zero(scratch, CONTROL_BYTES, stream)
            self._check.run(stream, offsets, length, scratch)
        table = batch.Segments(batch.OFFSETS, offsets.address, self._segments, length, offsets.size)
        blocks = self._tiles // sort_merge.THREADS + 1
        self._cut(blocks, stream, *arguments(*arrays[0]), self._results, *table)
        for (launch, blocks, target), array in zip(self._moves, arrays, strict=True):
            launch(blocks, stream, *arguments(*array), array[2], *target)
