"""What must hold in both frameworks: infinite gradients, Python's numbers, and batches."""

import numpy as np
import pytest

import numba_scan as ns

INF, NAN = np.inf, np.nan


class Torch:
    def __init__(self, device):
        self.torch, self.device = pytest.importorskip("torch"), device
        self.vjp, self.jvp, self.vmap = self.torch.func.vjp, self.torch.func.jvp, self.torch.vmap

    def put(self, values, dtype="f4"):
        return self.torch.tensor(np.array(values, dtype), device=self.device)

    def program(self, function, *arrays):
        return self.torch.fx.experimental.proxy_tensor.make_fx(function)(*arrays)

    def trace(self, function):
        return lambda *arrays: self.program(function, *arrays)(*arrays)

    def is_one_call(self, function, *arrays):
        return self.program(function, *arrays).code.count("torch.ops.numba_scan") == 1


class Jax:
    def __init__(self, device):
        self.jax = jax = pytest.importorskip("jax")
        self.vjp, self.jvp, self.vmap, self.trace = jax.vjp, jax.jvp, jax.vmap, jax.jit
        self.device = jax.devices(device)[0]

    def put(self, values, dtype="f4"):
        return self.jax.device_put(np.array(values, dtype), self.device)

    def is_one_call(self, function, *arrays):
        steps = [step.primitive.name for step in self.jax.make_jaxpr(function)(*arrays).eqns]
        return steps.count("numba_scan") == 1 and "scan" not in steps


@pytest.fixture(params=[Torch, Jax])
def framework(request, device):
    return request.param(device)


def test_a_maximum_hands_each_derivative_only_to_its_source(framework):
    put, x = framework.put, framework.put([1, 5, 2, 7, 3])

    def peaks(x, initial):
        return ns.scan(x, "maximum", initial=initial)

    to_x, to_initial = framework.vjp(peaks, x, put(4))[1](put([1, 2, 3, INF, 4]))
    assert (to_x.tolist(), to_initial.tolist()) == ([0, 5, 0, INF, 0], 1)
    tangent = framework.jvp(peaks, (x, put(4)), (put([NAN, 2, INF, 3, NAN]), put(INF)))[1]
    assert tangent.tolist() == [INF, 2, 2, 3, 3]


def test_a_quantile_that_is_one_key_hands_its_derivative_to_no_other(framework):
    put = framework.put
    for function in (ns.median, lambda x: ns.quantile(x, 0.5)):
        assert framework.vjp(function, put([3, 1, 2]))[1](put(INF))[0].tolist() == [0, 0, INF]
        assert framework.jvp(function, (put([3, 1, 2]),), (put([INF, NAN, 5]),))[1].tolist() == 5


def test_a_nan_quantile_has_no_derivative(framework):
    x = framework.put([[4, NAN, 1], [4, 2, 1]])
    gradient = framework.vjp(lambda x: ns.median(x, 1), x)[1](framework.put([1, 1]))[0]
    assert gradient.tolist() == [[0, 0, 0], [0, 1, 0]]


@pytest.mark.parametrize("op", ["add", "multiply", "maximum", "recurrence"])
def test_keys_with_an_initial_for_each_segment_differentiate_as_offsets_do(framework, op):
    put = framework.put
    x, initial = put([2, 3, 1, 5, 2]), put([4, 2, 3])
    found = []
    for cuts in ({"keys": put([7, 7, 1, 7, 7], "i4")}, {"offsets": [0, 2, 3, 5]}):

        def function(x, initial, cuts=cuts):
            if op == "recurrence":
                return ns.linear_recurrence(x, x, initial=initial, **cuts)
            return ns.scan(x, op, initial=initial, **cuts)

        gradients = framework.vjp(function, x, initial)[1](x + 1)
        tangent = framework.jvp(function, (x, initial), (x + 1, initial + 1))[1]
        found.append([each.tolist() for each in (*gradients, tangent)])
    assert found[0] == found[1]


@pytest.mark.parametrize("dtype", ["f4", "f2"])
def test_a_python_float_is_searched_for_in_the_precision_of_the_keys(framework, dtype):
    def bounds(keys):
        return ns.searchsorted(keys, 0.3, "left"), ns.searchsorted(keys, 0.3, "right")

    for call in (bounds, framework.trace(bounds)):
        assert [each.tolist() for each in call(framework.put([0.2, 0.3, 0.4], dtype))] == [1, 2]


# Each takes an array of shape (4, 4) that differs between the examples, and one that does not.
BY_ROWS = {
    "lexsort": lambda x, shared: ns.lexsort((x, shared), 0),
    "lexsort, stacked": lambda x, shared: ns.lexsort(x),
    "searchsorted, own keys": lambda x, shared: ns.searchsorted(x[0] ** 0 * shared[0] + x[0, 0], x),
    "searchsorted, shared keys": lambda x, shared: ns.searchsorted(shared[0], x),
    "searchsorted, rows": lambda x, shared: ns.searchsorted(shared, x),
    "compress": lambda x, shared: ns.compress(shared[0] > 0, x, -1, size=2),
    "compress, flattened": lambda x, shared: ns.compress(shared[0] > 0, x, size=4),
    "reduce_by_key": lambda x, shared: ns.reduce_by_key(shared[0] > 1, x, size=3),
}


@pytest.mark.parametrize("function", BY_ROWS.values(), ids=BY_ROWS)
def test_a_batch_of_rows_is_one_call(framework, function):
    batch = framework.put(np.random.default_rng(0).integers(0, 4, (3, 4, 4)))
    shared = framework.put([[0, 1, 2, 3]] * 4)
    mapped = framework.vmap(lambda x: function(x, shared))

    def lists(results):
        return [each.tolist() for each in (results if isinstance(results, tuple) else [results])]

    by_example = [lists(function(x, shared)) for x in batch]
    assert lists(mapped(batch)) == [list(part) for part in zip(*by_example, strict=True)]
    assert framework.is_one_call(mapped, batch)
