"""Plans `sample`. Weights are exact, so every way gives the same draw."""

from numba_scan.core.dtypes import INDEX
from numba_scan.core.problems import Sampling, Sort
from numba_scan.core.sampling import REQUIREMENTS
from numba_scan.cuda.arguments import Report, address_of
from numba_scan.cuda.runtime.recorder import Recorder
from numba_scan.cuda.sample import kernel, settings, tuning, weights
from numba_scan.cuda.sample.passes import SampleSpec
from numba_scan.cuda.sample.records import record_bytes
from numba_scan.cuda.sample.shortlist import most_staged


def sample(plan: Recorder, job: Sampling) -> None:
    tuned, (rows, length) = tuning.sample_tuning(plan.gpu.architecture), job.logits.shape
    logits, origins, k = job.logits, None, job.most_kept
    shortest = max(k * tuned.selection_ratio, tuned.shortest_selected)
    if k <= tuned.most_selected and length >= shortest:
        logits, origins = plan.empty(logits.dtype, rows, k), plan.empty(INDEX, rows, k)
        first = Sort(job.logits, "auto", descending=True, key_target=logits, indices=origins)
        plan.topk(first._replace(nan_is_greatest=True))  # so that the kernel still finds a NaN
    fitting = (x for x in tuned.shapes if logits.shape[1] <= x.threads * tuned.keys_per_thread)
    shape = next(fitting, tuned.shapes[-1])
    spec = SampleSpec(logits.dtype, shape, plan.gpu.architecture, shape == tuned.shapes[-1])
    given = [settings.as_argument(plan, *x) for x in zip(job.settings, REQUIREMENTS, strict=True)]
    results = job.indices.address, job.log_probs.address
    arrays = kernel.Arrays(logits.address, logits.shape[1], address_of(origins), *results)
    scratch = _scratch(plan, tuned, spec, *logits.shape) if spec.is_long else kernel.Scratch()
    blocks, top_shift = rows * scratch.row_blocks, weights.top_shift(length)
    unreported = [setting._replace(report=Report()) for setting in given]
    for each in kernel.PASSES[:-1] if scratch.row_blocks > 1 else ():
        plan.launch(kernel.build, spec, blocks, arrays, *unreported, top_shift, scratch, each)
    plan.launch(kernel.build, spec, blocks, arrays, *given, top_shift, scratch, kernel.LAST_PASS)


def _scratch(
    plan: Recorder, tuned: tuning.SampleTuning, spec: SampleSpec, rows: int, length: int
) -> kernel.Scratch:
    most = length // tuned.shortest_share
    row_blocks = spec.shape.row_blocks(plan.gpu.multiprocessors, rows, most)
    room = min(length // tuned.shortlist_ratio, row_blocks * most_staged(spec))
    keys, origins = (plan.scratch(rows * room * size) for size in (spec.dtype.itemsize, 4))
    size = record_bytes(spec, row_blocks)
    records = plan.scratch(rows * size) if row_blocks > 1 else 0
    return kernel.Scratch(room, keys, origins, row_blocks, records, size)
