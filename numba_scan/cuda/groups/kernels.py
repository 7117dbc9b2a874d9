"""The scan's kernels, on the tiles of compactions and reductions."""

from numba_scan.cuda.groups.by_key import ByKeySpec
from numba_scan.cuda.groups.compaction import CompactionSpec
from numba_scan.cuda.groups.reduction import ReductionSpec
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.scan import kernel, two_pass

Spec = ByKeySpec | CompactionSpec | ReductionSpec


def build_single_pass(spec: Spec) -> Kernel:
    return kernel.single_pass(spec.parts())


def build_first_pass(spec: Spec) -> Kernel:
    return two_pass.first_pass(spec.parts())


def build_checkpoints(spec: Spec) -> Kernel:
    batch = min(spec.tuning.checkpoint_batch, spec.tuning.threads)
    return two_pass.checkpoints(spec.parts().algebra, batch)


def build_second_pass(spec: Spec) -> Kernel:
    return two_pass.second_pass(spec.parts())
