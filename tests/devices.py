"""The two devices that GPU tests run on, behind one interface. `conftest.py` has the fixtures."""

import ctypes
import functools
from abc import ABC, abstractmethod

import numpy as np

from numba_scan.core import reuse
from numba_scan.core.layout import Layout
from numba_scan.cuda.runtime import driver
from numba_scan.cuda.select.tuning import Shape
from numba_scan.dispatch import eager, planning
from numba_scan.interop import ADAPTERS
from tests.interpreter import Machine, Schedule
from tests.interpreter.arrays import InterpretedAdapter, InterpretedArray
from tests.interpreter.gpu import InterpretedGpu, compile_afresh
from tests.interpreter.memory import ALIGNMENT, address_of
from tests.places import Cpu
from tests.sort import tiles
from tests.tunings import module_of

# Changes to each `tuning.NAME_tuning`, so that a few hundred elements fill several tiles.
SMALL_TILES = {
    "scan": {
        "threads": 64,
        "state_words": 8,
        "resident_items": 24,
        "large_resident_items": 24,
        "resident_columns": 32,
        "resident_chunk": 3,
        "fewest_walked_rows": 40,
        "walked_items": 8,
        "walked_vector": 8,
        "movers": 64,
        "enough_serial_blocks": 16,
        "serial_bytes": 12 << 10,
        "fewest_serial_lines": (600, 600, 600),
        "shortest_serial_line": 40,
        "piece": 64,
        "window": 8,
        "column_window": 8,
        "resident_window": 8,
        "column_reads": 2,
        "spin_limit": 4,
        "short_spin_limit": 1,
        "prefetch_bytes": 16 << 10,
        "pin_from": 64 << 10,
        "column_prefetch_bytes": 16 << 10,
        "checkpoint_batch": 64,
    },
    "groups": {
        "threads": 64,
        "state_words": 8,
        "loaded_words": 4,
        "strips": (5, 11),
        "enough_threads": 1024,
        "patience": 1,
    },
    "search": {"tree_from": 200, "near": 300},
    "move": {"blocks_per_sm": 1, "buckets_from": 1000, "bucket_bits": 9},
    "sort": tiles.SMALL,
    "sample": {
        "shapes": (Shape(32, 2, 32, digit_bits=5), Shape(64, 2, 128, digit_bits=7)),
        "keys_per_thread": 8,
        "shortlist_ratio": 2,
        "shortest_share": 200,
        "most_selected": 16,
        "selection_ratio": 8,
        "shortest_selected": 300,
    },
    "select": {
        "segment_shape": Shape(32, 2, 32, digit_bits=5),
        "enough_segment_blocks": 4,
        "short_shapes": ((4, 32),),
        "tournament_shapes": (Shape(64, 2, 128, digit_bits=7),),
        "descent_rounds": 1,
        "rank_shape": Shape(64, 2, 128, digit_bits=7),
        "few": 8,
        "shortest_selected": 100,
        "tournament_ratio": 8,
        "block_length": 1000,
    },
}


def _layout(array):
    return Layout(array.dtype, array.shape, array.strides)


class Device(ABC):
    """Moves arrays to and from a GPU. `gpu` is the `Gpu` that the public functions use now."""

    def __init__(self, monkeypatch):
        self._monkeypatch = monkeypatch
        self._tunings = {}

    def put(self, array):
        """Copy an array to the device, keeping its strides and its address modulo 256."""
        array = np.asarray(array)
        low, high = _layout(array).extent()
        result, address = self._empty(_layout(array), address_of(array) % ALIGNMENT)
        self._copy(address + low, address_of(array) + low, high - low)
        return result

    def get(self, array):
        """Copy a device array to the host, keeping its strides."""
        low, high = _layout(array).extent()
        buffer = np.empty(high - low, np.uint8)
        self._copy(address_of(buffer), self.address(array) + low, high - low)
        return np.ndarray(array.shape, array.dtype, buffer, -low, array.strides)

    def write(self, address, array):
        """Copy a dense host array to this address on the device."""
        self._copy(address, address_of(array), array.nbytes)

    def tune(self, name, **changes):
        """Change fields of `tuning.NAME_tuning` for the rest of the test. Replaces `gpu`."""
        module, function = module_of(name), f"{name}_tuning"
        current = getattr(module, function)
        self._tunings.setdefault((module, function), current)
        self._monkeypatch.setattr(
            module, function, lambda *args, **kwargs: current(*args, **kwargs)._replace(**changes)
        )
        self._renew()

    def use_full_tiles(self):
        """Go back to the tunings that users get. Replaces `gpu`."""
        for (module, function), original in self._tunings.items():
            self._monkeypatch.setattr(module, function, original)
        self._renew()

    @abstractmethod
    def view(self, array, function):
        """The view that `function`, such as `lambda a: a[::-1].T`, makes of a device array."""

    @abstractmethod
    def within(self, memory, layout, start):
        """An array with this layout, whose first element is at `start` in an array of bytes."""

    @abstractmethod
    def address(self, array):
        """The address of a device array's first element."""

    @abstractmethod
    def _empty(self, layout, misalignment):
        """An uninitialised device array, and its address."""

    @abstractmethod
    def _copy(self, target, source, size):
        """Copy bytes between the host and the device, once all earlier work is done."""

    @abstractmethod
    def _renew(self):
        """Install a new `Gpu`, which has loaded no kernels, and forget all plans."""


class Interpreter(Device):
    """The PTX interpreter, with small tiles. `launches` lists every launch so far."""

    is_real = False

    def __init__(self, monkeypatch):
        super().__init__(monkeypatch)
        self.machine = Machine()
        self.adapter = InterpretedAdapter(self.machine.memory)
        self.launches = []
        self._options = {}
        monkeypatch.setitem(ADAPTERS, InterpretedArray, self.adapter)
        monkeypatch.setattr(driver, "GPUS", {})
        monkeypatch.setattr(driver, "current_gpu", lambda: self.gpu)
        monkeypatch.setattr(planning, "has_gpu", functools.cache(planning.has_gpu.__wrapped__))
        for name, changes in SMALL_TILES.items():
            self.tune(name, **changes)

    def schedule(self, **fields):
        """Run later launches under `Schedule(**fields)`."""
        self.machine.use(Schedule(**fields))

    def pretend(self, **hardware):
        """Have another `architecture`, such as 75, or number of `multiprocessors`."""
        self._renew(**hardware)

    def rewrite_ptx(self, rewrite):
        """Pass each kernel's PTX through `rewrite(text) -> text`, to seed a fault."""
        self._renew(rewrite=rewrite)

    def recompile(self):
        """Compile kernels afresh and cache none on disk, after patching their source."""
        self._monkeypatch.setattr(reuse, "_jitted", functools.cache(reuse._jitted.__wrapped__))
        self._renew(compile=compile_afresh)

    def view(self, array, function):
        return array.viewed(function)

    def within(self, memory, layout, start):
        return memory.viewed(lambda elements: Cpu().within(elements, layout, start))

    def address(self, array):
        return array.address

    def _empty(self, layout, misalignment):
        array = InterpretedArray.empty(self.machine.memory, layout, misalignment)
        return array, array.address

    def _copy(self, target, source, size):
        ctypes.memmove(target, source, size)

    def _renew(self, **options):
        self._options |= options
        eager.forget_plans()
        self.gpu = driver.GPUS[0] = InterpretedGpu(self.machine, **self._options)
        self.gpu.launches = self.launches


class RealGpu(Device):
    """The current GPU, with CuPy arrays and the tunings that users get."""

    is_real = True

    def __init__(self, monkeypatch):
        import cupy

        super().__init__(monkeypatch)
        self._cupy = cupy
        self.gpu = driver.current_gpu()

    def view(self, array, function):
        return function(array)

    def within(self, memory, layout, start):
        return self._cupy.ndarray(layout.shape, layout.dtype, memory.data + start, layout.strides)

    def address(self, array):
        return array.data.ptr

    def _empty(self, layout, misalignment):
        low, high = layout.extent()
        memory = self._cupy.cuda.alloc(high - low + ALIGNMENT)
        memory += (misalignment + low - memory.ptr) % ALIGNMENT - low
        return self._cupy.ndarray(layout.shape, layout.dtype, memory, layout.strides), memory.ptr

    def _copy(self, target, source, size):
        runtime = self._cupy.cuda.runtime
        runtime.deviceSynchronize()
        if size:
            runtime.memcpy(target, source, size, runtime.memcpyDefault)
            # A copy from pageable memory may return before the bytes are on the GPU.
            runtime.deviceSynchronize()

    def _renew(self):
        eager.forget_plans()
        self.gpu = driver.Gpu(self.gpu.ordinal)
        self._monkeypatch.setitem(driver.GPUS, self.gpu.ordinal, self.gpu)
