"""The C functions of the driver that the compiled player calls, for an `InterpretedGpu`."""

import ctypes
import itertools
from ctypes import POINTER, c_int, c_int64, c_uint, c_void_p

from numba_scan.cuda.runtime.player import Driver, launch_words

_PRIMARY = 7  # the id of the primary context


class LaunchConfig(ctypes.Structure):
    """`CUlaunchConfig`."""

    _fields_ = (
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("stream", c_int64),
        ("attributes", c_void_p),
        ("attribute_count", c_uint),
    )


class InterpretedDriver:
    """An exception cannot pass through compiled code, so it waits in `errors` under its status."""

    def __init__(self, gpu):
        self._gpu, self._launchers, self._statuses = gpu, [], itertools.count(1)
        self.errors = {}
        self._functions = [
            self._c_function(
                self._launch, POINTER(LaunchConfig), c_int64, c_int64, POINTER(c_int64)
            ),
            self._c_function(self._memset, *[c_int64] * 4),
            self._c_function(lambda *arguments: gpu.copy(*arguments), *[c_int64] * 4),
            self._answering(lambda _: _PRIMARY * gpu.is_current(), c_int64),
            self._answering(lambda stream: stream, c_int64),
            self._answering(lambda stream: gpu.is_capturing(stream), c_int),
        ]
        addresses = [ctypes.cast(function, c_void_p).value for function in self._functions]
        self.entry_points = Driver(*addresses, _PRIMARY, least_legacy=0)

    def load(self, launcher):
        if launcher not in self._launchers:
            self._launchers.append(launcher)
        handle = self._launchers.index(launcher)
        return launch_words(handle, handle, False, *getattr(launcher, "sizes", (1, 0)))

    def _c_function(self, function, *parameters):
        def guarded(*arguments):
            try:
                function(*arguments)
            except BaseException as error:
                self.errors[status := next(self._statuses)] = error
                return status
            return 0

        return ctypes.CFUNCTYPE(c_int, *parameters)(guarded)

    def _answering(self, function, kind):
        def answer(handle, result):
            result[0] = function(handle)

        return self._c_function(answer, c_int64, POINTER(kind))

    def _memset(self, address, byte, size, stream):
        assert byte == 0
        self._gpu.zero(address, size, stream)

    def _launch(self, config, handle, parameters, extra):
        config, launcher = config[0], self._launchers[handle]
        threads, shared_bytes = getattr(launcher, "sizes", (1, 0))
        assert [*config.grid[1:], *config.block] == [1, 1, threads, 1, 1]
        assert (config.shared_bytes, config.attribute_count) == (shared_bytes, 0)
        assert (parameters, extra[0], extra[2], extra[4]) == (0, 1, 2, 0)
        count = c_int64.from_address(extra[3]).value // 8
        launcher(config.grid[0], config.stream, *(c_int64 * count).from_address(extra[1]))
