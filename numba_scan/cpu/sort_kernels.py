"""The radix sort's kernels, for every key format, with or without a payload.

A stretch of keys is sorted from the top down. One or two counting passes order it by its leading
bits, and keys that agree in all of those are then sorted in the same way, or by insertion if they
are few. Digits come from the distance to the least key, so bits that never vary cost nothing.

A *buffer* is (keys, payload, first index): two addresses and a number. With no payload address,
each key's payload is its own index, counted from that number.
"""

from typing import Any, NamedTuple

import numba
from numba import int64, types, uint64

from numba_scan.core.keys import KeyFormat, monotone_function
from numba_scan.cpu.compiler import Kernel
from numba_scan.cpu.dialect import inline
from numba_scan.cpu.intrinsics import (
    COMPARED,
    compare_all,
    count_ones,
    leading_zeros,
    local_array,
    pointer,
)

DIGIT_BITS = 11  # at most: the counts must stay in the first-level cache
FEW = 16  # so many keys are sorted by insertion
_TOO_FEW_TO_RANK = 4
_CACHED = 1 << 16  # so many keys stay in the cache from one pass to the next

Buffer = tuple[int, int, int]


class Spec(NamedTuple):
    keys: KeyFormat
    payload_size: int  # 0, 1, 2, 4 or 8 bytes


class Job(NamedTuple):
    """What a kernel is told when it runs, as consecutive 64-bit words."""

    flip: int
    low: int
    mask: int
    source: Buffer
    target: Buffer  # the source itself, or apart from it. With no keys, they are not wanted.


class Steps(NamedTuple):
    """The compiled functions that the kernels share."""

    read_job: Any
    advance: Any
    ordinal: Any
    get: Any
    put: Any
    survey: Any
    count: Any
    scatter: Any


def workspace_bytes(spec: Spec, longest: int) -> int:
    """What `sort` needs: room for the keys twice, for the payloads, and for a stack."""
    room = (longest + 7) // 8 * 8
    return room * (2 * spec.keys.size + spec.payload_size) + 16 * (longest // FEW + 1)


def steps(spec: Spec) -> Steps:
    Raw, Ordinal = spec.keys.raw_type, spec.keys.radix_type
    key_size, payload_size = spec.keys.size, spec.payload_size
    Payload = getattr(numba, f"uint{8 * payload_size or 8}")
    monotone = monotone_function(spec.keys, inline)
    has_bit_range = spec.keys.family == "integer"
    top_bit = Ordinal.bitwidth - 1
    job_type = types.NamedTuple([int64] * 3 + [types.UniTuple(int64, 3)] * 2, Job)

    @inline
    def advance(buffer: Buffer, by: int64) -> Buffer:
        keys, payload, first_index = buffer
        return keys + by * key_size, payload + by * payload_size if payload else 0, first_index + by

    @inline
    def ordinal(job: Job, buffer: Buffer, index: int64) -> Any:
        flip = Ordinal(job.flip)
        bits = Ordinal(monotone(pointer(buffer[0], Raw)[index], flip) ^ flip)
        if has_bit_range:
            bits = Ordinal(bits >> Ordinal(job.low & top_bit))
        return Ordinal(bits & Ordinal(job.mask))

    @inline
    def get(buffer: Buffer, index: int64) -> Any:
        keys, payload, first_index = buffer
        if payload_size and payload:
            return pointer(keys, Raw)[index], pointer(payload, Payload)[index]
        return pointer(keys, Raw)[index], Payload(first_index + index)

    @inline
    def put(buffer: Buffer, index: int64, record: Any) -> None:
        pointer(buffer[0], Raw)[index] = record[0]
        if payload_size:
            pointer(buffer[1], Payload)[index] = record[1]

    @inline
    def survey(job: Job, buffer: Buffer, length: int64) -> tuple[uint64, uint64, bool]:
        """The least and the greatest ordinal, and whether any is out of order."""
        least = greatest = ordinal(job, buffer, 0)
        disordered = False
        for index in range(1, length):
            value = ordinal(job, buffer, index)
            least, greatest = min(least, value), max(greatest, value)
            disordered |= value < ordinal(job, buffer, index - 1)
        return uint64(least), uint64(greatest), disordered

    @inline
    def digit(job: Job, buffer: Buffer, index: int64, place: Any) -> int64:
        least, shift, bits = place
        return int64((ordinal(job, buffer, index) - least) >> uint64(shift)) & (1 << bits) - 1

    @inline
    def count(job: Job, buffer: Buffer, length: int64, place: Any, counts: Any) -> None:
        for value in range(1 << place[2]):
            counts[value] = 0
        for index in range(length):
            counts[digit(job, buffer, index, place)] += 1

    @inline
    def scatter(
        job: Job, source: Buffer, target: Buffer, length: int64, place: Any, cursors: Any
    ) -> None:
        for index in range(length):
            value, record = digit(job, source, index, place), get(source, index)
            cursor = cursors[value]
            cursors[value] = cursor + 1
            put(target, cursor, record)

    read_job = inline(lambda address: pointer(address, job_type)[0])
    return Steps(read_job, advance, ordinal, get, put, survey, count, scatter)


def build_sort(spec: Spec) -> Kernel:
    read_job, advance, ordinal, get, put, survey, count, scatter = steps(spec)
    key_size, payload_size = spec.keys.size, spec.payload_size
    Ordinal = spec.keys.radix_type
    new_ordinals = local_array(Ordinal, COMPARED)
    new_counts = local_array(int64, 1 << DIGIT_BITS)

    @inline
    def copy(source: Buffer, target: Buffer, length: int64) -> None:
        for index in range(length if source[0] != target[0] else 0):
            put(target, index, get(source, index))

    @inline
    def insertion_sort(job: Job, source: Buffer, target: Buffer, start: int64, stop: int64) -> None:
        for index in range(start, stop):
            value, record = ordinal(job, source, index), get(source, index)
            gap = index
            while gap > start and ordinal(job, target, gap - 1) > value:
                put(target, gap, get(target, gap - 1))
                gap -= 1
            put(target, gap, record)

    @inline
    def rank_sort(job: Job, source: Buffer, target: Buffer, spare: Buffer, length: int64) -> None:
        """Compare every key with every other: in vectors, and with no branch to mispredict."""
        ordinals = new_ordinals()
        for index in range(COMPARED):
            ordinals[index] = 0
        for index in range(length):
            ordinals[index] = ordinal(job, source, index)
        landing = spare if source[0] == target[0] else target
        for index in range(length):
            below, equal = compare_all(ordinals, ordinals[index])
            ahead = below & (1 << length) - 1 | equal & (1 << index) - 1
            put(landing, count_ones(ahead), get(source, index))
        copy(landing, target, length)

    @inline
    def order_by_leading_bits(
        job: Job, source: Buffer, target: Buffer, spare: Buffer, length: int64, span: Any
    ) -> int64:
        """Returns how many low bits are left unsorted."""
        least, width = span
        bits = min(63 - leading_zeros(length), DIGIT_BITS)
        passes = 2 if width > bits and length <= _CACHED else 1
        bits = min(bits, (width + passes - 1) // passes)
        unsorted = max(width - passes * bits, 0)
        cursors = new_counts()
        for number in range(passes):
            place = least, unsorted + number * bits, bits
            count(job, source, length, place, cursors)
            total = 0
            for value in range(1 << bits):
                cursors[value], total = total, total + cursors[value]
            landing = target if number == passes - 1 and source[0] != target[0] else spare
            scatter(job, source, landing, length, place, cursors)
            source = landing
        copy(source, target, length)
        return unsorted

    @inline
    def next_crowd(
        job: Job, buffer: Buffer, start: int64, stop: int64, least: uint64, unsorted: int64
    ) -> tuple[int64, int64]:
        """A stretch of over `FEW` keys with the same leading bits. None of twice that is missed."""

        def leading(index: int64) -> uint64:
            return (ordinal(job, buffer, index) - least) >> uint64(unsorted)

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
        stack[0], depth = (0, length), 1
        while depth:
            depth -= 1
            start, stop = stack[depth]
            length, given, wanted = stop - start, advance(source, start), advance(target, start)
            source = target
            least, greatest, disordered = survey(job, given, length)
            if not disordered:
                copy(given, wanted, length)
                continue
            span = least, 64 - leading_zeros(greatest - least)
            unsorted = order_by_leading_bits(job, given, wanted, spare, length, span)
            while unsorted and start < stop:
                crowd = next_crowd(job, target, start, stop, least, unsorted)
                insertion_sort(job, target, target, start, crowd[0])
                if crowd[0] < stop:
                    stack[depth] = crowd
                    depth += 1
                start = crowd[1]

    Stretch = types.UniTuple(int64, 2)

    def sort(
        address: int64, offsets: int64, first: int64, end: int64, longest: int64, workspace: int64
    ) -> None:
        """Sort the segments from `first` to `end`. With no offsets they are rows of `longest`."""
        job = read_job(address)
        room = (longest + 7) // 8 * 8
        spare = workspace, workspace + 2 * room * key_size, 0
        stack = pointer(spare[1] + room * payload_size, Stretch)
        for segment in range(first, end):
            start, length = segment * longest, longest
            if offsets:
                start = pointer(offsets, int64)[segment]
                length = pointer(offsets, int64)[segment + 1] - start
            source, target = advance(job.source, start), advance(job.target, start)
            if not offsets:  # indices count from the start of a row
                source = source[0], source[1], job.source[2]
            if not job.target[0]:
                target = workspace + room * key_size, target[1], 0
            if length <= _TOO_FEW_TO_RANK:
                insertion_sort(job, source, target, 0, length)
            elif length <= COMPARED:
                rank_sort(job, source, target, spare, length)
            else:
                sort_segment(job, source, target, spare, length, stack)

    return sort


# With the next three, threads share the first pass over one long stretch. Each takes a part.


def build_survey(spec: Spec) -> Kernel:
    read_job, advance, _, _, _, survey, _, _ = steps(spec)

    def survey_part(address: int64, start: int64, stop: int64, results: int64) -> None:
        job = read_job(address)
        found = pointer(results, uint64)
        found[0], found[1], found[2] = survey(job, advance(job.source, start), stop - start)

    return survey_part


def build_count(spec: Spec) -> Kernel:
    read_job, advance, _, _, _, _, count, _ = steps(spec)

    def count_part(
        address: int64, start: int64, stop: int64, least: int64, shift: int64, counts: int64
    ) -> None:
        job, place = read_job(address), (uint64(least), shift, DIGIT_BITS)
        count(job, advance(job.source, start), stop - start, place, pointer(counts, int64))

    return count_part


def build_scatter(spec: Spec) -> Kernel:
    read_job, advance, _, _, _, _, _, scatter = steps(spec)

    def scatter_part(
        address: int64, start: int64, stop: int64, least: int64, shift: int64, cursors: int64
    ) -> None:
        job, place = read_job(address), (uint64(least), shift, DIGIT_BITS)
        source = advance(job.source, start)
        scatter(job, source, job.target, stop - start, place, pointer(cursors, int64))

    return scatter_part
