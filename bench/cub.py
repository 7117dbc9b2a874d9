"""Builds and loads cub.cu, against the toolkit's headers and the `nvidia-cuda-cccl` wheel's.

The libraries are kept in the folder that BENCH_CUB_DIR names, or else in build/cub. To build them
on a machine with no GPU, name the architecture: `python -m bench.cub 90`.
"""

import ctypes
import functools
import hashlib
import importlib.metadata
import os
import shutil
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SOURCE = Path(__file__).with_name("cub.cu")


class Job(ctypes.Structure):
    _fields_ = (
        ("scratch", ctypes.c_void_p),
        ("scratch_bytes", ctypes.c_size_t),
        ("inputs", ctypes.c_void_p * 2),
        ("outputs", ctypes.c_void_p * 3),
        ("sizes", ctypes.c_int64 * 2),
        ("output_size", ctypes.c_int64),
    )


def _header_flags() -> dict[str, list[str]]:
    """The nvcc flags that select each installed set of headers."""
    flags: dict[str, list[str]] = {"toolkit": []}
    for wheel in importlib.metadata.distributions(name="nvidia-cuda-cccl"):
        for file in wheel.files or ():
            if file.match("cub/version.cuh"):
                flags[f"wheel{wheel.version}"] = [f"-I{Path(file.locate()).parents[1]}"]
    return flags


def _compile(target: Path, flags: list[str], architecture: int) -> None:
    partial = target.with_suffix(f".{os.getpid()}.partial")
    # Hidden symbols keep two versions of CUB and of the CUDA runtime apart in one process.
    command = ["nvcc", *flags, "-O3", "-std=c++17", f"-arch=sm_{architecture}", "-shared"]
    command += ["-Xcompiler=-fPIC,-fvisibility=hidden,-fno-gnu-unique", "-cudart=static"]
    command += ["-Xlinker=--strip-all,--exclude-libs=ALL", str(SOURCE), "-o", str(partial)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        warnings.warn(f"nvcc could not build {target.name}: {done.stderr[-2000:]}", stacklevel=1)
    else:
        partial.replace(target)


@functools.cache
def libraries(architecture: int) -> dict[str, ctypes.CDLL]:
    """Each build, by the version that it reports. Missing ones are built if nvcc is present."""
    folder = Path(os.environ.get("BENCH_CUB_DIR") or SOURCE.parents[1] / "build" / "cub").resolve()
    suffix = f"-sm{architecture}-{hashlib.sha256(SOURCE.read_bytes()).hexdigest()[:12]}.so"
    if shutil.which("nvcc"):
        folder.mkdir(parents=True, exist_ok=True)
        wanted = {folder / (name + suffix): flags for name, flags in _header_flags().items()}
        missing = [path for path in wanted if not path.exists()]
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda path: _compile(path, wanted[path], architecture), missing))
    loaded = [ctypes.CDLL(str(path)) for path in sorted(folder.glob("*" + suffix))]
    return {_version(library): library for library in loaded}


def _version(library: ctypes.CDLL) -> str:
    number = library.cub_version()
    return f"{number // 100_000}.{number // 100 % 1000}.{number % 100}"


if __name__ == "__main__":
    print("CUB versions:", *libraries(int(sys.argv[1])))
