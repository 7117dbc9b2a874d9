"""An array library for the interpreter's memory, and its adapter."""

import weakref

import numpy as np

from numba_scan.interop import Adapter
from numba_scan.interop.numpy import export_dtype, shared_operand
from tests.interpreter.memory import ALIGNMENT, address_of


class _Allocation:
    """Frees its memory when the last array on it is dropped, as a real library would."""

    def __init__(self, memory, size, misalignment):
        start = memory.allocate(size, misalignment)
        self.bytes = memory.bytes_at(start, size)
        weakref.finalize(self, memory.free, start).atexit = False


class InterpretedArray:
    """A device array. It can be sliced, but NumPy cannot read it."""

    def __init__(self, elements, allocation):
        self._elements, self._allocation = elements, allocation
        self.dtype, self.shape, self.strides = elements.dtype, elements.shape, elements.strides
        self.ndim, self.size, self.address = elements.ndim, elements.size, address_of(elements)

    @classmethod
    def empty(cls, memory, layout, misalignment=0):
        """Junk with exact bounds, whose first element is at `misalignment` modulo 256."""
        low, high = layout.extent()
        allocation = _Allocation(memory, high - low, (misalignment + low) % ALIGNMENT)
        dtype, shape, strides = layout
        return cls(
            np.ndarray(shape, export_dtype(dtype), allocation.bytes, -low, strides), allocation
        )

    def viewed(self, function):
        """The view that `function` makes of a NumPy array with this layout."""
        elements = function(self._elements)
        if elements.size and not np.may_share_memory(elements, self._allocation.bytes):
            raise ValueError("that makes a copy, not a view")
        return InterpretedArray(elements, self._allocation)

    def __getitem__(self, index):
        index = index if isinstance(index, tuple) else (index,)
        # With an ellipsis, NumPy gives a 0-d view in place of a scalar.
        return self.viewed(lambda elements: elements[index if ... in index else (*index, ...)])

    def __len__(self):
        return len(self._elements)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("a device array cannot be read on the host; use the device's `get`")

    def __repr__(self):
        return f"InterpretedArray({self.dtype}, shape={self.shape}, strides={self.strides})"


class InterpretedAdapter(Adapter):
    """`current_stream` is the stream that this library says it is working on."""

    has_memory_pool = True

    def __init__(self, memory):
        self.memory = memory
        self.current_stream = 0

    def describe(self, array):
        facts = array.dtype, array.shape, array.strides, 0, array.address & 15, True
        return shared_operand(self, *facts), array.address, array

    def describe_plain(self, array):
        return self.describe(array)

    def allocator(self, layout, device):
        def allocate():
            array = InterpretedArray.empty(self.memory, layout)
            return array, array.address

        return allocate

    def stream(self, owner, device):
        return self.current_stream
