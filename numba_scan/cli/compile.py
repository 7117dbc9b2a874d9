"""`python -m numba_scan compile`: fills the kernel cache ahead of the calls, on all cores."""

import argparse
import contextlib
import itertools
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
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
    jobs: list[Callable[[], Any]] = []
    if architectures is None:
        jobs += [partial(common_calls.run_on_the_cpu, *call) for call in calls]
        architectures = _this_gpu()
    jobs += [partial(c_function, build) for build in _builders_of_c_functions(bool(architectures))]

    with _workers(folder) as workers:

        def run(title: str, jobs: Sequence[Callable[[], Any]]) -> list[Any]:
            futures = as_completed([workers.submit(job) for job in jobs])
            return [future.result() for future in tqdm(futures, title, len(jobs))]

        for architecture in architectures:
            plans = [partial(common_calls.gpu_kernels, *call, architecture) for call in calls]
            found = itertools.chain(*run(f"Planning for sm_{architecture}", plans))
            jobs += [partial(_compile_kernel, *kernel, architecture) for kernel in _distinct(found)]
        run("Compiling", jobs)
    entries = list(folder.glob("*.kernel"))
    size = sum(path.stat().st_size for path in entries)
    print(f"{folder} has {len(entries):,} entries, in {size / 1e6:.1f} MB.")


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


@contextlib.contextmanager
def _workers(folder: Path) -> Iterator[ProcessPoolExecutor]:
    """After an error or Ctrl-C they are killed, which leaves every entry whole or absent."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(threads.available(), context, _start_worker) as workers:
        try:
            yield workers
        except BaseException:
            for worker in multiprocessing.active_children():
                worker.kill()
            workers.shutdown(cancel_futures=True)
            for unfinished in folder.glob("*.partial"):
                unfinished.unlink(missing_ok=True)
            raise


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the command's own process ends the workers
    cache.is_filled_ahead = True


def _compile_kernel(build: Any, spec: Hashable, architecture: int) -> None:
    from numba_scan.cuda.runtime.compiler import compile_kernel

    compile_kernel(build, spec, architecture)
