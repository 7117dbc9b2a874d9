"""One call of each kind of kernel, checked, for a sanitizer to watch."""

import cupy
import numpy as np

import numba_scan
from numba_scan import scan
from tests.tunings import retuned


def check(got, want):
    assert np.array_equal(got.get(), want)


def scans(x):
    on_gpu = cupy.asarray(x)
    for method in ("lookback", "two_pass"):
        check(scan(on_gpu, method=method), np.cumsum(x))
    check(scan(on_gpu[1:], include_initial=True), np.cumulative_sum(x[1:], include_initial=True))
    for width, axis in [(3, 0), (100, 0), (100, 1), (len(x) // 3, 0)]:
        want = np.cumsum(x.reshape(-1, width), axis)
        check(scan(on_gpu.reshape(-1, width), axis=axis), want)
    want = np.cumsum(x.reshape(-1, 100), 1).ravel()
    check(scan(on_gpu, offsets=cupy.asarray(np.arange(0, len(x) + 1, 100))), want)
    check(scan(on_gpu, keys=cupy.asarray(np.arange(len(x), dtype="i4") // 100)), want)
    check(scan(on_gpu, out=on_gpu), np.cumsum(x))


def sorts(x):
    for part in (x, x[:1000]):
        for method in ("lookback", "two_pass"):
            check(numba_scan.sort(cupy.asarray(part), method=method), np.sort(part))


def main():
    cupy.cuda.set_allocator(None)  # a pool would hide an access beyond an array
    rng = np.random.default_rng(0)
    x = rng.integers(-9, 9, 600_000).astype("f4")
    keys = rng.standard_normal(100_003, "f4")
    scans(x)
    sorts(keys)
    with retuned(scan={"spin_limit": 0, "short_spin_limit": 0}):
        on_gpu = cupy.asarray(x)
        check(scan(on_gpu, out=on_gpu), np.cumsum(x))
    print("workload done")


if __name__ == "__main__":
    main()
