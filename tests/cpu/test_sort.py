import numpy as np
import pytest

from tests.cpu.harness import assert_same_bits, sort
from tests.sort.inputs import (
    DISTRIBUTIONS,
    DTYPES,
    awkward,
    expected_keys,
    expected_order,
    random_bits,
)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["i1", "c16"])
def test_the_narrowest_and_widest_keys(dtype):
    keys = awkward(dtype, 5000)
    for descending in (False, True):
        expected = expected_order(keys, descending=descending)
        assert_same_bits(sort(keys, index=np.int64, descending=descending), expected)


@pytest.mark.parametrize("dtype", ["f4", pytest.param("i4", marks=pytest.mark.slow)])
@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_distributions(dtype, distribution, use_threads):
    keys = DISTRIBUTIONS[distribution](dtype, 70_001)
    for descending in (False, True):
        expected = expected_order(keys, descending=descending)
        for count in (1, 3):
            use_threads(count)
            assert_same_bits(sort(keys, index=np.int64, descending=descending), expected)


@pytest.mark.slow
def test_keys_that_part_a_few_bits_at_a_time():
    rng = np.random.default_rng(0)
    keys = random_bits("u8", 100_000) >> rng.integers(0, 64, 100_000, np.uint64)
    for in_place in ((), (0,)):
        assert_same_bits(sort(keys, in_place=in_place)[0], np.sort(keys))


def test_disorder_just_where_two_threads_meet(use_threads):
    use_threads(2)
    keys = np.tile(np.arange(1000, dtype=np.float32), 2)
    assert_same_bits(sort(keys, index=np.int64), expected_order(keys))


@pytest.mark.parametrize(
    "shape", [(1, 1), (900, 2), (50, 5), (50, 32), (50, 33), (40, 333), (2, 9000)]
)
def test_rows(shape, use_threads):
    keys = awkward("f4", shape)
    for count in (1, 2, 5):
        use_threads(count)
        assert_same_bits(sort(keys, index=np.int64), expected_order(keys))


@pytest.mark.parametrize(
    "lengths", [[0, 0, 5, 0], [9000], [3, 0, 9000, 8000, 40, 0, 0], [*range(150), 7000]]
)
def test_segments(lengths, use_threads):
    offsets = np.cumsum([0, *lengths])
    keys = awkward("f4", offsets[-1])
    expected = expected_order(keys, offsets=offsets)
    for count in (1, 4):
        use_threads(count)
        assert_same_bits(sort(keys, index=np.int64, offsets=offsets), expected)


@pytest.mark.slow
@pytest.mark.parametrize("bits", [(0, 1), (3, 17), (20, 32), (0, 32)])
def test_bits(bits, use_threads):
    use_threads(3)
    keys = random_bits("i4", 2000)
    for descending in (False, True):
        expected = expected_order(keys, descending=descending, bits=bits)
        for allowed in (False, True):
            options = {"descending": descending, "bits": bits, "numpy_allowed": allowed}
            assert_same_bits(sort(keys, index=np.int64, **options), expected)


@pytest.mark.parametrize("in_place", [(), (0,)])
@pytest.mark.parametrize("shape", [(1, 2000), (3, 3000)])
@pytest.mark.parametrize("dtype", ["f4", pytest.param("c16", marks=pytest.mark.slow)])
def test_keys_and_indices_from_one_sort(dtype, shape, in_place, use_threads):
    keys = awkward(dtype, shape)
    order = expected_order(keys)
    for count, allowed in ((1, False), (2, False), (1, True)):
        use_threads(count)
        options = {"in_place": in_place, "numpy_allowed": allowed}
        result, indices = sort(keys, index=np.int64, with_keys=True, **options)
        assert_same_bits(indices, order)
        assert_same_bits(result, np.take_along_axis(keys, order, -1))


@pytest.mark.slow
def test_narrow_indices():
    keys = random_bits("i4", (3, 300))
    assert_same_bits(sort(keys, index=np.int32), expected_order(keys).astype(np.int32))


@pytest.mark.parametrize("in_place", [(), (0,), (1,), (0, 1, 2)])
@pytest.mark.parametrize("kinds", [["f8"], ["V3"], ["u1", "V12"]])
@pytest.mark.parametrize("shape", [(1, 2000), (100, 20)])
def test_values(shape, kinds, in_place, use_threads):
    keys = awkward("f4", shape)
    values = [random_bits(kind, shape, seed=1) for kind in kinds]
    order = expected_order(keys)
    for count, allowed in ((1, False), (3, False), (1, True)):
        use_threads(count)
        results = sort(keys, values, in_place=in_place, numpy_allowed=allowed)
        for result, given in zip(results, [keys, *values], strict=True):
            assert_same_bits(result, np.take_along_axis(given, order, -1))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_small_sorts(dtype):
    keys, offsets = awkward(dtype, 1000), np.array([0, 0, 10, 700, 1000])
    for options in ({}, {"descending": True}, {"offsets": offsets}):
        expected = expected_order(keys, **options)
        assert_same_bits(sort(keys, index=np.int64, numpy_allowed=True, **options), expected)
        assert_same_bits(sort(keys, numpy_allowed=True, **options)[0], keys[expected])


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4", "u8"])
@pytest.mark.parametrize("shape", [(1, 20_001), (2, 5000), (300, 30)])
def test_numpys_quicksort_is_made_stable(dtype, shape, use_threads):
    mixed = awkward(dtype, shape)
    for keys in (mixed, np.where(mixed == mixed, mixed, 1), np.where(mixed == 0, 1, mixed)):
        for descending in (False, True):
            expected = expected_keys(keys, descending=descending)
            for count, in_place in ((1, ()), (2, (0,)), (5, ())):
                use_threads(count)
                (result,) = sort(keys, descending=descending, in_place=in_place, numpy_allowed=True)
                assert_same_bits(result, expected)
