"""What the look-back's fallback costs when tiles stall, and how seldom it runs otherwise."""

import pytest

import numba_scan
from bench import gpu
from bench.race import direct
from bench.references import agree, running_sum
from bench.results import US
from numba_scan.cuda.runtime.driver import Gpu
from numba_scan.cuda.sort.onesweep import PassSpec
from numba_scan.cuda.tuning import FaultInjection
from tests.tunings import retuned

PLACE = gpu.DEVICE
CALLS = 20
WORK = {"scan": ("float32", running_sum), "sort": ("uint32", gpu.cp.sort)}


def disordered(name, **injection):
    return retuned(**{name: {"injection": FaultInjection(**injection)}})


@pytest.mark.parametrize("name", WORK)
def test_stalled(race, name):
    (dtype, expected), function = WORK[name], getattr(numba_scan, name)
    race(
        "Stalls",
        f"{name}, {dtype}, 2^28, 1 tile in 64 stalled",
        [race.make.uniform(dtype, 2**28)],
        function,
        expected,
        [direct("undisturbed", function)],
        tolerance=1e-4,
        during=lambda: disordered(name, stall_every=64),
        targets={"undisturbed": 0.5},
    )


def log_launches(monkeypatch):
    """A list that gets the spec and the number of blocks of each launch from now on."""
    launches = []
    kernel = Gpu.kernel

    def logging_kernel(self, build, spec):
        launch = kernel(self, build, spec)

        def logged(blocks, *arguments):
            launches.append((spec, blocks))
            launch(blocks, *arguments)

        return logged

    monkeypatch.setattr(Gpu, "kernel", logging_kernel)
    return launches


def tiles_of_call(name, x, launches):
    if name == "scan":
        return max(blocks for _, blocks in launches)
    # A sort's blocks each take many tiles, and uniform keys need a pass for each byte.
    size = max(spec.shape.tile_size for spec, _ in launches if isinstance(spec, PassSpec))
    return x.itemsize * -(-x.size // size)


@pytest.mark.parametrize("name", WORK)
def test_fallback_rate(timed_only, race, monkeypatch, name):
    (dtype, expected), function = WORK[name], getattr(numba_scan, name)
    x = race.make.uniform(dtype, 2**28)
    counter = gpu.cp.zeros(1, "uint64")
    launches = log_launches(monkeypatch)
    with disordered(name, counter=counter.data.ptr):
        assert agree(gpu.cp, function(x), expected(x), 1e-4)
        for _ in range(CALLS - 2):
            function(x)
        race.once(lambda: function(x))
    figures = {US: int(counter[0]) / (CALLS * tiles_of_call(name, x, launches))}
    race.record("Fallbacks", f"{name}, {dtype}, 2^28", figures, unit="share", limit=0.001)
