"""From a `@cuda.jit` function to machine code, with no GPU needed."""

import functools
import json
import re
import time
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

from numba import cuda

from numba_scan.core import cache, threads
from numba_scan.cuda.runtime import frontend, toolchain


class Kernel(NamedTuple):
    """A `@cuda.jit` function and how to launch it.

    Kernels take only 64-bit integers, alone or in (named) tuples. `parameters` shows that
    structure with example values. A launch passes the same integers in one flat list.

    A kernel that `starts_early` is set up while the one before it in the stream is ending. Each of
    its threads must call `follow_earlier_kernels` before it touches memory.
    """

    function: Any
    parameters: tuple[Any, ...]
    threads: int
    blocks_per_sm: int = 1  # limits the registers that a thread may use
    dynamic_shared_bytes: int = 0
    starts_early: bool = False


# A builder makes a kernel from a spec. The spec's `repr` is part of the key of the disk cache, so
# it must be the same in every process, and must show everything that changes the code.
Builder = Callable[[Any], Kernel]


class Target(NamedTuple):
    architecture: int  # such as 90
    output: str = "cubin"  # or "ptx"
    driver: int = 0  # the version of the one that must load the code, such as 12080, or 0 for any


class Resized(NamedTuple):
    """A spec whose kernel suits blocks of any size, to launch with fewer threads than its most.

    All the sizes share one compilation.
    """

    spec: Hashable
    threads: int
    dynamic_shared_bytes: int


class Binary(NamedTuple):
    """A compiled kernel."""

    code: bytes
    entry: str
    release: int  # the major version of the CUDA that compiled it
    parameter_count: int
    threads: int
    dynamic_shared_bytes: int
    starts_early: bool
    static_shared_bytes: int
    registers: int
    local_bytes: int  # of each thread: spilled registers, and arrays that did not fit in them


def compile_kernel(
    build: Builder, spec: Hashable, architecture: int, output: Literal["cubin", "ptx"] = "cubin"
) -> Binary:
    """Compile `build(spec)` for an architecture such as 90, or fetch it from the disk cache."""
    return _begin(build, spec, Target(architecture, output))()


def compile_together(kernels: Sequence[tuple[Builder, Hashable]], target: Target) -> list[Binary]:
    """Numba works on one kernel at a time, but the one before can be linked meanwhile."""
    begun: list[Callable[[], Binary]] = []
    binaries: list[Binary] = []

    def begin(build: Builder, spec: Hashable) -> None:
        begun.append(_begin(build, spec, target))

    def finish(rest: Callable[[], Binary]) -> None:
        binaries.append(rest())

    for kernel in kernels:
        tasks = [partial(begin, *kernel), *[partial(finish, rest) for rest in begun[-1:]]]
        threads.run(tasks, threads.available())
    return [*binaries, begun[-1]()]


def compile_again(kernel: tuple[Builder, Hashable], target: Target) -> Binary:
    """Replace an entry of the cache that the driver could not load."""
    _compile_once.cache_clear()
    return _begin(*kernel, target, may_fetch=False)()


def _begin(
    build: Builder, spec: Hashable, target: Target, may_fetch: bool = True
) -> Callable[[], Binary]:
    """Do Numba's part, and return the function that does the rest."""
    if isinstance(spec, Resized):
        binary = _compile_once(build, spec.spec, target, may_fetch)
        return lambda: binary._replace(
            threads=spec.threads, dynamic_shared_bytes=spec.dynamic_shared_bytes
        )
    # The key names no compiler and no Python, so a kernel serves machines that have others or none.
    modules = (__name__, build.__module__, type(spec).__module__)
    (architecture, output, driver) = target
    source = cache.source_digest(*modules), build.__module__, build.__qualname__
    key = repr((source, spec, architecture, output))
    if may_fetch and (stored := cache.read(key)):
        facts, _, code = stored.partition(b"\n")
        binary = Binary(code, *json.loads(facts))
        if not driver or binary.release <= driver // 1000:
            return lambda: binary
    if driver:
        toolchain.check_driver(driver)
    started, kernel = time.perf_counter(), build(spec)
    ir = _translate(kernel, architecture)

    def finish() -> Binary:
        binary = _assemble(kernel, ir, architecture, output)
        cache.write(key, json.dumps(binary[1:]).encode() + b"\n" + binary.code)
        cache.log_compilation(build, f"sm_{architecture}", started)
        return binary

    return finish


@functools.cache
def _compile_once(build: Builder, spec: Hashable, target: Target, may_fetch: bool) -> Binary:
    return _begin(build, spec, target, may_fetch)()


def compile_uncached(kernel: Kernel, architecture: int, output: str = "cubin") -> Binary:
    return _assemble(kernel, _translate(kernel, architecture), architecture, output)


def _translate(kernel: Kernel, architecture: int) -> bytes:
    toolchain.release()  # which says what to install if a library is missing
    launch_bounds = kernel.threads, kernel.blocks_per_sm
    return frontend.translate(kernel.function, kernel.parameters, launch_bounds, architecture)


def _assemble(kernel: Kernel, ir: bytes, architecture: int, output: str) -> Binary:
    try:
        code, report = toolchain.link(ir, architecture, output)
    except toolchain.LinkError:
        _check_linker(architecture)
        raise

    def figure(pattern: str) -> int:
        return max(map(int, re.findall(pattern, report)), default=0)

    return Binary(
        code,
        entry=re.findall(rb"(?:\.entry |\.nv\.info\.)(\w+)", code)[0].decode(),
        release=toolchain.release()[0],
        parameter_count=len(flatten(kernel.parameters, [])),
        threads=kernel.threads,
        dynamic_shared_bytes=kernel.dynamic_shared_bytes,
        starts_early=kernel.starts_early,
        static_shared_bytes=figure(r"(\d+) bytes smem"),
        registers=figure(r"Used (\d+) registers"),
        local_bytes=figure(r"(\d+) bytes stack frame"),
    )


def _check_linker(architecture: int) -> None:
    """NVVM reports no release number, and an older linker sometimes works. So try the two."""
    empty = Kernel(cuda.jit(lambda unused: None), (0,), threads=32)
    try:
        toolchain.link(_translate(empty, architecture), architecture, "cubin")
    except toolchain.LinkError as error:
        raise toolchain.mismatch() from error


def flatten(arguments: tuple[Any, ...], flat: list[int]) -> list[int]:
    """Append nested kernel arguments to the `flat` list that a launch takes."""
    for part in arguments:
        if type(part) is int:
            flat.append(part)
        elif not isinstance(part, tuple):
            flat.append(int(part))
        elif len(part) == 1 and type(part[0]) is int:  # the commonest, and not worth a call
            flat += part
        else:
            flatten(part, flat)
    return flat
