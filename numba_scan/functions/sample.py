"""`sample`."""

from typing import Any, NamedTuple

import numpy as np

from numba_scan.core import dtypes
from numba_scan.core.array import HOST, Array
from numba_scan.core.dtypes import FLOAT32, INDEX
from numba_scan.core.layout import Layout, Shape, dense, merge_axes
from numba_scan.core.planner import Planner
from numba_scan.core.primitive import Call, Device, DTypes, Layouts, Operands, Primitive
from numba_scan.core.problems import Sampling
from numba_scan.core.rules import Batch, Values
from numba_scan.core.sampling import REQUIREMENTS, Settings
from numba_scan.dispatch import apply
from numba_scan.dispatch.recall import recalling
from numba_scan.functions.arguments import check_per_row
from numba_scan.operations import sorts

_FLOATS = *dtypes.HALVES, FLOAT32, np.dtype(np.float64)
LONGEST_ROW = 2**24  # in a longer one, a GPU could not sum the lightest keys' weights accurately


class Sample(NamedTuple):
    indices: Any
    log_probs: Any


@recalling
def sample(
    logits: Any,
    uniform: Any,
    *,
    temperature: Any = 1.0,
    top_k: Any = None,
    top_p: Any = None,
    min_p: Any = None,
    device: Device = None,
    stream: Any = None,
) -> Sample:
    """Draw one index from each row of logits, with a temperature and top-k, top-p and min-p cuts.

    The caller brings the random numbers, so a row's result depends on nothing else: not on the
    batch, its place in it, or the run. Each option is a number, or an array with one for each row.
    But for rounding, the result is what these steps give:

    1. Order the row by a stable descending sort, and weigh each key by `exp(logit / temperature)`.
    2. Keep the first `top_k`. Of those, keep the fewest whose share of their weight reaches
       `top_p`. Of those, keep the ones that weigh at least `min_p` times the first.
    3. Take the first whose running weight exceeds `uniform` times the kept weight.

    Args:
        logits: Floats of shape (..., n), with n up to 2^24. A key of -inf is never drawn.
        uniform: Random numbers in [0, 1), of shape (...).
        temperature: With 0, only the first key is kept.

    Returns:
        The indices, and in float32 the logarithm of each one's share of the kept weight. A row with
        a NaN or +inf, or with no finite key, gives -1 and NaN. There is no derivative.

    Examples:
        >>> logits = [[0.0, 3.0, 1.0, 3.0]] * 3
        >>> sample(logits, [0.1, 0.7, 0.99], top_p=0.9).indices
        array([1, 3, 3])
    """
    is_known = type(top_k) is int
    if is_known and top_k < 1:
        raise ValueError(f"got {REQUIREMENTS.top_k.fault}: {top_k}")
    if type(temperature) is float and temperature == 1:  # a default is no argument to recall
        temperature = None
    inputs = logits, uniform, temperature, None if is_known else top_k, top_p, min_p
    options = SampleOptions(top_k if is_known else None)
    return Sample(*apply(SAMPLE, inputs, options, (), device, stream))


class SampleOptions(NamedTuple):
    top_k: int | None  # if it is one of Python's integers, which lets a plan select so many first


class SamplePrimitive(Primitive[SampleOptions]):
    """The inputs are the logits and the `Settings`."""

    name, options_type = "sample", SampleOptions

    def infer(self, inputs: Operands, options: SampleOptions, outs: DTypes) -> Layouts:
        logits, *settings = inputs
        if logits is None or dtypes.native(logits.dtype) not in _FLOATS:
            raise TypeError(f"logits must be floats, not {logits and dtypes.name(logits.dtype)}")
        if not logits.shape or logits.shape[-1] > LONGEST_ROW:
            raise ValueError(
                f"logits needs a last axis of at most 2^24 keys, but has shape {logits.shape}"
            )
        if settings[0] is None:
            raise TypeError("uniform must be real numbers, not None")
        rows = logits.shape[:-1]
        for name, value, requirement in zip(Settings._fields, settings, REQUIREMENTS, strict=True):
            if value:
                check_per_row(value, name, rows, integers=name == "top_k")
                value.check_values(requirement.check)
        return [dense(logits.adapter.widen(INDEX), rows), dense(FLOAT32, rows)]

    def plan(self, plan: Planner, call: Call, options: SampleOptions) -> None:
        logits, *given = call.inputs
        assert logits
        rows, length = logits.shape[:-1], logits.shape[-1]
        for value, requirement in zip(given, REQUIREMENTS, strict=True):
            if value and (value.device == HOST or not logits.size):  # or else the kernel checks it
                plan.require(requirement, value)
        if not logits.size:
            plan.fill(plan.writable(call.results[0]), -1)
            plan.fill(plan.writable(call.results[1]), np.array(np.nan))
            return
        most_kept = min(options.top_k or length, length)
        defaults = Settings(uniform=0, temperature=1, top_k=most_kept, top_p=1, min_p=0)
        settings = [
            _one_for_each(plan, value or plan.constant(np.array(default, float)), rows)
            for value, default in zip(given, defaults, strict=True)
        ]
        table = sorts.source_table(plan, logits, range(len(logits.shape)))
        indices, log_probs = [
            sorts.target_rows(plan, result, dense(dtype, rows)).reshaped(table.shape[0])
            for result, dtype in zip(call.results, (INDEX, FLOAT32), strict=True)
        ]
        plan.sample(Sampling(table, Settings(*settings), indices, log_probs, most_kept))

    def may_stay_on_host(self, inputs: Operands, index: int) -> bool:
        return index > 0

    def batch(self, calls: Batch[SampleOptions]) -> Values | None:
        logits = calls.stacked(0)
        settings = [calls.for_each_row(n, logits.ndim - 2) for n in range(1, len(calls.inputs))]
        return calls.xp.apply(self, (logits, *settings), calls.options)


SAMPLE = SamplePrimitive()


def _one_for_each(plan: Planner, value: Array, rows: Shape) -> Array:
    """With one axis. A single value on the host stays there."""
    is_scalar = value.device == HOST and not value.shape and value.dtype.isnative
    value = (value if is_scalar else plan.readable(value)).broadcast_to(rows)
    merged = merge_axes([value.layout], range(len(rows))) or [(1, (0,))]
    if len(merged) > 1:
        return plan.duplicate(value, dense(value.dtype, rows)).reshaped(value.size)
    return value.view(Layout(value.dtype, (value.size,), merged[0][1]))
