"""JAX arrays, eagerly and under JAX's transforms."""

import os
import subprocess
import sys

import numpy as np
import pytest

from numba_scan import argsort, cumsum, linear_recurrence, scan, sort, sort_by_key, topk

jax = pytest.importorskip("jax", reason="JAX is not installed")
jnp = jax.numpy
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


def run_program(program, **settings):
    environment = os.environ | {"JAX_PLATFORMS": "cpu"} | settings
    subprocess.run([sys.executable, "-c", program], check=True, env=environment)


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


def test_integers_widen_as_far_as_jax_allows(put, run):
    x = put(X.astype("i4"))
    same(run(cumsum, x), X.cumsum(dtype="i4"), x)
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
    for offsets in ([0, 7, 50], np.array([0, 7, 50], ">i8"), put([0, 7, 50])):
        result = run(lambda x, offsets=offsets: scan(x, offsets=offsets, initial=[1, 2]), x)
        same(result, expected, x)
    with pytest.raises(ValueError, match="offsets must run from 0 to the length"):
        run(lambda x: sort(x, offsets=[0, 7]), x)
    with pytest.raises(TypeError, match="jax_enable_x64"):
        run(lambda x: scan(x, keys=np.arange(50) << 32), x)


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


def test_several_devices():
    program = """if True:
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
    """
    run_program(program, JAX_NUM_CPU_DEVICES="2")
