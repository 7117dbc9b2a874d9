"""Makes a call on arrays of a chosen layout, and checks that it wrote only to its results."""

import ml_dtypes
import numpy as np

from numba_scan.core.array import as_numpy
from numba_scan.core.layout import Layout
from numba_scan.interop import adapter_for
from numba_scan.interop.numpy import export_dtype
from tests.interpreter.memory import address_of

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
COMPLEX, TIMES = ["complex64", "complex128"], ["m8[s]", "M8[D]"]
DTYPES = ["bool", *INTEGERS, *FLOATS, *COMPLEX, *TIMES]
LAYOUTS = ["dense", "shifted", "reversed", "strided", "transposed", "byte-swapped"]
METHODS = ["lookback", "two_pass"]
EITHER = [False, True]

_GUARD_BYTES, _JUNK = 512, 0xA5


def kind(dtype):
    return "f" if dtype == BFLOAT16 else np.dtype(dtype).kind


def around(*thresholds):
    """The lengths on both sides of each threshold, whichever side it belongs to."""
    return sorted({length + step for length in thresholds for step in (-1, 0, 1)} - {0})


def _layout(dtype, shape, name):
    """The layout of that name, and how far its first element is from an aligned address."""
    if name == "byte-swapped" and dtype != BFLOAT16:
        dtype = dtype.newbyteorder()
    order = range(len(shape)) if name == "transposed" else reversed(range(len(shape)))
    strides, step = [0] * len(shape), dtype.itemsize * {"reversed": -1, "strided": 2}.get(name, 1)
    for axis in order:
        strides[axis], step = step, step * max(shape[axis], 1)
    return Layout(dtype, shape, tuple(strides)), dtype.itemsize * (name == "shifted")


def _leaves(value):
    return [leaf for part in value for leaf in _leaves(part)] if type(value) is tuple else [value]


def _mapped(function, value):
    if isinstance(value, tuple):
        return tuple(_mapped(function, part) for part in value)
    return function(value)


class Stage:
    """`place` is a `Place`. All new arrays on it, scratch included, get guards on both sides."""

    def __init__(self, place, monkeypatch):
        self.device, self.where, self.is_cpu = place.device, place.where, place.is_cpu
        # The CPU has no tunings of its own, so it gets the sizes of an H100.
        self.architecture = 90 if place.is_cpu else self.device.gpu.architecture
        self.multiprocessors = 132 if place.is_cpu else self.device.gpu.multiprocessors
        self._guarded, self._inputs = [], []
        adapter = adapter_for(self.device.put(np.zeros(1)))
        allocator = adapter.allocator

        def guarded_allocator(layout, device):
            size = layout.nbytes + 2 * _GUARD_BYTES
            allocate_bytes = allocator(Layout(np.dtype(np.uint8), (size,), (1,)), device)

            def allocate():
                memory, address = allocate_bytes()
                for start in (0, size - _GUARD_BYTES):
                    self.device.write(address + start, np.full(_GUARD_BYTES, _JUNK, np.uint8))
                    self._guarded.append((memory[start : start + _GUARD_BYTES], None))
                exported = layout._replace(dtype=export_dtype(layout.dtype))
                return self.device.within(memory, exported, _GUARD_BYTES), address + _GUARD_BYTES

            return allocate

        monkeypatch.setitem(vars(adapter), "allocator", guarded_allocator)

    def run(self, function, *arguments, layout="dense", out=None, **options):
        """Call `function` with its NumPy arrays moved to the device, and fetch the results.

        `out` has arrays like the results, to pass fresh ones, or inputs, to write over those.
        """
        written = {id(array): None for array in _leaves(out)}

        def move(array):
            if not isinstance(array, np.ndarray):
                return array
            moved = self._put(array, layout, is_written=id(array) in written)
            if id(array) in written:
                written[id(array)] = moved
            return moved

        def target(like):
            moved = written[id(like)]
            return self._put(like, layout, is_written=True, fill=False) if moved is None else moved

        arguments = _mapped(move, arguments)
        options = {name: _mapped(move, value) for name, value in options.items()}
        if out is not None:
            options["out"] = _mapped(target, out)
        results = _mapped(self._get, function(*arguments, **options, **self.where))
        self._check_memory()
        return results

    def _put(self, values, name, is_written, fill=True):
        layout, shift = _layout(values.dtype, values.shape, name)
        low, high = layout.extent()
        size = high - low + 2 * _GUARD_BYTES + shift
        memory = np.full(size + 256, _JUNK, np.uint8)
        memory = memory[-address_of(memory) % 256 :][:size]
        start = _GUARD_BYTES + shift - low
        if fill:
            as_numpy(layout, address_of(memory) + start)[...] = values
        if is_written:
            moved = self.device.put(memory)
            self._guarded.append((moved, (layout, start)))
            return self.device.within(moved, layout, start)
        # An input has no guards, so that the interpreter refuses every read beyond it.
        array = np.ndarray(layout.shape, layout.dtype, memory, start, layout.strides)
        self._inputs.append((moved := self.device.put(array), array.tobytes()))
        return moved

    def _get(self, result):
        array = np.asarray(result) if self.is_cpu else self.device.get(result)
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())

    def _check_memory(self):
        for memory, result in self._guarded:
            found = np.array(self.device.get(memory))
            if result:
                layout, start = result
                cells = layout._replace(dtype=np.dtype(f"V{layout.dtype.itemsize}"))
                as_numpy(cells, address_of(found) + start)[...] = bytes([_JUNK]) * cells[0].itemsize
            assert (found == _JUNK).all(), "the call wrote outside its results"
        for moved, original in self._inputs:
            assert self.device.get(moved).tobytes() == original, "the call changed an input"
        self._guarded, self._inputs = [], []

    def same(self, got, want, tolerance=0):
        """Equal values, in which NaN equals NaN, of one dtype and shape."""
        for found, wanted in zip(_leaves(got), _leaves(want), strict=True):
            assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
            if wanted.dtype == BFLOAT16:
                found, wanted = found.astype(np.float32), wanted.astype(np.float32)
            if tolerance:
                np.testing.assert_allclose(found, wanted, rtol=tolerance, atol=tolerance)
            else:
                np.testing.assert_array_equal(found, wanted)

    def same_bits(self, got, want):
        self.same(*[_mapped(_bits, each) for each in (got, want)])
        assert [a.dtype for a in _leaves(got)] == [a.dtype for a in _leaves(want)]


def _bits(array):
    flat = np.ascontiguousarray(array).reshape(-1)
    width = min(array.itemsize & -array.itemsize, 8)
    return flat.view(f"u{width}").reshape(*array.shape, array.itemsize // width)
