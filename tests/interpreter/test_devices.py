"""The fixtures, and the product's runtime running through them."""

import inspect

import numpy as np
import pytest

from numba_scan.cuda.runtime.driver import Gpu
from numba_scan.dispatch import planning
from numba_scan.interop import wrap
from tests.interpreter import OutOfBoundsError, TrapError
from tests.interpreter.gpu import InterpretedGpu

VIEWS = {
    "whole": lambda a: a,
    "offset": lambda a: a[1:, 3:],
    "reversed": lambda a: a[::-1, ::-2],
    "transposed": lambda a: a.T,
    "broadcast": lambda a: np.broadcast_to(a[2], (3, 50)),
    "scalar": lambda a: a[1, 1, ...],
    "empty": lambda a: a[:0],
}


def grid():
    return np.arange(300, dtype=np.int16).reshape(6, 50)


def copy_on_device(target, source):
    arrays = [wrap(source), wrap(target)]
    with planning.begin(arrays, None, None) as call:
        call.copy(*reversed(arrays))


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_put_and_get_keep_the_layout(gpu, view):
    host = view(grid())
    array = gpu.put(host)
    back = gpu.get(array)
    np.testing.assert_array_equal(back, host, strict=True)
    if host.size:
        assert array.strides == back.strides == host.strides
        assert gpu.address(array) % 256 == host.ctypes.data % 256


def test_a_kernel_writes_through_a_view(gpu):
    target = gpu.put(np.zeros((50, 7), np.float32))
    copy_on_device(gpu.view(target, lambda a: a[::-1, 1:].T), gpu.put(grid()))
    expected = np.zeros((50, 7), np.float32)
    expected[::-1, 1:] = grid().T
    np.testing.assert_array_equal(gpu.get(target), expected)


def test_launches_are_logged_and_their_ptx_can_be_rewritten(interpreter):
    source, target = interpreter.put(grid()), interpreter.put(np.zeros((6, 50), np.float32))
    copy_on_device(target, source)
    (launched,) = interpreter.launches
    assert f".entry {launched.name}" in launched.ptx
    interpreter.rewrite_ptx(lambda ptx: ptx.replace("ret;", "trap;"))
    with pytest.raises(TrapError):
        copy_on_device(target, source)


def test_host_arrays_reach_the_interpreter(interpreter):
    with planning.begin([wrap(grid())], "cuda", None) as call:
        assert call.queue.gpu is interpreter.gpu


def test_dropping_the_last_view_frees_an_array(interpreter):
    array = interpreter.put(grid())
    row, address = array[1], array.address
    del array
    assert interpreter.machine.memory.allocated_bytes == grid().nbytes
    del row
    with pytest.raises(OutOfBoundsError, match="freed"):
        interpreter.gpu.zero(address, 1, 0)


def test_copies_are_bounds_checked(interpreter):
    host = grid()
    array = interpreter.put(host[1:])
    with pytest.raises(OutOfBoundsError):
        interpreter.gpu.copy(array.address, host.ctypes.data, host.nbytes, 0)


def test_the_interpreted_gpu_has_the_methods_of_the_real_one():
    def methods(cls):
        functions = inspect.getmembers(cls, inspect.isfunction)
        return {n: list(inspect.signature(f).parameters) for n, f in functions if n[0] != "_"}

    assert methods(InterpretedGpu) == methods(Gpu)
