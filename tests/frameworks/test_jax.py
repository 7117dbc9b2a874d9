"""JAX arrays, eagerly and under JAX's transforms."""

import functools
import math

import numpy as np
import pytest

from numba_scan import (
    argsort,
    cumsum,
    linear_recurrence,
    median,
    scan,
    searchsorted,
    sort,
    sort_by_key,
    topk,
)
from numba_scan.core.rules import NoDerivativeError
from tests.processes import run_python

jax = pytest.importorskip("jax", reason="JAX is not installed")
jnp, check_grads = jax.numpy, pytest.importorskip("jax.test_util").check_grads
X = np.random.default_rng(0).integers(-9, 9, (6, 50)).astype("f4")
ORDER = np.argsort(X, kind="stable").astype("i4")


@pytest.fixture
def put(device):
    with jax.default_device(jax.devices(device)[0]):
        yield jnp.asarray


@pytest.fixture(params=["eager", "jit"])
def run(request):
    """Calls a function on arrays in each of the two ways."""
    wrap = jax.jit if request.param == "jit" else lambda function: function
    return lambda function, *arrays: wrap(function)(*arrays)


def same(result, expected, like):
    assert isinstance(result, jax.Array)
    assert result.devices() == like.devices()
    np.testing.assert_array_equal(np.asarray(result), expected, strict=True)


# Calls


def test_results_are_jax_arrays_on_the_same_device(put, run):
    x = put(X)
    same(run(cumsum, x), X.cumsum(), x)
    same(run(lambda x: scan(x, axis=0, initial=x[0]), x), X.cumsum(0) + X[0], x)
    same(run(lambda x: linear_recurrence(1.0, x), x), X.cumsum(1), x)
    same(run(sort, x), np.sort(X), x)
    same(run(argsort, x), ORDER, x)
    same(run(lambda x: topk(x, 3, largest=False), x).indices, ORDER[:, :3], x)
    same(run(lambda x: sort_by_key(x, (x + 1,)), x)[1][0], np.sort(X) + 1, x)
    same(run(lambda x: cumsum(x[:0], 1), x), X[:0], x)
    same(run(lambda x: cumsum(x[0, 0]), x), X[0, :1], x)
    same(run(lambda x: cumsum(x.T, 0).T, x), X.cumsum(1), x)
    same(x, X, x)


def test_results_do_not_share_memory(put, run):
    x = put(X)
    first, second = run(lambda x: (cumsum(x), cumsum(-x)), x)
    same(first, X.cumsum(), x)
    same(second, -X.cumsum(), x)


def test_a_concrete_array_inside_jit(put):
    x = put(X)
    same(jax.jit(lambda y: y + cumsum(x, 1))(x), X + X.cumsum(1), x)


def test_a_custom_operator(put, run):
    x, places = put(X[0]), put(np.arange(50, dtype="i4"))
    best, where = run(lambda *both: scan(both, lambda a, b: b if b[0] > a[0] else a), x, places)
    same(best, np.maximum.accumulate(X[0]), x)
    same(where, np.array([X[0, : n + 1].argmax() for n in range(50)], "i4"), x)


def test_an_operator_that_numba_cannot_compile(put, run):
    with pytest.raises(
        (TypeError, jax.errors.JaxRuntimeError), match="cannot compile the operator"
    ):
        run(lambda x: scan(x, lambda a, b: jnp.maximum(a, b)), put(X[0])).block_until_ready()


def test_subnormal_floats_survive(put, run):
    tiny = X * np.float32(2**-149)
    x = put(tiny)
    same(run(sort, x), np.sort(tiny), x)
    same(run(cumsum, x), tiny.cumsum(), x)


def test_integers_widen_as_far_as_jax_allows(put, run):
    x = put(X.astype("i4"))
    same(run(cumsum, x), X.cumsum(dtype="i4"), x)
    same(run(lambda x: median(x, 1), x), np.median(X, 1), x)
    with pytest.raises(TypeError, match="jax_enable_x64"):
        run(lambda x: cumsum(x, dtype="int64"), x)
    with jax.enable_x64(True):
        same(run(cumsum, x), X.cumsum(dtype="i8"), x)
        same(run(argsort, put(X)), ORDER.astype("i8"), x)


def test_scalars_keep_their_precision_beside_bfloat16(put, run):
    b = put(np.ones(2000)).astype("bfloat16")
    as_arguments = [run(linear_recurrence, a, b) for a in (0.999, put(0.999))]
    for h in (*as_arguments, run(lambda b: linear_recurrence(0.999, b), b)):
        assert h.dtype == b.dtype
        assert float(h[-1]) == pytest.approx((1 - 0.999**2000) / 0.001, rel=0.01)
    assert float(run(lambda x: scan(x, initial=257.0), -256 * b[:1])[0]) == 1


def test_initial_must_fit(put, run):
    x = put(X[0].astype("i4"))
    for initial in (1.5, 2**31, np.array(2**40)):
        with pytest.raises(ValueError, match="does not fit"):
            run(lambda x, initial=initial: scan(x, initial=initial), x)
    expected = X[0].cumsum(dtype="i4") + (2**24 + 1)
    same(run(lambda x: scan(x, initial=2.0**24 + 1), x), expected, x)


def test_host_arrays_go_with_jax_arrays(put, run):
    x, expected = put(X[0]), np.concatenate([X[0, :7].cumsum() + 1, X[0, 7:].cumsum() + 2])
    on_cpu = jax.device_put(np.array([0, 7, 50]), jax.devices("cpu")[0])
    for offsets in ([0, 7, 50], np.array([0, 7, 50], ">i8"), put([0, 7, 50]), on_cpu):
        result = run(lambda x, offsets=offsets: scan(x, offsets=offsets, initial=[1, 2]), x)
        same(result, expected, x)
    with pytest.raises(ValueError, match="offsets must run from 0 to the length"):
        run(lambda x: sort(x, offsets=[0, 7]), x)
    wide = np.arange(50) << 32
    same(run(lambda x: scan(x, keys=wide), x), X[0], x)
    with pytest.raises(TypeError, match="jax_enable_x64"):
        run(lambda x: searchsorted(x, wide), x)


def test_jax_offsets_go_with_other_arrays(put, device):
    xp = np if device == "cpu" else pytest.importorskip("cupy")
    x, out = xp.asarray(X[0]), xp.zeros(50, "f4")
    expected = [*X[0, :7].cumsum(), *X[0, 7:].cumsum()]
    result = scan(x, offsets=put([0, 7, 50]))
    assert isinstance(result, xp.ndarray)
    assert result.tolist() == expected
    assert scan(x, offsets=put([0, 7, 50]), out=out).tolist() == expected


def test_each_array_comes_back_as_its_own_kind(put, device):
    xp = np if device == "cpu" else pytest.importorskip("cupy")
    x = put(X)
    keys, values = sort_by_key(x, xp.asarray(X.astype("f8")))
    same(keys, np.sort(X), x)
    assert isinstance(values, xp.ndarray)
    assert values.tolist() == np.sort(X).tolist()


def test_bad_offsets_inside_jit_fail_a_program(put):
    program, x = jax.jit(lambda x, offsets: scan(x, offsets=offsets)), put(X[0])
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match="offsets"):
        program(x, put([0, 7, 9])).block_until_ready()
        program(x, put([0, 7, 50])).block_until_ready()  # a GPU reports it to the next call
    same(program(x, put([0, 0, 50])), X[0].cumsum(), x)


def test_a_jax_array_is_never_written(put, run):
    x = put(X)
    with pytest.raises(TypeError, match="immutable"):
        run(lambda x: scan(x, out=x), x)
    with pytest.raises(ValueError, match="read-only"):
        scan(X, out=x)
    same(x, X, x)


@pytest.mark.parametrize("dtype", ["int4", "float8_e5m2"])
def test_narrow_dtypes_are_refused(put, run, dtype):
    with pytest.raises(TypeError, match="dtype"):
        run(lambda x: sort_by_key(x, x.astype(dtype)), put(X))


def test_the_device_and_stream_arguments(put, run, device):
    x = put(X)
    same(run(lambda x: cumsum(x, device=device, stream=0), x), X.cumsum(), x)
    with pytest.raises(ValueError, match="device must be"):
        run(lambda x: cumsum(x, device="tpu"), x)


def test_a_result_is_committed_only_if_the_input_is(put):
    x = put(X)
    assert not cumsum(x).committed
    assert cumsum(jax.device_put(x, x.device)).committed


def test_debugging_modes(put, run):
    x = put(X)
    with jax.debug_nans(True):
        same(run(sort, x), np.sort(X), x)
    with jax.disable_jit():
        same(run(sort, x), np.sort(X), x)


def test_inputs_and_results_can_be_donated(put):
    double, x = jax.jit(lambda y: 2 * y, donate_argnums=0), put(X) + 0
    result = cumsum(x, 1)
    np.testing.assert_array_equal(double(x), 2 * X)
    np.testing.assert_array_equal(double(result), 2 * X.cumsum(1))
    in_place = jax.jit(lambda y: cumsum(y, 1), donate_argnums=0)
    np.testing.assert_array_equal(in_place(put(X) + 0), X.cumsum(1))


@pytest.mark.cuda
def test_large_calls_are_ordered_with_jaxs_own_work():
    x = jax.random.randint(jax.random.key(0), (1 << 22,), -9, 10)

    def steps(sort, cumsum):
        return jax.lax.fori_loop(0, 8, lambda _, y: cumsum(sort(y * 3 % 17 - 8)) + x, x)

    expected = np.asarray(steps(jnp.sort, jnp.cumsum))
    same(steps(sort, cumsum), expected, x)
    with jax.disable_jit():
        same(steps(sort, cumsum), expected, x)


# Transforms

RANDOM = np.random.default_rng(1)
A, B = RANDOM.uniform(0.5, 1.5, (2, 3, 7))
INITIAL, OFFSETS, KEYS = RANDOM.uniform(0.5, 1.5, 3), [0, 2, 2, 7], np.array([4, 4, 1, 1, 1, 4, 0])


def slow(name, function):
    return pytest.param(function, id=name, marks=pytest.mark.slow)


# Each takes two arrays of shape (3, 7), and one of shape (3,).
FUNCTIONS = [
    pytest.param(lambda a, b, c: scan(a * b, initial=c), id="sum"),
    pytest.param(lambda a, b, c: linear_recurrence(a, b, initial=c), id="recurrence"),
    pytest.param(lambda a, b, c: sort_by_key(a, a * b), id="sort_by_key"),
    slow("flattened", lambda a, b, c: cumsum(a * b)),
    slow("exclusive", lambda a, b, c: scan(a * b, axis=0, exclusive=True, reverse=True, initial=2)),
    slow("product", lambda a, b, c: scan(a, "multiply", include_initial=True, initial=c)),
    slow("logaddexp", lambda a, b, c: scan(a, "logaddexp", keys=KEYS)),
    slow("maximum", lambda a, b, c: scan(a, "maximum", initial=c) * b),
    slow("packed", lambda a, b, c: linear_recurrence(a, b, offsets=OFFSETS, initial=c)),
    slow("scalar factor", lambda a, b, c: linear_recurrence(0.9, a * b, reverse=True)),
    slow("broadcast factor", lambda a, b, c: linear_recurrence(c[:, None], b)),
    slow("complex", lambda a, b, c: linear_recurrence(a * (0.6 + 0.3j), b, initial=c)),
    slow("segmented sort", lambda a, b, c: sort(a[0], offsets=OFFSETS, descending=True) * b[0]),
    slow("topk", lambda a, b, c: topk(a * b, 3).values),
    slow("median", lambda a, b, c: median(a * b)),
]


@pytest.fixture
def point(put):
    with jax.enable_x64(True):
        yield put(A), put(B), put(INITIAL)


def close(result, expected):
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-12), result, expected)


def loss_of(function):
    return lambda *xs: sum((abs(y) ** 2).sum() for y in jax.tree.leaves(function(*xs)))


@pytest.mark.parametrize("function", FUNCTIONS)
def test_derivatives_to_second_order(point, function):
    check_grads(jax.jit(function), point, order=2, eps=1e-6)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_vmap_matches_a_loop(point, function):
    a, b, c = point
    for each in (function, jax.grad(loss_of(function), (0, 1, 2))):
        rows, compiled = jnp.stack([a, a[::-1] + 1], 1), jax.jit(each)
        looped = [compiled(rows[:, 0], b, c), compiled(rows[:, 1], b, c)]
        batched = jax.jit(jax.vmap(each, (1, None, None)))(rows, b, c)
        close(batched, jax.tree.map(lambda *parts: np.stack(parts), *looped))


@pytest.mark.slow
@pytest.mark.parametrize("function", FUNCTIONS)
def test_all_routes_to_a_hessian_agree(point, function):
    loss = loss_of(lambda a: function(a, *point[1:]))
    expected = jax.hessian(loss)(point[0])  # with no jit
    close(jax.jit(jax.jacrev(jax.jacfwd(loss)))(point[0]), expected)
    close(jax.jit(jax.jacrev(jax.jacrev(jax.checkpoint(loss))))(point[0]), expected)


def test_gradients_inside_lax_scan(point):
    def layers(prefix_sum, a, b):
        return jax.lax.scan(lambda h, w: (jnp.tanh(prefix_sum(h * w)), None), a[0], b)[0].sum()

    ours, theirs = (jax.grad(functools.partial(layers, f), (0, 1)) for f in (cumsum, jnp.cumsum))
    close(ours(*point[:2]), theirs(*point[:2]))


def test_a_batch_of_scalars_or_of_offsets(put):
    b = put(X[0]).astype("bfloat16")
    h = jax.vmap(lambda a: linear_recurrence(a, b))(jnp.full(2, 1.0))  # which is weakly typed
    same(h, np.stack([X[0].cumsum()] * 2).astype(b.dtype), b)
    sums = jax.vmap(lambda cuts: scan(put(X[0]), offsets=cuts))(put([[0, 0, 50], [0, 49, 50]]))
    same(sums, np.array([X[0].cumsum(), [*X[0, :49].cumsum(), X[0, 49]]]), b)


def test_derivatives_at_python_numbers(put):
    b = put([1.0, 1.0, 1.0])
    assert jax.grad(lambda a: linear_recurrence(a, b)[-1])(0.5) == 2
    assert jax.jvp(lambda start: scan(b, initial=start), (0.5,), (1.0,))[1].tolist() == [1, 1, 1]
    (transposed,) = jax.linear_transpose(functools.partial(linear_recurrence, 0.5), b)(b)
    assert transposed.tolist() == [1.75, 1.5, 1]


def test_indices_pass_through_a_gradient(put):
    x = put(X[0])
    gradient = jax.grad(lambda x: x[argsort(x)[0]])(x)
    same(gradient, (np.arange(50) == X[0].argmin()).astype("f4"), x)


def test_only_linear_calls_can_be_transposed(put):
    x = put(X[0])
    same(jax.linear_transpose(cumsum, x)(x)[0], X[0, ::-1].cumsum()[::-1], x)
    with pytest.raises(NoDerivativeError, match="linear_transpose"):
        jax.linear_transpose(sort, x)(x)


@pytest.mark.parametrize("transform", [jax.grad, jax.jacfwd])
def test_an_operator_that_cannot_be_differentiated_raises(put, transform):
    def total(x):
        return scan(x, transform=lambda v: math.lgamma(v)).sum()

    with pytest.raises(NoDerivativeError, match="cannot differentiate lgamma"):
        jax.jit(transform(total))(put(X[0]))


def test_results_vary_across_a_shard_map_as_their_inputs_do(put):
    x = put(X[0])
    mesh = jax.sharding.Mesh([x.device], "all")

    def total(x, initial):
        return jax.lax.psum(scan(x, initial=initial)[-1], "all")

    mapped = jax.shard_map(total, mesh=mesh, in_specs=(jax.P("all"), jax.P()), out_specs=jax.P())
    assert jax.jit(jax.value_and_grad(mapped, 1))(x, 2.0) == (X[0].sum() + 2, 1)


@pytest.mark.slow
def test_several_devices():
    program = """
        import jax, numba_scan, numpy as np
        from numpy.testing import assert_array_equal

        second, x = jax.devices()[1], np.arange(8, dtype="f4")
        with jax.default_device(second):
            loose = jax.numpy.asarray(x)
        with jax.disable_jit():
            assert numba_scan.cumsum(jax.device_put(x, second)).devices() == {second}
            assert numba_scan.cumsum(loose).devices() == {second}

        for kind in (jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit):
            mesh = jax.make_mesh((2,), ("all",), axis_types=(kind,))
            spread = jax.device_put(x, jax.NamedSharding(mesh, jax.P("all")))
            assert_array_equal(numba_scan.cumsum(spread), x.cumsum())
            assert_array_equal(jax.jit(numba_scan.cumsum)(spread), x.cumsum())

            @jax.shard_map(mesh=mesh, in_specs=(jax.P("all"), jax.P()), out_specs=jax.P("all"))
            def halves(x, initial):
                return numba_scan.scan(x, initial=initial)

            one = jax.device_put(np.float32(1), jax.NamedSharding(mesh, jax.P()))
            for function in (halves, jax.jit(halves)):
                assert_array_equal(function(spread, one), x.reshape(2, 4).cumsum(1).ravel() + 1)
            with jax.set_mesh(mesh):
                gradients = jax.jit(jax.grad(lambda *xs: halves(*xs).sum(), (0, 1)))(spread, one)
                assert_array_equal(gradients[0], [4, 3, 2, 1] * 2)
                assert gradients[1] == 8
                gradient = jax.jit(jax.grad(lambda x: numba_scan.cumsum(x).sum()))(spread)
                assert_array_equal(gradient, 8 - x)
                rows = jax.device_put(x.reshape(2, 4), spread.sharding)
                sums = jax.jit(lambda rows: jax.vmap(numba_scan.cumsum)(rows) + rows)(rows)
                assert_array_equal(sums, np.cumsum(rows, 1) + rows)
    """
    run_python(program, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="2")


def test_gradients_under_strict_promotion(put):
    def total(x):
        offsets = jnp.array([0, 20, 50])
        peaks = scan(x, "maximum", offsets=offsets, initial=x[0, :2])
        return median(x, axis=1).sum() + peaks.sum() + linear_recurrence(x[0] / 9, x).sum()

    want = jax.grad(total)(put(X))
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        np.testing.assert_array_equal(jax.grad(total)(put(X)), want)


def test_keys_on_the_host_are_not_narrowed(put, run):
    for keys in (np.array([1, 1, 1 + 1e-9]), np.array([0, 0, 2**40]), list("aab")):
        assert run(functools.partial(scan, keys=keys), put([1, 1, 1])).tolist() == [1, 2, 1]


ON_TWO_CPUS = """
    import jax, numpy as np, numba_scan as ns

    jax.config.update("jax_num_cpu_devices", 2)
    jax.set_mesh(jax.make_mesh((2,), ("x",), axis_types=(jax.sharding.AxisType.Explicit,)))
"""


def test_sharded_batches_of_offsets_and_partial_sums():
    script = """
        x = jax.device_put(np.float32([[3, 1, 2], [6, 5, 4]]), jax.P("x"))
        offsets = jax.device_put(np.int32([[0, 2, 3], [0, 1, 3]]), jax.P("x"))
        print(jax.jit(jax.vmap(lambda x, cuts: ns.sort(x, offsets=cuts)))(x, offsets).tolist())
        partial_sums = lambda x: ns.sort(jax.lax.pcast(x, "x", to="unreduced"))
        try:
            jax.shard_map(partial_sums, in_specs=jax.P("x"), out_specs=jax.P(unreduced={"x"}))(x)
        except (TypeError, NotImplementedError) as error:
            print("unreduced" in str(error))
    """
    said = run_python(ON_TWO_CPUS, script, JAX_PLATFORMS="cpu")
    assert said == "[[1.0, 3.0, 2.0], [6.0, 4.0, 5.0]]\nTrue\n"


def test_a_program_ends_while_a_call_waits_for_its_input():
    script = """
        import faulthandler
        from concurrent.futures import ThreadPoolExecutor

        faulthandler.dump_traceback_later(200, exit=True)
        work = jax.jit(lambda m: ns.sort(jax.numpy.linalg.matrix_power(m, 8)[0]))
        matrix = jax.numpy.eye(1200)
        print(work(matrix)[-1])
        work(matrix)
        kept = ThreadPoolExecutor().submit(work, np.eye(1200, dtype="f4")).result()
    """
    assert run_python(ON_TWO_CPUS, script, JAX_PLATFORMS="cpu") == "1.0\n"
