"""NVIDIA's compiler libraries. They are loaded only when a kernel is not in the cache."""

import functools
from pathlib import Path
from typing import NamedTuple

from cuda.bindings import nvjitlink
from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

from numba_scan.core.errors import NoCompilerError


class LinkError(RuntimeError):
    """nvJitLink has refused a kernel."""


def link(ir: bytes, architecture: int, output: str) -> tuple[bytes, str]:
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
        raise LinkError(f"cannot link a kernel: {fetch('error_log').decode()}") from error
    finally:
        nvjitlink.destroy(linker)


def release() -> tuple[int, int]:
    """The linker's, such as (13, 0). Raises `NoCompilerError` if a library is missing."""
    _libraries()
    return nvjitlink.version()


def check_driver(driver_version: int) -> None:
    """`driver_version` is as `cuDriverGetVersion` gives it, such as 12080 for CUDA 12.8."""
    major, minor = release()
    # A driver runs machine code from any release with its own major version, or an earlier one.
    if driver_version // 1000 < major:
        fix = ", or install numba_scan with its cu12 extra" * (driver_version // 1000 == 12)
        supported = f"{driver_version // 1000}.{driver_version % 1000 // 10}"
        raise NoCompilerError(
            f"the NVIDIA driver supports CUDA {supported}, but the compiler libraries are from "
            f"CUDA {major}.{minor}; update the driver{fix}"
        )


def mismatch() -> NoCompilerError:
    """The error for a linker that refuses even an empty kernel."""
    major, minor = release()
    suffix = "-cu12" if major == 12 else ""
    nvvm = "nvidia-cuda-nvcc-cu12" if major == 12 else "nvidia-nvvm"
    return NoCompilerError(
        f"nvJitLink {major}.{minor} cannot link what NVVM compiles, as happens when it is the "
        f"older of the two. Run `pip install '{nvvm}=={major}.{minor}.*'`, or "
        f"`pip install --upgrade nvidia-nvjitlink{suffix}` if nothing else pins that. "
        f"In use: {describe()}"
    )


def describe() -> str:
    """The libraries that compile kernels, for people to read."""
    libraries = _libraries()
    major, minor = nvjitlink.version()
    return f"NVVM at {libraries.nvvm}, nvJitLink {major}.{minor} at {libraries.linker}"


class _Libraries(NamedTuple):
    nvvm: Path
    linker: Path


def _libraries() -> _Libraries:
    if (found := _load_libraries()) is None:
        raise NoCompilerError(
            "a kernel must be compiled, but the CUDA compiler libraries (NVVM and nvJitLink) were "
            "not found; install numba_scan with its cu12 or cu13 extra"
        )
    return found


@functools.cache
def _load_libraries() -> _Libraries | None:
    try:
        return _Libraries(
            *[Path(load_nvidia_dynamic_lib(n).abs_path) for n in ("nvvm", "nvJitLink")]
        )
    except DynamicLibNotFoundError:
        return None
