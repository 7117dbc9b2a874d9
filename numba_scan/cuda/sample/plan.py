"""Plans `sample`. Weights are exact, so every way gives the same draw."""

from numba_scan.core.dtypes import INDEX
from numba_scan.core.problems import Sampling, Sort
from numba_scan.core.sampling import REQUIREMENTS
from numba_scan.cuda.arguments import address_of
from numba_scan.cuda.runtime.recorder import Recorder
from numba_scan.cuda.sample import kernel, settings, tuning, weights
from numba_scan.cuda.sample.passes import SampleSpec
from numba_scan.cuda.select.plan import rows_of


def sample(plan: Recorder, job: Sampling) -> None:
    tuned, (rows, length), k = (
        tuning.sample_tuning(plan.gpu.architecture),
        job.logits.shape,
        job.most_kept,
    )
    order = Sort(job.logits, "auto", descending=True, nan_is_greatest=True)
    if k <= tuned.most_selected and length >= max(
        k * tuned.selection_ratio, tuned.shortest_selected
    ):
        kept, origins = plan.empty(job.logits.dtype, rows, k), plan.empty(INDEX, rows, k)
        plan.topk(order._replace(key_target=kept, indices=origins))
        order = order._replace(keys=kept, indices=origins)
    fitting = (x for x in tuned.shapes if order.keys.shape[1] <= x.threads * tuned.keys_per_thread)
    spec = SampleSpec(job.logits.dtype, next(fitting, tuned.shapes[-1]), plan.gpu.architecture)
    given = [
        settings.as_argument(plan, *pair) for pair in zip(job.settings, REQUIREMENTS, strict=True)
    ]
    results = kernel.Results(job.indices.address, job.log_probs.address, address_of(order.indices))
    plan.launch(
        kernel.build, spec, rows, rows_of(order), *given, results, weights.top_shift(length)
    )
