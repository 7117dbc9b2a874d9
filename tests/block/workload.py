"""Uses every block function on the real GPU, for compute-sanitizer to watch."""

import runpy

import numpy as np

from tests.block import test_primitives as tests
from tests.block.launching import EXAMPLES, Real

if __name__ == "__main__":
    for script in sorted(EXAMPLES.glob("*.py")):
        runpy.run_path(str(script), run_name="__main__")
    tests.test_scan_and_reduce(Real(), np.int32, "add", 1024, 2, True)
    tests.test_sort(Real(), np.float32, np.int64, 32, 3, True)
    print("workload done")
