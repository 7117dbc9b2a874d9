"""The interpreter behind the methods of the driver's `Gpu`. Queued work is done at once."""

import contextlib
import ctypes
import functools
import itertools
import struct
from typing import NamedTuple

from numba_scan.cuda import tuning
from numba_scan.cuda.runtime import compiler
from tests.interpreter.driver import InterpretedDriver
from tests.interpreter.memory import address_of
from tests.interpreter.program import Program


class Launched(NamedTuple):
    """One launch. `name` is the kernel's mangled name, and `build(spec)` made it."""

    name: str
    ptx: str
    build: object
    spec: object
    blocks: int
    threads: int
    arguments: tuple[int, ...]


def compile_cached(build, spec, architecture):
    return compiler.compile_kernel(build, spec, architecture, "ptx")


def compile_afresh(build, spec, architecture):
    """For kernels that a test has patched, which the disk cache must neither serve nor keep."""
    if isinstance(spec, compiler.Resized):
        binary = compile_afresh(build, spec.spec, architecture)
        return binary._replace(threads=spec.threads, dynamic_shared_bytes=spec.dynamic_shared_bytes)
    return compiler.compile_uncached(build(spec), architecture, "ptx")


load_program = functools.lru_cache(256)(Program)


class InterpretedGpu:
    """`rewrite(ptx)` may change each kernel's text. Streams in `capturing` claim to be captured."""

    ordinal = 0
    name = "PTX interpreter"
    driver_version = "none"
    own_stream = 99
    current = beside_captures = contextlib.nullcontext

    def __init__(
        self, machine, architecture=90, multiprocessors=2, compile=compile_cached, rewrite=str
    ):
        self.machine = machine
        self.architecture = architecture
        self.multiprocessors = multiprocessors
        self.launches = []
        self.capturing = set()
        self.waits = []  # (stream, the stream that it was made to wait for)
        self.resources = None
        self._compile, self._rewrite = compile, rewrite
        self._kernels = {}
        self._event_numbers = itertools.count(1)
        self._events = set()
        self._driver = InterpretedDriver(self)

    def enter(self):
        return False

    def leave(self):
        raise AssertionError("`enter` did not ask for `leave`")

    def kernel(self, build, spec):
        if (build, spec) not in self._kernels:
            self._kernels[build, spec] = self._load(build, spec)
        return self._kernels[build, spec]

    def kernels(self, wanted):
        return [self._driver.load(self.kernel(*each)) for each in wanted]

    def for_player(self):
        return self._driver.entry_points

    def raise_error(self, status):
        raise self._driver.errors.pop(status)

    def is_current(self):
        return True

    def _load(self, build, spec):
        binary = self._compile(build, spec, self.architecture)
        program = load_program(self._rewrite(binary.code.decode()))
        threads, shared_bytes = binary.threads, binary.dynamic_shared_bytes
        needed = sum(size for _, _, size in program.shared_layout(shared_bytes).variables)
        if needed > tuning.hardware(self.architecture).shared_bytes:
            raise RuntimeError(f"sm_{self.architecture} has no {needed} bytes of shared memory")
        # The driver packs its arguments this way, and so refuses the same ones.
        pack = struct.Struct(f"{binary.parameter_count}q").pack

        def launch(blocks, _stream, *arguments):
            pack(*arguments)
            self.launches.append(
                Launched(program.name, program.ptx, build, spec, blocks, threads, arguments)
            )
            self.machine.launch(program, blocks, threads, arguments, shared_bytes)

        launch.sizes = threads, shared_bytes
        return launch

    def allocate_on_host(self, size):
        return self.machine.memory.allocate(size)

    def allocate(self, size, stream):
        return self.machine.memory.allocate(size)

    def free(self, address, stream):
        self.machine.memory.free(address)

    def zero(self, address, size, stream):
        if size:
            self.machine.memory.bytes_at(address, size)[:] = 0

    def copy(self, target, source, size, stream):
        if size:
            ctypes.memmove(self._checked(target, size), self._checked(source, size), size)

    def _checked(self, address, size):
        """Either end of a copy may be on the host, where there is nothing to check."""
        memory = self.machine.memory
        return address_of(memory.bytes_at(address, size)) if memory.covers(address) else address

    def stream_identity(self, stream):
        return -1 if stream <= 1 else None if stream in self.capturing else stream

    def synchronize(self, stream):
        if stream in self.capturing:
            raise RuntimeError("cannot wait for a stream that is being captured")

    def finish(self):
        pass

    def record(self, stream):
        event = next(self._event_numbers)
        self._events.add(event)
        return event

    def follow(self, stream, other):
        self.waits.append((stream, other))

    def is_capturing(self, stream):
        return stream in self.capturing

    def has_happened(self, event):
        if event not in self._events:
            raise RuntimeError(f"event {event} was never recorded, or has been discarded")
        return True

    def discard(self, event):
        self._events.remove(event)
