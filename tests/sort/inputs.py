"""Keys that are hard to sort, and the plain reference that every result is compared with."""

import numpy as np

from numba_scan.core.dtypes import BFLOAT16

DTYPES = [*map(np.dtype, "?bBhHiIlLefdFD"), np.dtype("m8[s]"), np.dtype("M8[D]"), BFLOAT16]


def random_bits(dtype, shape, seed=0):
    """Keys with uniformly random bits, so floats include NaNs of both signs and subnormals."""
    dtype = np.dtype(dtype)
    size = int(np.prod(shape)) * dtype.itemsize
    raw = np.random.default_rng(seed).integers(0, 256, size, np.uint8)
    return (raw & 1 if dtype.kind == "b" else raw).view(dtype).reshape(shape)


def special_values(dtype):
    dtype = np.dtype(dtype)
    if dtype == BFLOAT16:
        return (special_values(np.float32).view(np.uint32) >> 16).astype(np.uint16).view(dtype)
    if dtype.kind == "c":
        parts = special_values(f"f{dtype.itemsize // 2}")
        return np.stack(np.meshgrid(parts, parts), axis=-1).reshape(-1).view(dtype)
    if dtype.kind == "f":
        facts = np.finfo(dtype)
        values = np.array([0, 1, np.inf, np.nan, facts.max, facts.smallest_subnormal], dtype)
        least_nan = (values[2:3].view(f"u{dtype.itemsize}") + 1).view(dtype)
        return np.concatenate([values, -values, least_nan, -least_nan])
    if dtype.kind == "b":
        return np.array([False, True])
    facts = np.iinfo(np.int64 if dtype.kind in "mM" else dtype)
    values = [facts.min, facts.min + 1, 0, 1, facts.max // 2, facts.max - 1, facts.max]
    return np.array(values, facts.dtype).view(dtype)


def awkward(dtype, shape, seed=0):
    """Random bits, half of them replaced by extremes, zeros, infinities, NaNs and NaT."""
    rng = np.random.default_rng(seed)
    keys = random_bits(dtype, shape, seed)
    chosen = rng.random(shape) < 0.5
    keys[chosen] = rng.choice(special_values(dtype), chosen.sum())
    return keys


def skewed(dtype, size, seed=0):
    """Each bit is set one time in eight."""
    first, second, third = (random_bits(dtype, size, seed + k).view(np.uint8) for k in range(3))
    return (first & second & third).view(dtype)


DISTRIBUTIONS = {
    "uniform": random_bits,
    "awkward": awkward,
    "skewed": skewed,
    "equal": lambda dtype, size: np.repeat(random_bits(dtype, 1), size),
    "sorted": lambda dtype, size: np.sort(random_bits(dtype, size), kind="stable"),
    "reversed": lambda dtype, size: np.sort(random_bits(dtype, size), kind="stable")[::-1].copy(),
    "few": lambda dtype, size: np.random.default_rng(0).choice(random_bits(dtype, 5), size),
}


def expected_order(keys, axis=-1, descending=False, bits=None, offsets=None):
    """NumPy's stable argsort. Descending, it is that of the negated keys: NaN stays last."""
    if keys.dtype == BFLOAT16:
        keys = (keys.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    if bits is not None:
        unsigned = keys.view(f"u{keys.itemsize}").astype(np.uint64)
        keys = unsigned >> np.uint64(bits[0]) & np.uint64((1 << bits[1] - bits[0]) - 1)
    if descending:
        if keys.dtype.kind in "mM":
            keys = -keys.view("m8[s]")
        else:
            keys = ~keys if keys.dtype.kind in "biu" else -keys
    order = np.argsort(keys, axis, kind="stable")
    if offsets is None:
        return order
    segments = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    return order[np.argsort(segments[order], kind="stable")]


def order_with_nan_first(keys, axis=-1):
    """A stable descending order of real floats, in which NaN is the greatest."""
    keys = keys.astype(np.float32) if keys.itemsize == 2 else keys
    return np.lexsort([-keys, ~np.isnan(keys)], axis)


def expected_keys(keys, axis=-1, **options):
    return np.take_along_axis(keys, expected_order(keys, axis, **options), axis)


def assert_same_bits(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    raw = f"u{min(expected.itemsize & -expected.itemsize, 8)}"
    actual, expected = (np.ascontiguousarray(a).reshape(-1).view(raw) for a in (actual, expected))
    np.testing.assert_array_equal(actual, expected)
