"""Plans `sample`. Weights are exact, so every way gives the same draw."""

from numba_scan.core.dtypes import INDEX
from numba_scan.core.problems import Sampling, Sort
from numba_scan.core.sampling import REQUIREMENTS
from numba_scan.cuda.arguments import address_of
from numba_scan.cuda.runtime.recorder import Recorder
from numba_scan.cuda.sample import kernel, settings, tuning, weights
from numba_scan.cuda.sample.passes import SampleSpec


def sample(plan: Recorder, job: Sampling) -> None:
    tuned, (rows, length) = tuning.sample_tuning(plan.gpu.architecture), job.logits.shape
    logits, origins, k = job.logits, None, job.most_kept
    shortest = max(k * tuned.selection_ratio, tuned.shortest_selected)
    if k <= tuned.most_selected and length >= shortest:
        logits, origins = plan.empty(logits.dtype, rows, k), plan.empty(INDEX, rows, k)
        first = Sort(job.logits, "auto", descending=True, key_target=logits, indices=origins)
        plan.topk(first._replace(nan_is_greatest=True))  # so that the kernel still finds a NaN
    fitting = (x for x in tuned.shapes if logits.shape[1] <= x.threads * tuned.keys_per_thread)
    spec = SampleSpec(logits.dtype, next(fitting, tuned.shapes[-1]), plan.gpu.architecture)
    given = [settings.as_argument(plan, *x) for x in zip(job.settings, REQUIREMENTS, strict=True)]
    results = job.indices.address, job.log_probs.address
    arrays = kernel.Arrays(logits.address, logits.shape[1], address_of(origins), *results)
    plan.launch(kernel.build, spec, rows, arrays, *given, weights.top_shift(length))
