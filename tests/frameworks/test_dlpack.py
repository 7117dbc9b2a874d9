"""Arrays that offer nothing but DLPack."""

import weakref

import numpy as np
import pytest

from numba_scan import cumsum, scan, sort
from numba_scan.core.array import as_numpy
from numba_scan.core.dtypes import BFLOAT16
from numba_scan.interop import describe

X = np.random.default_rng(0).integers(-9, 9, (6, 50)).astype("f4")


class Foreign:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


class Unversioned(Foreign):
    def __dlpack__(self, stream=None):
        return self._array.__dlpack__(stream=stream)


@pytest.mark.parametrize("kind", [Foreign, Unversioned])
def test_host_arrays_come_back_as_numpy(kind):
    for view in (X, X.T, X[::-2, 3:], X[:0]):
        np.testing.assert_array_equal(cumsum(kind(view), 1), view.cumsum(1), strict=True)
        np.testing.assert_array_equal(sort(kind(view)), np.sort(view), strict=True)


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i8", "f2", "f8", "c8", "c16"])
def test_dtypes(dtype):
    array = abs(X).astype(dtype)
    operand, address, _owner = describe(Foreign(array))
    np.testing.assert_array_equal(as_numpy(operand.layout, address), array, strict=True)


def test_dtypes_that_numpy_lacks():
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    operand, _, _ = describe(Foreign(torch.zeros(3, dtype=torch.bfloat16)))
    assert operand.layout.dtype == BFLOAT16
    pytest.importorskip("torch", "2.13")  # old ones do not export float8
    with pytest.raises(TypeError, match="DLPack dtype"):
        cumsum(Foreign(torch.zeros(3, dtype=torch.float8_e5m2)))


def test_out():
    target = np.zeros_like(X)
    out = Foreign(target)
    assert scan(X, out=out) is out
    np.testing.assert_array_equal(target, X.cumsum(1))
    target.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        scan(X, out=out)


def test_the_memory_is_handed_back():
    array = X.copy()
    alive = weakref.ref(array)
    cumsum(Foreign(array))
    del array
    assert alive() is None


def test_other_devices_are_refused():
    class OnVulkan(Foreign):
        def __dlpack_device__(self):
            return 7, 0

    with pytest.raises(TypeError, match="CPU and CUDA"):
        cumsum(OnVulkan(X))


@pytest.mark.cuda
@pytest.mark.parametrize("kind", [Foreign, Unversioned])
def test_gpu_arrays_are_waited_for_and_come_back_as_numbas(kind):
    import cupy
    from numba import cuda

    from tests.frameworks.waiting import keep_busy

    x = cupy.asarray(X)
    cumsum(kind(x * 2), 1)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        keep_busy(stream)
        result = cumsum(kind(x * 3), 1)
        assert not stream.done
    assert isinstance(result, cuda.devicearray.DeviceNDArray)
    np.testing.assert_array_equal(result.copy_to_host(), 3 * X.cumsum(1))
