"""Runs the litmus test."""

import numpy as np

from numba_scan.core.array import Array
from numba_scan.core.layout import dense
from numba_scan.cuda.planner import GpuPlanner
from numba_scan.cuda.runtime.driver import Gpu
from numba_scan.cuda.runtime.steps import Memset
from numba_scan.cuda.scan import litmus_kernel as kernel
from numba_scan.cuda.scan.litmus_kernel import Outcomes


def run(gpu: Gpu, fenced: bool, launches: int = 100, rounds: int = 32) -> Outcomes:
    pairs, counts = 2 * gpu.multiprocessors, np.zeros(len(Outcomes._fields), np.uint64)
    size = pairs * rounds * kernel.CASES * kernel.SPACING
    plan = GpuPlanner(gpu)
    memory, outcomes = plan.scratch(2 * size), plan.zeroed(counts.nbytes)
    for _ in range(launches):
        plan.steps.append(Memset(memory, 2 * size))
        plan.launch(kernel.build, fenced, 2 * pairs, memory, memory + size, outcomes, rounds)
    plan.deliver(
        plan.constant(counts), Array(outcomes, dense(counts.dtype, counts.shape), gpu.ordinal)
    )
    plan.finish_trip().run_at([])
    return Outcomes(*counts.tolist())
