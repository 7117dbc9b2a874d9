"""One pass over a long row copies out the few keys that any step of sampling may ask for.

A step's goal depends on what the steps before it keep, which is not known yet. But the histogram
by depth bounds that, and so confines each goal to a *span* of a few bins. Selection then reads the
shortlist in place of the row. It reads the row for any bin that the shortlist lacks, so the
shortlist changes only the speed.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import cuda, int32, int64, uint32

from numba_scan.core.keys import KeyFormat
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import load, shared, shared_add, store
from numba_scan.cuda.sample import tally
from numba_scan.cuda.sample.goals import STEPS, goal_of, must_find
from numba_scan.cuda.sample.passes import Row, SampleSpec, logit_reader, row_sweeper
from numba_scan.cuda.sample.weights import DEPTH_BITS, Scale, bin_of, depth_of
from numba_scan.cuda.select.radix import bins_per_thread


class Span(NamedTuple):
    first: Any  # uint32
    bins: Any


class Shortlist(NamedTuple):
    keys: Row
    spans: tuple[Span, ...]  # in no order. It has all their keys.


ShortlistType = numba.typeof(Shortlist(Row(0, 0, 0), (Span(np.uint32(0), np.uint32(0)),) * STEPS))


class Shortlisting(NamedTuple):
    """Device functions, which the whole block calls."""

    spans_of: Callable[..., Any]
    stage: Callable[..., int]
    copy_out: Callable[..., None]


def most_staged(spec: SampleSpec) -> int:
    """The keys that one block can add to a shortlist."""
    return 4 * spec.shape.capacity if spec.is_long else 0


@device
def no_spans() -> Any:
    none = Span(uint32(0), uint32(0))
    return none, none, none


@device
def _has(span: Span, number: uint32) -> bool:
    return uint32(number - span.first) < span.bins


@device
def source_of(number: int64, shortlist: Shortlist, row: Row) -> Any:
    """Where to find the keys of a bin, and the first of the run of bins there that includes it."""
    source, first = row, 0
    for span in shortlist.spans:
        if _has(span, number):
            source, first = shortlist.keys, int64(span.first)
    return source, first


def shortlisting(spec: SampleSpec) -> Shortlisting:
    shape, SIZE, MOST_STAGED = spec.shape, spec.dtype.itemsize, most_staged(spec)
    THREADS, BINS, COARSER = shape.threads, shape.capacity, DEPTH_BITS - shape.digit_bits
    Raw, logit_of = KeyFormat("integer", SIZE).raw_type, logit_reader(spec)
    look_up = tally.totals(THREADS, bins_per_thread(shape)).look_up

    @device
    def spans_of(by_depth: Any, settings: Any, above_min_p: int64) -> Any:
        """Returns the spans, and at most how many keys they have.

        Each step starts with between `least` and `most` kept. Its goal lies between the goals that
        those two would give, and the edges of their bins are the bounds for the next step.
        """
        least = most = by_depth[BINS]
        spans, count = no_spans(), 0
        for step in range(STEPS):
            latest = goal_of(step, settings, most, above_min_p)
            if must_find(latest, most):
                low = look_up(by_depth, goal_of(step, settings, least, above_min_p))
                high = look_up(by_depth, latest)
                least, most = low.before, high.through
                first = 0 if most.keys <= BINS else low.number  # one list then serves later goals
                spans = Span(uint32(first), uint32(high.number + 1 - first)), spans[0], spans[1]
                count += most.keys - by_depth[first].keys
        return spans, count

    @row_sweeper(spec)
    def sweep_to_stage(context: Any, nothing: int64, raw: Any, position: int64) -> int64:
        scale, spans, staged, length = context
        number = uint32(bin_of(depth_of(logit_of(raw), scale)) >> COARSER)
        if _has(spans[0], number) | _has(spans[1], number) | _has(spans[2], number):
            slot = shared_add(length, 0, 1)
            if slot < MOST_STAGED:
                staged[slot] = position
        return nothing

    @device
    def stage(share: Row, scale: Scale, spans: Any, staged: Any) -> int64:
        """Returns how many keys the spans have. If they fit, `staged` gets their positions."""
        length = shared(int32, 1)
        if thread_index() == 0:
            length[0] = 0
        cuda.syncthreads()
        sweep_to_stage(share.address, share.length, (scale, spans, staged, length), 0)
        cuda.syncthreads()
        return int64(length[0])

    @device
    def copy_out(target: Row, row: Row, share: Row, staged: Any) -> None:
        first = (share.address - row.address) // SIZE
        for slot in range(thread_index(), target.length, THREADS):
            position = first + staged[slot]
            store(target.address + slot * SIZE, load(row.address + position * SIZE, Raw))
            store(target.origins + slot * 4, uint32(position))

    return Shortlisting(spans_of, stage, copy_out)
