"""The kernels of a most-significant-digit radix sort, for keys alone or with values.

One or two counting passes order a stretch of keys by their leading bits. Keys that agree in all of
those form a bucket, which is sorted in the same way if it is large, and else by insertion. Digits
come from the distance to the least radix key, so bits that never vary cost nothing.
"""

from typing import Any, NamedTuple

import numba
from numba import int64, types, uint64

from numba_scan.core.host_compiler import Kernel
from numba_scan.core.keys import KeyFormat, monotone_function
from numba_scan.core.pointers import local_array, pointer
from numba_scan.cpu import intrinsics
from numba_scan.cpu.dialect import inline
from numba_scan.cpu.intrinsics import COMPARED, leading_zeros

DIGIT_BITS = 11  # at most: the counts must stay in the first-level cache
FEW = 16  # so many keys are sorted by insertion
_TOO_FEW_TO_RANK = 4
_CACHED = 1 << 16  # so many keys stay in the cache from one pass to the next


class Buffer(NamedTuple):
    """The addresses of some keys and of their values."""

    keys: int
    values: int  # if 0, each key's value is its own index
    first_index: int  # what those indices count from


class Digit(NamedTuple):
    """The `bits` bits above `shift`, in a radix key's distance from `least`."""

    least: int
    shift: int
    bits: int


class Spec(NamedTuple):
    keys: KeyFormat
    value_size: int  # 0, 1, 2, 4 or 8 bytes


class Job(NamedTuple):
    """What a kernel is told when it runs, as consecutive 64-bit words."""

    # These three turn a key's bits into its radix key, as `core.keys` describes.
    flip: int
    low: int
    mask: int
    source: Buffer
    target: Buffer  # the source itself, or apart from it. With no keys, they are not wanted.


class Steps(NamedTuple):
    """The compiled functions that the kernels share."""

    read_job: Any
    advance: Any
    radix_key: Any
    get: Any
    put: Any
    survey: Any
    count: Any
    scatter: Any


def workspace_bytes(spec: Spec, longest: int) -> int:
    """What `sort` needs: room for the keys twice, for the values, and for a stack."""
    room = (longest + 7) // 8 * 8
    return room * (2 * spec.keys.size + spec.value_size) + 16 * (longest // FEW + 1)


def steps(spec: Spec) -> Steps:
    Raw, RadixKey = spec.keys.raw_type, spec.keys.radix_type
    key_size, value_size = spec.keys.size, spec.value_size
    Value = getattr(numba, f"uint{8 * value_size or 8}")
    monotone = monotone_function(spec.keys, inline)
    has_bit_range = spec.keys.family == "integer"
    top_bit = RadixKey.bitwidth - 1
    job_type = types.NamedTuple([int64] * 3 + [types.NamedUniTuple(int64, 3, Buffer)] * 2, Job)

    @inline
    def advance(buffer: Buffer, by: int64) -> Buffer:
        keys, values, first_index = buffer
        values = values + by * value_size if values else 0
        return Buffer(keys + by * key_size, values, first_index + by)

    @inline
    def radix_key(job: Job, buffer: Buffer, index: int64) -> Any:
        flip = RadixKey(job.flip)
        bits = RadixKey(monotone(pointer(buffer.keys, Raw)[index], flip) ^ flip)
        if has_bit_range:
            bits = RadixKey(bits >> RadixKey(job.low & top_bit))
        return RadixKey(bits & RadixKey(job.mask))

    @inline
    def get(buffer: Buffer, index: int64) -> Any:
        keys, values, first_index = buffer
        if value_size and values:
            return pointer(keys, Raw)[index], pointer(values, Value)[index]
        return pointer(keys, Raw)[index], Value(first_index + index)

    @inline
    def put(buffer: Buffer, index: int64, record: Any) -> None:
        key, value = record
        pointer(buffer.keys, Raw)[index] = key
        if value_size:
            pointer(buffer.values, Value)[index] = value

    @inline
    def survey(job: Job, buffer: Buffer, length: int64) -> tuple[uint64, uint64, bool]:
        """The least and the greatest radix key, and whether any is out of order."""
        least = greatest = radix_key(job, buffer, 0)
        disordered = False
        for index in range(1, length):
            value = radix_key(job, buffer, index)
            least, greatest = min(least, value), max(greatest, value)
            disordered |= value < radix_key(job, buffer, index - 1)
        return uint64(least), uint64(greatest), disordered

    @inline
    def digit_of(job: Job, buffer: Buffer, index: int64, digit: Digit) -> int64:
        least, shift, bits = digit
        return int64((radix_key(job, buffer, index) - least) >> uint64(shift)) & (1 << bits) - 1

    @inline
    def count(job: Job, buffer: Buffer, length: int64, digit: Digit, counts: Any) -> None:
        for value in range(1 << digit.bits):
            counts[value] = 0
        for index in range(length):
            counts[digit_of(job, buffer, index, digit)] += 1

    @inline
    def scatter(
        job: Job, source: Buffer, target: Buffer, length: int64, digit: Digit, cursors: Any
    ) -> None:
        for index in range(length):
            value, record = digit_of(job, source, index, digit), get(source, index)
            cursor = cursors[value]
            cursors[value] = cursor + 1
            put(target, cursor, record)

    read_job = inline(lambda address: pointer(address, job_type)[0])
    return Steps(read_job, advance, radix_key, get, put, survey, count, scatter)


def build_sort(spec: Spec) -> Kernel:
    read_job, advance, radix_key, get, put, survey, count, scatter = steps(spec)
    key_size, value_size = spec.keys.size, spec.value_size
    RadixKey = spec.keys.radix_type
    new_radix_keys = local_array(RadixKey, COMPARED)
    new_counts = local_array(int64, 1 << DIGIT_BITS)

    @inline
    def copy(source: Buffer, target: Buffer, length: int64) -> None:
        for index in range(length if source.keys != target.keys else 0):
            put(target, index, get(source, index))

    @inline
    def insertion_sort(job: Job, source: Buffer, target: Buffer, start: int64, stop: int64) -> None:
        for index in range(start, stop):
            value, record = radix_key(job, source, index), get(source, index)
            gap = index
            while gap > start and radix_key(job, target, gap - 1) > value:
                put(target, gap, get(target, gap - 1))
                gap -= 1
            put(target, gap, record)

    @inline
    def rank_sort(job: Job, source: Buffer, target: Buffer, spare: Buffer, length: int64) -> None:
        """Compare every key with every other: in vectors, and with no branch to mispredict."""
        radix_keys = new_radix_keys()
        for index in range(COMPARED):
            radix_keys[index] = 0
        for index in range(length):
            radix_keys[index] = radix_key(job, source, index)
        landing = spare if source.keys == target.keys else target
        for index in range(length):
            below, equal = intrinsics.compare_all(radix_keys, radix_keys[index])
            ahead = below & (1 << length) - 1 | equal & (1 << index) - 1
            put(landing, intrinsics.count_ones(ahead), get(source, index))
        copy(landing, target, length)

    @inline
    def order_by_leading_bits(
        job: Job, source: Buffer, target: Buffer, spare: Buffer, length: int64, span: Any
    ) -> int64:
        """Sort by one or two digits, and return how many low bits are left unsorted.

        `span` is the least radix key, and the bits in its distance from the greatest.
        """
        least, width = span
        bits = min(63 - leading_zeros(length), DIGIT_BITS)
        passes = 2 if width > bits and length <= _CACHED else 1
        bits = min(bits, (width + passes - 1) // passes)
        unsorted = max(width - passes * bits, 0)
        cursors = new_counts()
        for number in range(passes):
            digit = Digit(least, unsorted + number * bits, bits)
            count(job, source, length, digit, cursors)
            total = 0  # an exclusive scan of the counts gives where each bucket starts
            for value in range(1 << bits):
                cursors[value], total = total, total + cursors[value]
            landing = target if number == passes - 1 and source.keys != target.keys else spare
            scatter(job, source, landing, length, digit, cursors)
            source = landing
        copy(source, target, length)
        return unsorted

    @inline
    def next_large_bucket(
        job: Job, buffer: Buffer, start: int64, stop: int64, least: uint64, unsorted: int64
    ) -> tuple[int64, int64]:
        """Where the next bucket of over `FEW` keys starts and ends, or else `stop` twice.

        Only every `FEW`-th key is looked at, so buckets of under twice that may be passed over.
        """

        def leading(index: int64) -> uint64:
            return (radix_key(job, buffer, index) - least) >> uint64(unsorted)

        for probe in range(start, stop - FEW, FEW):
            shared = leading(probe)
            if leading(probe + FEW) == shared:
                first, end = probe, probe + FEW
                while first > start and leading(first - 1) == shared:
                    first -= 1
                while end < stop and leading(end) == shared:
                    end += 1
                return first, end
        return stop, stop

    @inline
    def sort_segment(
        job: Job, source: Buffer, target: Buffer, spare: Buffer, length: int64, stack: Any
    ) -> None:
        """`stack` holds the stretches that are still to be sorted, in place of recursion."""
        stack[0], depth = (0, length), 1
        while depth:
            depth -= 1
            start, stop = stack[depth]
            length, given, wanted = stop - start, advance(source, start), advance(target, start)
            source = target  # after the first stretch, every key is there
            least, greatest, disordered = survey(job, given, length)
            if not disordered:
                copy(given, wanted, length)
                continue
            span = least, 64 - leading_zeros(greatest - least)
            unsorted = order_by_leading_bits(job, given, wanted, spare, length, span)
            while unsorted and start < stop:
                first, end = next_large_bucket(job, target, start, stop, least, unsorted)
                insertion_sort(job, target, target, start, first)  # the small buckets before it
                if first < stop:
                    stack[depth] = first, end
                    depth += 1
                start = end

    Stretch = types.UniTuple(int64, 2)

    def sort(
        address: int64, offsets: int64, first: int64, end: int64, longest: int64, workspace: int64
    ) -> None:
        """Sort the segments from `first` to `end`. With no offsets they are rows of `longest`."""
        job = read_job(address)
        room = (longest + 7) // 8 * 8
        spare = Buffer(workspace, workspace + 2 * room * key_size, int64(0))
        stack = pointer(spare.values + room * value_size, Stretch)
        for segment in range(first, end):
            start, length = segment * longest, longest
            if offsets:
                start = pointer(offsets, int64)[segment]
                length = pointer(offsets, int64)[segment + 1] - start
            source, target = advance(job.source, start), advance(job.target, start)
            if not offsets:  # indices count from the start of a row
                source = Buffer(source.keys, source.values, job.source.first_index)
            if not job.target.keys:
                target = Buffer(workspace + room * key_size, target.values, int64(0))
            if length <= _TOO_FEW_TO_RANK:
                insertion_sort(job, source, target, 0, length)
            elif length <= COMPARED:
                rank_sort(job, source, target, spare, length)
            else:
                sort_segment(job, source, target, spare, length, stack)

    return sort


# Threads share the first pass over a long stretch with these three kernels, each on its own share.


def build_survey(spec: Spec) -> Kernel:
    read_job, advance, *_, survey, _, _ = steps(spec)
    Survey = types.UniTuple(uint64, 3)

    def survey_share(address: int64, start: int64, stop: int64, results: int64) -> None:
        job = read_job(address)
        least, greatest, disordered = survey(job, advance(job.source, start), stop - start)
        pointer(results, Survey)[0] = least, greatest, uint64(disordered)

    return survey_share


def build_count(spec: Spec) -> Kernel:
    read_job, advance, *_, count, _ = steps(spec)

    def count_share(
        address: int64, start: int64, stop: int64, least: int64, shift: int64, counts: int64
    ) -> None:
        job, digit = read_job(address), Digit(uint64(least), shift, DIGIT_BITS)
        count(job, advance(job.source, start), stop - start, digit, pointer(counts, int64))

    return count_share


def build_scatter(spec: Spec) -> Kernel:
    read_job, advance, *_, scatter = steps(spec)

    def scatter_share(
        address: int64, start: int64, stop: int64, least: int64, shift: int64, cursors: int64
    ) -> None:
        job, digit = read_job(address), Digit(uint64(least), shift, DIGIT_BITS)
        source = advance(job.source, start)
        scatter(job, source, job.target, stop - start, digit, pointer(cursors, int64))

    return scatter_share
