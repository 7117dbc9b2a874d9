"""Compiled JAX programs, with our functions and with JAX's own."""

import functools
import time

import pytest

import numba_scan
from bench import gpu
from bench.inputs import show
from bench.race import Peer, Place
from bench.references import compose

pytest.importorskip("jax", reason="JAX is not installed")
jax = gpu.import_jax()
if jax.default_backend() != "gpu":
    pytest.skip("JAX has no GPU back end", allow_module_level=True)


def until_ready(call, repeats):
    """The host's clock, until JAX has the last of the results."""
    jax.block_until_ready(call())
    calls = max(repeats, 10)  # back to back, as in the other tables, however long each takes
    start = time.perf_counter()
    for _ in range(calls):
        result = call()
    jax.block_until_ready(result)
    return (time.perf_counter() - start) * repeats / calls


PLACE = Place(gpu.cp, until_ready, most_repeats=200)


def compare(race, case, arrays, ours, theirs, **options):
    gpu.synchronize()
    inputs = [jax.numpy.from_dlpack(array) for array in arrays]
    ours, theirs = (functools.partial(jax.jit(each), *inputs) for each in (ours, theirs))
    peer = Peer("JAX", lambda *_: theirs, warm_in="ours")
    export = gpu.cp.from_dlpack
    race("JAX", case, arrays, lambda *_: ours(), None, [peer], export=export, **options)


def test_small_cumsum(race):
    x = jax.numpy.arange(1000, dtype="float32")
    ours, theirs = (functools.partial(jax.jit(xp.cumsum), x) for xp in (numba_scan, jax.numpy))
    assert (ours() == theirs()).all()
    race.side_by_side("JAX", "cumsum, float32, 1,000", ours, {"JAX": theirs})


@pytest.mark.parametrize("name", ["cumsum", "sort"])
def test_large(race, name):
    x = race.make.uniform("float32", 2**26)
    ours, theirs = getattr(numba_scan, name), getattr(jax.numpy, name)
    tolerance = 1e-4 if name == "cumsum" else 0
    compare(race, f"{name}, float32, {show(x.size)}", [x], ours, theirs, tolerance=tolerance)


def test_gradient_of_a_recurrence(race):
    def by_associative_scan(a, b, axis):
        return jax.lax.associative_scan(compose, (a, b), axis=axis)[1]

    def gradient(solve):
        return jax.grad(lambda a, b, weights: (solve(a, b, axis=1) * weights).sum(), (0, 1))

    shape = 16, 8192, 1024
    arrays = [1 - race.make.fractions(shape) / 16]
    arrays += [race.make.uniform("float32", shape) for _ in range(2)]
    compare(
        race,
        f"jax.grad of linear_recurrence, float32, {show(shape)}, axis 1",
        arrays,
        gradient(numba_scan.linear_recurrence),
        gradient(by_associative_scan),
        tolerance=1e-4,
    )
