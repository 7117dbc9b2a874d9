"""The look-backs of compactions and reductions, under hostile schedules and with stalls."""

import numpy as np
import pytest

from numba_scan import compress, reduce, reduce_by_key, run_length_encode
from numba_scan.cuda.tuning import FaultInjection
from tests.groups.reference import by_segment, offsets_of, run_offsets

ORDERS = ("forward", "reverse", "random")
FUNCTIONS = ["compress", "run_length_encode", "reduce", "reduce_by_key"]


def case(gpu, rng, name, length):
    """A function that makes the call and returns its results' bytes. It is checked here once."""
    x = rng.random(length, "f4")
    lengths = np.diff(np.sort(rng.integers(0, length, 8)), prepend=0, append=length)
    keys, offsets = np.repeat(np.arange(9, dtype="i4"), lengths), offsets_of(lengths)
    bounds, array = run_offsets(keys), gpu.put(x)
    firsts = keys[bounds[:-1]]
    function, arguments, options, want = {
        "compress": (compress, (gpu.put(x < 0.1), array), {}, [x[x < 0.1]]),
        "run_length_encode": (run_length_encode, (gpu.put(keys),), {}, [firsts, np.diff(bounds)]),
        "reduce": (
            reduce,
            (array,),
            {"offsets": gpu.put(offsets)},
            [by_segment(np.add, x, offsets, "f8")],
        ),
        "reduce_by_key": (
            reduce_by_key,
            (gpu.put(keys), array),
            {},
            [firsts, by_segment(np.add, x, bounds, "f8")],
        ),
    }[name]

    def run(method="lookback"):
        results = function(*arguments, **options, method=method)
        return list(map(gpu.get, results if isinstance(results, tuple) else [results]))

    for got, wanted in zip(run(), want, strict=True):
        np.testing.assert_allclose(got, wanted, 1e-5 if "reduce" in name else 0)
    return lambda method="lookback": [result.tobytes() for result in run(method)]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_no_schedule_changes_a_bit(interpreter, rng, name):
    run = case(interpreter, rng, name, 9000 if "reduce" in name else 23_000)
    want = run()
    for seed in range(12):
        interpreter.schedule(
            seed=seed, order=ORDERS[seed % 3], resident=(2, 4, 7, 1)[seed % 4], races="lanes"
        )
        assert run() == want


@pytest.mark.slow
@pytest.mark.parametrize("name", FUNCTIONS)
def test_two_passes_give_the_same_bits(gpu, rng, name):
    run = case(gpu, rng, name, 2**24 + 5 if gpu.is_real else 20_000 if "reduce" in name else 75_000)
    want = run()
    if not gpu.is_real:
        gpu.schedule(order="reverse", resident=1)
    assert run("two_pass") == want


@pytest.mark.parametrize("faults", [{"stall_every": 2}, {"reverse": True}], ids=str)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_no_injected_fault_changes_a_bit(real_gpu, rng, name, faults):
    run = case(real_gpu, rng, name, 2**25 + 5)
    want, counter = run(), real_gpu.put(np.zeros(1, np.uint64))
    real_gpu.tune("scan", injection=FaultInjection(counter=real_gpu.address(counter), **faults))
    assert run() == want
    assert real_gpu.get(counter)[0] > 0


@pytest.mark.slow
@pytest.mark.parametrize("architecture", [75, 90])
def test_the_tiles_that_users_get(interpreter, rng, architecture):
    interpreter.pretend(architecture=architecture)
    interpreter.use_full_tiles()
    case(interpreter, rng, "reduce_by_key", 40_000)
