"""Lengths that depend on the data, under PyTorch, JAX and graph capture."""

import numpy as np
import pytest

from numba_scan import compress, flatnonzero, reduce, reduce_by_key, run_length_encode, scan, sort

KEYS = np.array([4, 4, 4, 1, 1, 4, 4, 4, 4])
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_derivatives_with_no_size(device):
    torch = pytest.importorskip("torch")
    keys = torch.tensor(KEYS, device=device)
    x = torch.rand(9, 2, dtype=torch.float64, device=device, requires_grad=True)
    for function in (
        lambda x: compress(keys == 1, x, 0),
        lambda x: compress(keys == 4, x),
        lambda x: compress(keys == 0, x, 0).sum(),
        lambda x: reduce_by_key(keys, x)[1],
        lambda x: reduce(x, axis=0, offsets=[0, 4, 4, 9]),
    ):
        assert torch.autograd.gradcheck(function, x, check_forward_ad=True, fast_mode=True)
        assert torch.autograd.gradgradcheck(function, x, fast_mode=True)
    gradient = torch.func.grad(lambda x: compress(keys == 1, x, 0).sum())(x)
    assert gradient[:, 0].tolist() == (KEYS == 1).tolist()


@pytest.mark.slow
def test_pytorchs_tracers_need_a_size():
    torch = pytest.importorskip("torch")
    from torch.fx.experimental.proxy_tensor import make_fx

    def find(x):
        return flatnonzero(x)

    x = torch.tensor([[0, 1], [1, 0]])
    for traced in (torch.vmap(find), make_fx(find), torch.compile(find, fullgraph=True)):
        with pytest.raises((TypeError, RuntimeError), match="pass size="):
            traced(x)
    assert torch.compile(find, backend="aot_eager")(x).tolist() == [1, 2]  # between two graphs


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_jax(device):
    jax = pytest.importorskip("jax")
    keys, x = jax.device_put((KEYS, np.arange(9.0)), jax.devices(device)[0])
    assert [each.tolist() for each in reduce_by_key(keys, x)] == [[4, 1, 4], [3, 7, 26]]
    gradient = jax.grad(lambda x: compress(keys == 1, x).sum())(x)
    assert gradient.tolist() == (KEYS == 1).tolist()
    assert int(jax.jit(lambda k: reduce(k, "maximum", transform=lambda v: 2 * v))(keys)) == 8
    with pytest.raises(TypeError, match="pass size="):
        jax.jit(run_length_encode)(keys)


@pytest.mark.cuda
def test_a_group_by_is_captured(rng):
    torch = pytest.importorskip("torch")
    keys, x = torch.zeros(50_000, dtype=torch.int32, device="cuda"), torch.ones(50_000).cuda()

    def group_by(**options):
        return reduce_by_key(sort(keys), x, **options)

    group_by(size=8, fill_value=-1)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        firsts, totals, count = group_by(size=8, fill_value=-1)
        with pytest.raises(TypeError, match="pass size="):
            group_by()
    for groups in (7, 3):
        drawn, padding = rng.integers(0, groups, 50_000), [-1] * (8 - groups)
        keys.copy_(torch.from_numpy(drawn))
        graph.replay()
        assert (int(count), firsts.tolist()) == (groups, [*range(groups), *padding])
        assert totals.tolist() == [*np.bincount(drawn), *padding]


@pytest.mark.cuda
def test_a_named_stream_and_numbas_arrays(rng):
    from numba import cuda

    keys, stream = np.sort(rng.integers(0, 999, 10**6)), cuda.stream()
    on_gpu = cuda.to_device(keys, stream)
    for options in ({}, {"stream": stream}):
        for got, want in zip(
            run_length_encode(on_gpu, **options), np.unique_counts(keys), strict=True
        ):
            np.testing.assert_array_equal(got.copy_to_host(), want)
    assert flatnonzero(on_gpu).shape == (np.count_nonzero(keys),)
    assert flatnonzero(cuda.to_device(np.zeros(5))).shape == (0,)


@pytest.mark.slow
def test_a_transform_of_dask_arrays_is_refused():
    da = pytest.importorskip("dask.array")
    with pytest.raises(TypeError, match="Dask"):
        scan(da.ones(4), transform=lambda v: v)
