"""Compiled JAX programs, with our functions and with JAX's own."""

import functools
import math
import time

import pytest

import numba_scan
from bench import gpu
from bench.inputs import show
from bench.race import Peer, Place
from bench.references import agree, compose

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


def both_ways(function):
    """From some arrays and then the gradients of the results: the results, and their gradients."""

    def run(*arrays):
        results, pull_back = jax.vjp(function, *arrays[:2])
        return *results, *pull_back(arrays[2:])

    return run


def running_softmax(left, right):
    top = max(left[0], right[0])
    return top, left[1] * math.exp(left[0] - top) + right[1] * math.exp(right[0] - top)


def softmax_in_jax(left, right):
    top, exp = jax.numpy.where(left[0] >= right[0], left[0], right[0]), jax.numpy.exp
    return top, left[1] * exp(left[0] - top) + right[1] * exp(right[0] - top)


@pytest.mark.parametrize("shape", [(16384, 4096), (16, 4096, 1024)], ids=str)
def test_training_a_running_softmax(race, shape):
    compare(
        race,
        f"a running softmax, with gradients, float32, {show(shape)}, axis 1",
        [race.make.uniform("float32", shape) for _ in range(4)],
        both_ways(lambda *x: numba_scan.scan(x, running_softmax, axis=1)),
        both_ways(lambda *x: jax.lax.associative_scan(softmax_in_jax, x, axis=1)),
        tolerance=1e-3,
    )


@pytest.mark.parametrize("shape", [(16384, 4096), (16, 4096, 1024)], ids=str)
def test_training_the_affine_operator(race, shape):
    arrays = [1 - race.make.fractions(shape) / 16]
    arrays += [race.make.uniform("float32", shape) for _ in range(2)]
    gpu.synchronize()
    inputs = [jax.numpy.from_dlpack(array) for array in arrays]
    ours, built_in = [
        functools.partial(jax.jit(both_ways(solve)), *inputs)
        for solve in (
            lambda a, b: numba_scan.scan((a, b), compose, axis=1)[1:],
            lambda a, b: (numba_scan.linear_recurrence(a, b, axis=1),),
        )
    ]
    found, want = [tuple(map(gpu.cp.from_dlpack, call())) for call in (ours, built_in)]
    assert agree(gpu.cp, found, want, 1e-4)
    case = f"the affine operator as a function, with gradients, float32, {show(shape)}, axis 1"
    race.side_by_side("JAX", case, ours, {"linear_recurrence": built_in})


def plane_maps(first, second):
    (a, b, c, d, x, y), (e, f, g, h, u, v) = first, second
    matrix = e * a + f * c, e * b + f * d, g * a + h * c, g * b + h * d
    return *matrix, e * x + f * y + u, g * x + h * y + v


def test_training_a_matrix_recurrence(race):
    def by_elements(A, b):
        entries = (
            *[A[..., row, column] for row in (0, 1) for column in (0, 1)],
            b[..., 0],
            b[..., 1],
        )
        return (jax.numpy.stack(jax.lax.associative_scan(plane_maps, entries, axis=1)[4:], -1),)

    shape = 16, 4096, 256, 2
    arrays = [race.make.fractions((*shape, 2)) / 2]
    arrays += [race.make.uniform("float32", shape) for _ in range(2)]
    compare(
        race,
        f"matrix_recurrence, with gradients, float32, {show(shape)}, axis 1",
        arrays,
        both_ways(lambda A, b: (numba_scan.matrix_recurrence(A, b, axis=1),)),
        both_ways(by_elements),
        tolerance=1e-4,
    )
