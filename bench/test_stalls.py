"""What the look-back's fallback costs when tiles stall."""

import pytest

import numba_scan
from bench import gpu
from bench.race import direct
from bench.references import running_sum
from numba_scan.cuda.tuning import FaultInjection
from tests.tunings import retuned

PLACE = gpu.DEVICE
WORK = {"scan": ("float32", running_sum), "sort": ("uint32", gpu.cp.sort)}


def with_faults(name, **injection):
    return retuned(**{name: {"injection": FaultInjection(**injection)}})


@pytest.mark.parametrize("name", WORK)
def test_stalled(race, name):
    (dtype, expected), function = WORK[name], getattr(numba_scan, name)
    race(
        name.title(),
        f"{dtype}, 2^28, 1 tile in 64 stalled",
        [race.make.uniform(dtype, 2**28)],
        function,
        expected,
        [direct("undisturbed", function)],
        tolerance=1e-4,
        during=lambda: with_faults(name, stall_every=64),
    )
