"""From a `@cuda.jit` function to machine code, with no GPU needed."""

import functools
import json
import re
import sys
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numba
import numba_cuda
from cuda.bindings import nvjitlink
from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib
from numba import cuda

from numba_scan._version import VERSION
from numba_scan.core import cache, threads
from numba_scan.cuda.runtime import frontend

_OLDEST_ARCHITECTURE = 75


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


class _LinkError(RuntimeError):
    """nvJitLink has refused a kernel."""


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
    return _begin(build, spec, architecture, output)()


def compile_together(
    kernels: Sequence[tuple[Builder, Hashable]], architecture: int
) -> list[Binary]:
    """Numba works on one kernel at a time, but the one before can be linked meanwhile."""
    begun: list[Callable[[], Binary]] = []
    binaries: list[Binary] = []

    def begin(build: Builder, spec: Hashable) -> None:
        begun.append(_begin(build, spec, architecture, "cubin"))

    def finish(rest: Callable[[], Binary]) -> None:
        binaries.append(rest())

    for kernel in kernels:
        tasks = [partial(begin, *kernel), *[partial(finish, rest) for rest in begun[-1:]]]
        threads.run(tasks, threads.available())
    return [*binaries, begun[-1]()]


def _begin(build: Builder, spec: Hashable, architecture: int, output: str) -> Callable[[], Binary]:
    """Do Numba's part, and return the function that does the rest."""
    if isinstance(spec, Resized):
        binary = _compile_once(build, spec.spec, architecture, output)
        return lambda: binary._replace(
            threads=spec.threads, dynamic_shared_bytes=spec.dynamic_shared_bytes
        )
    modules = __name__, build.__module__, type(spec).__module__
    source = cache.source_digest(*modules), build.__module__, build.__qualname__
    key = repr((_toolchain(), source, spec, architecture, output))
    stored = cache.read(key)
    if stored is not None:
        facts, _, code = stored.partition(b"\n")
        return lambda: Binary(code, *json.loads(facts))
    kernel = build(spec)
    ir = _translate(kernel, architecture)

    def finish() -> Binary:
        binary = _assemble(kernel, ir, architecture, output)
        cache.write(key, json.dumps(binary[1:]).encode() + b"\n" + binary.code)
        return binary

    return finish


@functools.cache
def _compile_once(build: Builder, spec: Hashable, architecture: int, output: str) -> Binary:
    return _begin(build, spec, architecture, output)()


def compile_uncached(kernel: Kernel, architecture: int, output: str = "cubin") -> Binary:
    return _assemble(kernel, _translate(kernel, architecture), architecture, output)


def _translate(kernel: Kernel, architecture: int) -> bytes:
    launch_bounds = kernel.threads, kernel.blocks_per_sm
    return frontend.translate(kernel.function, kernel.parameters, launch_bounds, architecture)


def _assemble(kernel: Kernel, ir: bytes, architecture: int, output: str) -> Binary:
    code, report = _link(ir, architecture, output)

    def figure(pattern: str) -> int:
        return max(map(int, re.findall(pattern, report)), default=0)

    return Binary(
        code,
        entry=re.findall(rb"(?:\.entry |\.nv\.info\.)(\w+)", code)[0].decode(),
        parameter_count=len(flatten(kernel.parameters, [])),
        threads=kernel.threads,
        dynamic_shared_bytes=kernel.dynamic_shared_bytes,
        starts_early=kernel.starts_early,
        static_shared_bytes=figure(r"(\d+) bytes smem"),
        registers=figure(r"Used (\d+) registers"),
        local_bytes=figure(r"(\d+) bytes stack frame"),
    )


def _link(ir: bytes, architecture: int, output: str) -> tuple[bytes, str]:
    """The code and, for a cubin, a report of the resources that it uses."""
    # No contraction: an operator must round alike wherever it is inlined. `cuda.core.Linker` spells
    # that option in a way that CUDA 13.0 rejects.
    options = [f"-arch=sm_{architecture}", "-lto", "-fma=0"]
    # A hit in the linker's own cache would leave its report empty.
    options += ["-ptx"] if output == "ptx" else ["-Xptxas=-v", "-verbose", "-no-cache"]
    linker = nvjitlink.create(len(options), options)

    def fetch(what: str) -> bytes:
        content = bytearray(getattr(nvjitlink, f"get_{what}_size")(linker))
        getattr(nvjitlink, f"get_{what}")(linker, content)
        return bytes(content)

    try:
        nvjitlink.add_data(linker, nvjitlink.InputType.LTOIR, ir, len(ir), "kernel")
        nvjitlink.complete(linker)
        if output == "ptx":
            return fetch("linked_ptx").rstrip(b"\0"), ""
        return fetch("linked_cubin"), fetch("info_log").decode()
    except nvjitlink.nvJitLinkError as error:
        raise _LinkError(f"cannot link a kernel: {fetch('error_log').decode()}") from error
    finally:
        nvjitlink.destroy(linker)


def flatten(arguments: tuple[Any, ...], flat: list[int]) -> list[int]:
    """Append nested kernel arguments to the `flat` list that a launch takes."""
    for part in arguments:
        if isinstance(part, tuple):
            flatten(part, flat)
        else:
            flat.append(part)
    return flat


def check_toolchain(driver_version: int) -> None:
    """Raise RuntimeError unless kernels can be compiled here, and run by this driver.

    `driver_version` is as `cuDriverGetVersion` gives it, such as 12080 for CUDA 12.8.
    """
    _libraries()
    major, minor = nvjitlink.version()
    driver = f"{driver_version // 1000}.{driver_version % 1000 // 10}"
    # A driver runs machine code from any release with its own major version, or an earlier one.
    if driver_version // 1000 < major:
        fix = (
            ", or install numba_scan with its cu12 extra" if 12000 <= driver_version < 13000 else ""
        )
        raise RuntimeError(
            f"the NVIDIA driver supports CUDA {driver}, but the compiler libraries are from CUDA "
            f"{major}.{minor}; update the driver{fix}"
        )
    # NVVM reports no release number, and some pairs work though the linker is older. So try them.
    try:
        compile_kernel(_build_empty_kernel, None, _OLDEST_ARCHITECTURE)
    except _LinkError as error:
        suffix = "-cu12" if major == 12 else ""
        nvvm = "nvidia-cuda-nvcc-cu12" if major == 12 else "nvidia-nvvm"
        raise RuntimeError(
            f"nvJitLink {major}.{minor} cannot link what NVVM compiles, as happens when it is the "
            f"older of the two. Run `pip install '{nvvm}=={major}.{minor}.*'`, or "
            f"`pip install --upgrade nvidia-nvjitlink{suffix}` if nothing else pins that. "
            f"In use: {describe_toolchain()}"
        ) from error


def describe_toolchain() -> str:
    """The libraries that compile kernels, for people to read. RuntimeError if one is missing."""
    libraries = _libraries()
    major, minor = nvjitlink.version()
    return f"NVVM at {libraries.nvvm}, nvJitLink {major}.{minor} at {libraries.linker}"


def _build_empty_kernel(_: None) -> Kernel:
    return Kernel(cuda.jit(lambda unused: None), (0,), threads=32)


class _Libraries(NamedTuple):
    nvvm: Path
    linker: Path


@functools.cache
def _libraries() -> _Libraries:
    try:
        found = [load_nvidia_dynamic_lib(name).abs_path for name in ("nvvm", "nvJitLink")]
    except DynamicLibNotFoundError as error:
        raise RuntimeError(
            "the CUDA compiler libraries (NVVM and nvJitLink) were not found; "
            "install numba_scan with its cu12 or cu13 extra"
        ) from error
    return _Libraries(*map(Path, found))


@functools.cache
def _toolchain() -> str:
    """The versions of everything that compiles a kernel."""
    compilers = [path.stat().st_size for path in _libraries()]  # NVVM reports no release number
    versions = VERSION, sys.version_info[:2], numba.__version__, numba_cuda.__version__, compilers
    return repr(versions)
