"""`python -m numba_scan check`: versions, a self-test and the litmus test, for a new GPU."""

import importlib.metadata
import platform
from typing import Literal

import numpy as np

import numba_scan

_PACKAGES = ("numpy", "numba", "numba-cuda", "cuda-bindings", "cuda-toolkit", "torch", "jax")


def main(size: int = 3_000_017) -> int:
    """Print the report, and return the exit status."""
    print(f"numba_scan {numba_scan.__version__}, Python {platform.python_version()}")
    print(", ".join(filter(None, map(_version, _PACKAGES))), "on", platform.platform())
    try:
        passed = [_check_gpu(), _self_test("cuda", size)]
    except GpuAbsentError as absence:
        print(f"No GPU ({absence}): checking the CPU back end.")
        passed = [_self_test("cpu", size)]
    except RuntimeError as error:
        print(
            f"The GPU cannot be used: {error}\nChecking the CPU back end, which serves host arrays."
        )
        passed = [False, _self_test("cpu", size)]
    print("All checks passed." if all(passed) else "SOME CHECKS FAILED. Please report this output.")
    return 0 if all(passed) else 1


def _version(package: str) -> str | None:
    try:
        return f"{package} {importlib.metadata.version(package)}"
    except importlib.metadata.PackageNotFoundError:
        return None


class GpuAbsentError(Exception):
    """There is no GPU to check, which is no failure."""


def _check_gpu() -> bool:
    try:
        from numba_scan.cuda.runtime import driver, toolchain
        from numba_scan.cuda.scan import litmus
    except ImportError as error:
        raise GpuAbsentError(error) from None
    try:
        gpu = driver.current_gpu()
    except driver.NoGpuError as error:
        raise GpuAbsentError(error) from None
    print(toolchain.describe())
    print(f"{gpu.name}, sm_{gpu.architecture}, driver for CUDA {gpu.driver_version}")
    fenced, control = litmus.run(gpu, fenced=True), litmus.run(gpu, fenced=False)
    print(f"litmus: {fenced.forbidden} forbidden in {fenced.overwritten:,}, {fenced.torn} torn")
    print(f"  with no fences, as a control: {control.forbidden:,} in {control.overwritten:,}")
    return fenced.overwritten > 0 and not (fenced.forbidden or fenced.torn)


def _self_test(device: Literal["cpu", "cuda"], size: int) -> bool:
    values = np.random.default_rng(0).integers(-(2**31), 2**31, size, np.int32)
    passed = True
    for function, expected in ((numba_scan.scan, np.cumsum), (numba_scan.sort, np.sort)):
        for method in ("lookback", "two_pass"):
            is_right = np.array_equal(
                function(values, device=device, method=method), expected(values)
            )
            print(f"{function.__name__}, {method}: {'right' if is_right else 'WRONG'}")
            passed &= is_right
    return passed
