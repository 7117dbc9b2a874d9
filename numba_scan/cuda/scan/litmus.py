"""Runs the litmus test."""

import contextlib

import numpy as np

from numba_scan.cuda.runtime import staging
from numba_scan.cuda.runtime.driver import Gpu
from numba_scan.cuda.runtime.queue import Queue
from numba_scan.cuda.scan import litmus_kernel as kernel
from numba_scan.cuda.scan.litmus_kernel import Outcomes


def run(gpu: Gpu, fenced: bool, launches: int = 100, rounds: int = 32) -> Outcomes:
    pairs, counts = 2 * gpu.multiprocessors, np.zeros(len(Outcomes._fields), np.uint64)
    size = pairs * rounds * kernel.CASES * kernel.SPACING
    with contextlib.closing(Queue(gpu, None)) as queue:
        memory, outcomes = queue.scratch(2 * size), queue.zeroed(counts.nbytes)
        for _ in range(launches):
            gpu.zero(memory, 2 * size, queue.stream)
            queue.launch(kernel.build, fenced, 2 * pairs, memory, memory + size, outcomes, rounds)
        staging.download(queue, counts.ctypes.data, outcomes, counts.nbytes)
    return Outcomes(*counts.tolist())
