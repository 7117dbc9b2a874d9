"""The operations that functions are made of, and the steps that they are recorded as."""

import itertools

import numpy as np
import pytest

import numba_scan as ns
from numba_scan.core.layout import dense
from numba_scan.core.primitive import PRIMITIVES, Primitive
from numba_scan.dispatch import apply, eager


def distance(left, right):
    return np.maximum(left, right) - np.minimum(left, right)


@pytest.fixture
def mapped():
    """`distance` of two arrays that broadcast, as a function made of `map` alone."""

    class Mapped(Primitive):
        name, options_type = "mapped", tuple

        def infer(self, inputs, options, outs):
            shape = np.broadcast_shapes(*[x.shape for x in inputs])
            return [dense(inputs[0].dtype, shape)]

        def plan(self, plan, call, options):
            plan.map(distance, plan.writable(call.results[0]), *call.inputs)

        def may_stay_on_host(self, inputs, index):
            return not inputs[index].shape

    primitive = Mapped()
    del PRIMITIVES[primitive.name]
    yield lambda *arrays: apply(primitive, arrays, (), (), None, None)[0]
    eager.forget_plans()


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float16", ">f4"])
def test_map_broadcasts_and_reads_any_layout(place, mapped, dtype):
    random = np.random.default_rng(0)
    left = random.integers(0, 99, (37, 50)).astype(dtype)[::-1, ::2].T
    right = random.integers(0, 99, 37).astype(dtype)
    for other, given in (right, place.put(right)), (right[0], right[0]):
        found = place.get(mapped(place.put(left), given))
        np.testing.assert_array_equal(found, distance(left, other))


def test_the_mixes_of_a_scans_options_share_kernels(interpreter, monkeypatch):
    from numba_scan.cuda.scan import kernel

    wanted = set()

    def record(build, spec):
        if build is kernel.build:
            wanted.add(spec)
        return lambda *arguments: None

    monkeypatch.setattr(interpreter.gpu, "kernel", record)
    flat, rows = (interpreter.put(np.ones(shape, "f4")) for shape in (6000, (6, 1000)))
    shapes = (flat, None), (rows, None), (flat, [0, 99, 6000])
    for exclusive, reverse, initial, (x, offsets) in itertools.product(
        (False, True), (False, True), (None, 1), shapes
    ):
        ns.scan(x, exclusive=exclusive, reverse=reverse, initial=initial, offsets=offsets)
    assert len(wanted) == 12
