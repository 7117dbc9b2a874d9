"""Plans `histogram` and `expand`."""

import numpy as np

from numba_scan.core.array import Array
from numba_scan.core.problems import NEGATIVE_KEY, Histogram, Reduction
from numba_scan.cuda.arguments import vector
from numba_scan.cuda.counts import expansion
from numba_scan.cuda.counts import histogram as counting
from numba_scan.cuda.runtime.recorder import Recorder
from numba_scan.cuda.tuning import hardware
from numba_scan.operations.by_index import plan_by_index
from numba_scan.operators.algebra import Operator

_KEYS_FOR_A_BLOCK = 1 << 14  # with fewer, it would spend its time on clearing and adding up
_MOST_COPY_BITS = 5  # each lane then has a bank to itself


def histogram(plan: Recorder, job: Histogram) -> None:
    keys, bins, weights = job.keys, job.bins, job.weights
    if weights:
        sums = Operator("add", (weights.dtype,), (bins.dtype,), (bins.dtype,))
        plan_by_index(plan, Reduction(sums, 0, job.method, [weights], [bins]), keys)
    else:
        plan.fill(bins)
    if not keys.size:
        plan.fill(job.length, job.minlength)
        return
    greatest = 1 if keys.dtype.kind == "b" else int(np.iinfo(keys.dtype).max)
    used = 0 if weights else min(bins.size, greatest + 1)
    if used > counting.MOST_BINS:
        raise ValueError(f"a GPU counts in at most {counting.MOST_BINS:,} bins, not {used:,}")
    words = 1 << (hardware(plan.gpu.architecture).shared_bytes // 4).bit_length() - 1
    copy_bits = min(max((words // max(used, 1)).bit_length() - 1, 0), _MOST_COPY_BITS)
    spec = counting.HistogramSpec(keys.dtype.itemsize, job.length.dtype, words, used > words)
    blocks = min(-(-keys.size // _KEYS_FOR_A_BLOCK), plan.gpu.multiprocessors)
    plan.launch(
        counting.build,
        spec,
        max(blocks, (keys.size >> 31) + 1),  # each counts in 32 bits
        counting.Keys(keys.address, keys.size, greatest if greatest < 2**63 else -1),
        counting.Bins(bins.address, used, copy_bits),
        counting.Length(job.length.address, job.minlength, plan.counters(16)),
        plan.report(NEGATIVE_KEY.fault),
    )


def expand(plan: Recorder, target: Array, source: Array, ends: Array) -> None:
    spec, blocks = expansion.ExpansionSpec.of(source.dtype), -(-target.size // expansion.TILE)
    plan.launch(expansion.build, spec, blocks, vector(target), vector(source), ends.address)
