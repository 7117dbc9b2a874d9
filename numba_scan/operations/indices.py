"""`return_indices`: a maximum or a minimum that takes the elements' positions along."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from numba_scan.core.array import Array
from numba_scan.core.dtypes import INDEX
from numba_scan.core.layout import Layout
from numba_scan.core.planner import Planner
from numba_scan.operations.initial import NO_INDEX
from numba_scan.operators.algebra import Operator


def with_indices(
    plan: Planner,
    operator: Operator,
    sources: Sequence[Array],
    initial: Sequence[Array],
    axis: int,
    ties: Literal["first", "last"],
) -> tuple[Operator, list[Array], list[Array]]:
    """The operator, the sources and the initial values that give a second result: the indices."""
    shape = sources[0].shape
    dtype = np.dtype(np.int32) if sources[0].size < 2**31 else INDEX
    numbers = plan.positions(shape[axis] if sources[0].size else 0, dtype)
    strides = tuple([dtype.itemsize * (each == axis) for each in range(len(shape))])
    positions = numbers.view(Layout(numbers.dtype, shape, strides))
    operator = operator._replace(
        sources=(*operator.sources, positions.dtype), dtypes=(operator.dtypes[0], dtype), ties=ties
    )
    starts = [*initial, plan.constant(np.array(NO_INDEX, dtype))] if initial else []
    return operator, [*sources, positions], starts
