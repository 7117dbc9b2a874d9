"""The tutorial's kernels, which are built from `numba_scan.block` and launched by Numba."""

import runpy
from pathlib import Path

from bench import gpu
from bench.references import running_sum

PLACE = gpu.DEVICE
TABLE = "Your own kernels"
LARGE = 2**28
EXAMPLES = Path(__file__).parents[1] / "docs" / "examples" / "kernels"


def example(name, function):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))[function]


def test_scan(race):
    x, cumsum = race.make.uniform("float32", LARGE), example("single_pass_scan", "cumsum")
    peers = gpu.with_cub("sum_float32")
    race(TABLE, "Sum of 2^28 float32", [x], cumsum, running_sum, peers, tolerance=1e-4)


def test_sort(race):
    keys, sort = race.make.uniform("uint32", LARGE), example("onesweep_sort", "sort")
    race(TABLE, "Sort of 2^28 uint32", [keys], sort, gpu.cp.sort, gpu.with_cub("sort_uint32"))
