"""Real kernels, compiled so that some tiles stall until a fallback, or start backwards."""

import numpy as np
import pytest

from numba_scan import scan
from numba_scan.cuda.tuning import FaultInjection
from tests.scan.reference import assert_same_bits, matrix_product, unimodular_matrices

INJECTIONS = {
    "1 in 2": {"stall_every": 2},
    "1 in 64": {"stall_every": 64},
    "1 in 1024": {"stall_every": 1024},
    "reversed": {"reverse": True},
}
CASES = [
    *[("f4", injection) for injection in INJECTIONS],
    *[
        (kind, d)
        for kind in ("f8", "c16", "matrices", "columns", "halves")
        for d in ("1 in 2", "reversed")
    ],
]


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "injection"), CASES)
def test_no_injected_fault_changes_a_bit(gpu, rng, kind, injection):
    if not gpu.is_real and (kind, injection) not in {CASES[0], CASES[3], ("matrices", "1 in 2")}:
        pytest.skip("needs a real GPU: the interpreter's schedules cover this case")
    size = (2**26 if kind == "f4" else 2**23) + 5 if gpu.is_real else 5000
    options = {}
    if kind == "matrices":
        arrays, options = unimodular_matrices(rng, size), {"op": matrix_product}
    elif kind == "columns":
        arrays, options = [rng.random((size // 48, 48), "f4")], {"axis": 0}
    elif kind == "halves":
        arrays, options = [rng.standard_normal((size // 201, 201)).astype("f2")], {"axis": 0}
    else:
        arrays = [rng.random(2 * size).view(kind) if kind == "c16" else rng.random(size, kind)]

    def run(in_place):
        x = tuple(map(gpu.put, arrays))
        x = x if len(x) > 1 else x[0]
        result = scan(x, out=x if in_place else None, method="lookback", **options)
        return np.stack([gpu.get(part) for part in (result if len(arrays) > 1 else [result])])

    want = run(in_place=False)
    counter = gpu.put(np.zeros(1, np.uint64))
    gpu.tune(
        "scan", injection=FaultInjection(counter=gpu.address(counter), **INJECTIONS[injection])
    )
    for in_place in (False, True):
        assert_same_bits(run(in_place), want)
    assert gpu.get(counter)[0] > 0
