"""`python -m numba_scan compile`: fills the kernel cache ahead of the calls, on all cores."""

import argparse
import itertools
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from numba_scan.cli import common_calls
from numba_scan.cli.common_calls import CALLS, COMMON_DTYPES, COMMON_FUNCTIONS, DTYPES
from numba_scan.core import cache, fastcall, threads, xla_handler
from numba_scan.core.host_compiler import c_function
from numba_scan.dispatch import planning

# The architectures that CUDA 12 or 13 compiles for, from the oldest that we support.
ARCHITECTURES = 75, 80, 86, 87, 89, 90, 100, 103, 110, 120, 121
_INTERRUPTED = 130


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m numba_scan compile",
        description="Compile the kernels of common calls, so that no first call waits for them.",
    )
    add = parser.add_argument
    add(
        "functions",
        nargs="*",
        metavar="FUNCTION",
        type=_function,
        help="by default, the common ones",
    )
    add(
        "--dtype",
        nargs="+",
        choices=DTYPES,
        default=COMMON_DTYPES,
        metavar="DTYPE",
        help=f"by default, {', '.join(COMMON_DTYPES)}",
    )
    add(
        "--arch",
        nargs="+",
        choices=ARCHITECTURES,
        type=int,
        metavar="ARCH",
        help="GPUs such as 90, which need not be here; by default, this machine's GPU and CPU",
    )
    add("--into", type=Path, metavar="FOLDER", help="by default, the kernel cache")
    chosen = parser.parse_args(arguments)
    if chosen.into:
        os.environ["NUMBA_SCAN_CACHE_DIR"] = str(chosen.into.absolute())
    try:
        _compile(
            list(itertools.product(chosen.functions or COMMON_FUNCTIONS, chosen.dtype)), chosen.arch
        )
    except KeyboardInterrupt:
        print("Interrupted. The same command will go on from here.", file=sys.stderr)
        return _INTERRUPTED
    except (OSError, RuntimeError, ImportError) as error:
        print(f"numba_scan: {error}", file=sys.stderr)
        return 1
    return 0


def _function(name: str) -> str:
    if name not in CALLS:
        raise argparse.ArgumentTypeError(f"{name!r} is unknown (choose from {', '.join(CALLS)})")
    return name


def _compile(calls: list[tuple[str, str]], architectures: Sequence[int] | None) -> None:
    folder = cache.directory()
    folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise OSError(f"cannot write to {folder}")
    jobs: list[Callable[[], Any]] = []
    if architectures is None:
        jobs += [partial(common_calls.run_on_the_cpu, *call) for call in calls]
        architectures = _this_gpu()
    jobs += [partial(c_function, build) for build in _builders_of_c_functions(bool(architectures))]

    # Leaving the pool ends its workers, and a cache entry is whole or absent whenever they end.
    with multiprocessing.get_context("spawn").Pool(threads.available(), _start_worker) as pool:

        def run(title: str, jobs: Sequence[Callable[[], Any]]) -> Iterable[Any]:
            return tqdm(pool.imap_unordered(_do, jobs), title, len(jobs))

        for architecture in architectures:
            plans = [partial(common_calls.gpu_kernels, *call, architecture) for call in calls]
            found = itertools.chain(*run(f"Planning for sm_{architecture}", plans))
            jobs += [partial(_compile_kernel, *kernel, architecture) for kernel in _distinct(found)]
        for _ in run("Compiling", jobs):
            pass
    entries = list(folder.glob("*.kernel"))
    size = sum(path.stat().st_size for path in entries)
    print(f"{folder} has {len(entries):,} kernels, in {size / 1e6:.1f} MB.")


def _this_gpu() -> list[int]:
    if not planning.has_gpu():
        return []
    from numba_scan.cuda.runtime.driver import current_gpu

    return [current_gpu().architecture]


def _builders_of_c_functions(for_a_gpu: bool) -> list[Callable[[], Any]]:
    if not for_a_gpu:
        return [xla_handler.build]
    from numba_scan.cuda.runtime import player

    return [xla_handler.build, fastcall.build, player.build]


def _distinct(kernels: Iterable[tuple[Any, Hashable]]) -> list[tuple[Any, Hashable]]:
    """In an order that puts like kernels together, which share compiled helpers."""
    from numba_scan.cuda.runtime.compiler import Resized

    plain = {(build, spec.spec if isinstance(spec, Resized) else spec) for build, spec in kernels}
    return sorted(plain, key=lambda kernel: (kernel[0].__module__, repr(kernel[1])))


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the command's own process ends the workers
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # which removes an unfinished entry
    cache.mode = 0o644  # a container's build may run as another user than the container does


def _do(job: Callable[[], Any]) -> Any:
    return job()


def _compile_kernel(build: Any, spec: Hashable, architecture: int) -> None:
    from numba_scan.cuda.runtime.compiler import compile_kernel

    compile_kernel(build, spec, architecture)
