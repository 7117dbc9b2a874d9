"""Each library's arrays come back as its own."""

import numpy as np
import pytest

from numba_scan import cumsum, scan, sort

X = np.random.default_rng(0).integers(-9, 9, 100_003).astype("f4")


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="PyTorch is not installed")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def tensor(request, torch):
    return torch.tensor(X, device=request.param)


def test_tensors(torch, tensor):
    for function, expected in ((scan, np.cumsum), (sort, np.sort)):
        result = function(tensor)
        assert (type(result), result.device) == (torch.Tensor, tensor.device)
        assert np.array_equal(result.cpu().numpy(), expected(X))


def test_tensor_dtypes_and_layouts(torch, tensor):
    matrix = tensor[:100_000].reshape(250, 400).T
    result = cumsum(matrix, 0)
    assert torch.equal(result, matrix.cumsum(0))
    assert result.stride() == matrix.stride()
    small = tensor.abs().to(torch.uint8)
    assert torch.equal(cumsum(small), small.cumsum(0))
    assert cumsum(small).dtype == torch.int64
    assert torch.equal(cumsum(tensor, dtype=torch.bfloat16), tensor.cumsum(0).bfloat16())
    conjugate = (tensor * 1j).conj()
    assert torch.equal(cumsum(conjugate), conjugate.cumsum(0))


def test_autograd_learns_that_out_was_overwritten(torch, tensor):
    weights = torch.ones_like(tensor, requires_grad=True)
    product = (weights * tensor).sum()
    scan(tensor, out=tensor)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


@pytest.mark.cuda
def test_torch_streams_and_graphs(torch):
    x, stream = torch.tensor(X, device="cuda"), torch.cuda.Stream()
    scan(x), sort(x)
    with torch.cuda.stream(stream):
        stream.wait_stream(torch.cuda.default_stream())
        torch.cuda._sleep(10**8)
        late = x * 2
        assert torch.equal(scan(late), late.cumsum(0))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        sums, ordered = scan(x), sort(x)
    for _ in range(3):
        x += 1
        graph.replay()
        assert torch.equal(sums, x.cumsum(0))
        assert torch.equal(ordered, x.sort().values)


@pytest.mark.cuda
@pytest.mark.parametrize("own_stream", [False, True])
def test_numba_device_arrays(own_stream):
    from numba import cuda

    x = cuda.to_device(X, cuda.stream() if own_stream else 0)
    for function, expected in ((scan, np.cumsum), (sort, np.sort)):
        result = function(x)
        assert isinstance(result, cuda.devicearray.DeviceNDArray)
        tail = result[5:]
        del result
        function(x[::2])
        cuda.synchronize()
        assert np.array_equal(tail.copy_to_host(), expected(X)[5:])
    assert scan(x[:0]).shape == (0,)
    cuda.synchronize()
