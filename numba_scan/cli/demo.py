"""Indexes the 4-byte sequences of files: a sort groups them, and a scan numbers the groups."""

import statistics
import sys
import sysconfig
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numba
import numpy as np

import numba_scan
from numba_scan.dispatch import planning

WIDTH = 4
_TIMED_CALLS = 3


class DemoError(Exception):
    """A failure that the user gets as one line."""


def main(files: Sequence[Path]) -> int:
    try:
        _run(files)
    except (DemoError, MemoryError) as error:
        print(f"numba_scan: {str(error) or 'out of memory'}", file=sys.stderr)
        return 1
    return 0


def _run(files: Sequence[Path]) -> None:
    if files:
        keys, source = read_sequences(files), f"{len(files):,} file{'s' * (len(files) > 1)}"
    else:
        keys, source = read_sequences(_library_source(), quiet=True), "Python's standard library"
    print(f"Input:  {keys.size:,} sequences of {WIDTH} bytes, from {source}")
    print(f"Device: {_device_name()}")
    print(
        f"Each time is the median of {_TIMED_CALLS} calls, after one that compiles.\n", flush=True
    )

    ordered = _compare("sort", numba_scan.sort, np.sort, keys)
    is_new = np.concatenate([[False], ordered[1:] != ordered[:-1]])
    numbers = _compare("scan", numba_scan.scan, np.cumsum, is_new)

    print(f"\nBoth results equal NumPy's. Distinct sequences: {numbers[-1] + 1:,}. The commonest:")
    sequences, counts = numba_scan.run_length_encode(ordered)
    for number in np.argsort(-counts, kind="stable")[:3]:
        sequence = int(sequences[number]).to_bytes(WIDTH, "big")
        print(f"{counts[number]:>13,}  {sequence!r}")


def _library_source() -> list[Path]:
    library = Path(sysconfig.get_path("stdlib"))
    return sorted(
        path
        for path in library.rglob("*.py")
        if not path.relative_to(library).parts[0].endswith("-packages") and path.is_file()
    )


def read_sequences(files: Sequence[Path], quiet: bool = False) -> np.ndarray:
    """A uint32 for each position in each file, which sorts as its four bytes do."""
    found, short = [], []
    for path in files:
        try:
            content = path.read_bytes()
        except OSError as error:
            raise DemoError(f"cannot read {path}: {error.strerror}") from None
        if len(content) >= WIDTH:
            found.append(np.ndarray(len(content) - WIDTH + 1, ">u4", content, strides=(1,)))
        else:
            short.append(f"{path} is {'too short' if content else 'empty'}")
    if not found:
        cause = ", ".join(short[:3]) or "no source files were found"
        raise DemoError(f"{cause}; name a file of at least {WIDTH} bytes")
    if not quiet:
        for complaint in short:
            print(f"numba_scan: {complaint}, and is left out", file=sys.stderr)
    return np.concatenate(found, dtype=np.uint32)


def _device_name() -> str:
    if planning.has_gpu():
        from numba_scan.cuda.runtime.driver import current_gpu

        return current_gpu().name
    return f"the CPU, as there is no usable GPU (threads: {numba.config.NUMBA_NUM_THREADS})"


def _compare(
    name: str, ours: Callable[..., Any], reference: Callable[..., Any], host: np.ndarray
) -> np.ndarray:
    """Check and time `ours` beside NumPy, print the speed-up, and return the result."""
    expected, numpy_seconds = _timed(lambda: reference(host))
    print(f"{name}  {'NumPy':34}{numpy_seconds * 1e3:10.3f} ms")

    def report(label: str, result: np.ndarray, seconds: float) -> None:
        if not np.array_equal(result, expected):
            raise DemoError(f"the {name} differs from NumPy's; please report this as a bug")
        print(
            f"      {label:34}{seconds * 1e3:10.3f} ms {numpy_seconds / seconds:8.2f}x", flush=True
        )

    if not planning.has_gpu():
        report("numba_scan on the CPU", *_timed(lambda: ours(host)))
        return expected

    from numba import cuda

    resident = cuda.to_device(host)

    def on_device() -> Any:
        result = ours(resident)
        cuda.synchronize()
        return result

    result, seconds = _timed(on_device)
    report("numba_scan, data kept on the GPU", result.copy_to_host(), seconds)
    report("numba_scan, with both transfers", *_timed(lambda: ours(host, device="cuda")))
    return expected


def _timed(call: Callable[[], Any]) -> tuple[Any, float]:
    result = call()
    seconds = []
    for _ in range(_TIMED_CALLS):
        del result
        start = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - start)
    return result, statistics.median(seconds)
