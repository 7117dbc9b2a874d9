"""A stand-in for an H100 that launches nothing and only counts the memory asked of it."""

import numpy as np

from numba_scan.core.layout import Layout, dense
from numba_scan.cuda.runtime import driver
from numba_scan.interop import ADAPTERS, Adapter, Array


class Phantom:
    """A device array of any size, with an address but no memory."""

    def __init__(self, address, layout):
        self.address, self.layout = address, layout
        self.shape, self.nbytes = layout.shape, layout.nbytes


class CountingGpu(Adapter):
    """Both the GPU and its array library. `requested` adds up the bytes of every allocation."""

    ordinal, architecture, multiprocessors = 0, 90, 132

    def __init__(self, monkeypatch):
        self.requested, self.launches, self._next = 0, [], 1 << 20
        monkeypatch.setitem(ADAPTERS, Phantom, self)
        monkeypatch.setattr(driver, "GPUS", {0: self})

    def array(self, dtype, shape, step=1):
        """An array in C order that has every `step`-th element of a larger one."""
        layout = dense(np.dtype(dtype), shape)
        strides = tuple(step * stride for stride in layout.strides)
        return Phantom(self.allocate(step * layout.nbytes, 0), Layout(layout.dtype, shape, strides))

    def allocate(self, size, stream):
        address = self._next
        self._next += -(-size // 256) * 256
        self.requested += size
        return address

    def wrap(self, array):
        return Array(array, self, array.address, array.layout, 0)

    def empty(self, layout, device, pool):
        return self.wrap(Phantom(self.allocate(layout.nbytes, 0), layout))

    def kernel(self, build, spec):
        return lambda blocks, *_: self.launches.append((build, spec, blocks))

    def expect(self, kernels):
        pass

    def copy(self, target, source, size, stream):
        self.launches.append(("copy", None, size))

    def zero(self, address, size, stream):
        self.launches.append(("zero", None, size))

    def enter(self):
        return False

    def stream_identity(self, stream):
        return -1
