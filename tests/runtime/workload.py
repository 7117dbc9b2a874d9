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
    for keys in (x, np.round(x), np.where(x > 3, np.float32(1e30), 1 + x / 1e6)):
        for length in (10, 100, 3000, 45_000):
            rows = keys[:90_000].reshape(-1, length)
            check(numba_scan.sort(cupy.asarray(rows)), np.sort(rows))
            check(numba_scan.argsort(cupy.asarray(rows)), np.argsort(rows, kind="stable"))
    offsets = np.array([*range(0, 9000, 45), 9005, 12_000, len(x)])
    want = np.concatenate([np.sort(part) for part in np.split(x, offsets[1:-1])])
    check(numba_scan.sort(cupy.asarray(x), offsets=cupy.asarray(offsets)), want)


def sort_by_buckets(x):
    """Some buckets are tiny, some fill a block, and one is too large for any."""
    x = np.concatenate([x, 2.01 + x[:9000] / 1e4, 3.01 + x[:40_000] / 1e4]).view("i4")
    always = {"hybrid_from": (0, 0), "fullest_buckets": (1e9, 1e9), "large_bucket": 1e-9}
    with retuned(sort=always):
        check(numba_scan.sort(cupy.asarray(x)), np.sort(x))


def selections(x):
    for keys in (x, np.round(x)):
        for rows, k in [
            (keys[1:], 50),
            (keys[1:], 700),
            (keys[1:], 9000),
            (keys[:9990].reshape(10, -1), 5),
        ]:
            want = np.argsort(-rows, kind="stable")[..., :k]
            check(numba_scan.topk(cupy.asarray(rows), k).indices, want)
        for rows in (keys[1:], keys[:9003].reshape(3, -1)):
            check(numba_scan.median(cupy.asarray(rows), -1), np.median(rows, -1))


def main():
    cupy.cuda.set_allocator(None)  # a pool would hide an access beyond an array
    rng = np.random.default_rng(0)
    x = rng.integers(-9, 9, 600_000).astype("f4")
    keys = rng.standard_normal(100_003, "f4")
    scans(x)
    sorts(keys)
    sort_by_buckets(keys)
    selections(keys)
    with retuned(scan={"spin_limit": 0, "short_spin_limit": 0}):
        on_gpu = cupy.asarray(x)
        check(scan(on_gpu, out=on_gpu), np.cumsum(x))
    print("workload done")


if __name__ == "__main__":
    main()
