"""The CPU behind the same interface as the two GPUs, so that one test serves all three."""

import ctypes

import numpy as np


class Cpu:
    is_real = True

    def put(self, array):
        return np.asarray(array)

    def get(self, array):
        assert isinstance(array, np.ndarray)
        return array

    def view(self, array, function):
        return function(array)

    def within(self, memory, layout, start):
        return np.ndarray(layout.shape, layout.dtype, memory, start, layout.strides)

    def write(self, address, array):
        ctypes.memmove(address, array.ctypes.data, array.nbytes)


class Place:
    """Calls public functions on a device with host arrays in and out.

    `tile` is about the number of 32-bit elements in one of its tiles.
    """

    def __init__(self, device):
        self.device = device
        self.is_cpu = isinstance(device, Cpu)
        self.where = {"device": "cpu"} if self.is_cpu else {}
        self.tile = 16384 if device.is_real else 512
        self.put, self.get, self.view = device.put, device.get, device.view

    def _each(self, function, value):
        if isinstance(value, tuple):
            return tuple(self._each(function, part) for part in value)
        return function(value) if hasattr(value, "shape") and value.shape else value

    def __call__(self, function, *arguments, **options):
        arguments = self._each(self.put, arguments)
        options = {
            name: value if name == "dtype" else self._each(self.put, value)
            for name, value in options.items()
        }
        return self._each(self.get, function(*arguments, **options, **self.where))
