"""The fixtures, and the product's runtime running through them."""

import numpy as np
import pytest

from numba_scan import scan
from tests.interpreter import OutOfBoundsError, TrapError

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


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_put_and_get_keep_the_layout(gpu, view):
    host = view(grid())
    array = gpu.put(host)
    back = gpu.get(array)
    np.testing.assert_array_equal(back, host, strict=True)
    if host.size:
        assert array.strides == back.strides == host.strides
        assert gpu.address(array) % 256 == host.ctypes.data % 256


def test_launches_are_logged_and_their_ptx_can_be_rewritten(interpreter):
    x = interpreter.put(np.ones(6, np.float32))
    scan(x)
    (launched,) = interpreter.launches
    assert f".entry {launched.name}" in launched.ptx
    interpreter.rewrite_ptx(lambda ptx: ptx.replace("ret;", "trap;"))
    with pytest.raises(TrapError):
        scan(x)


def test_host_arrays_reach_the_interpreter(interpreter):
    assert scan(np.ones(3, np.float32), device="cuda").tolist() == [1, 2, 3]
    assert interpreter.launches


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
