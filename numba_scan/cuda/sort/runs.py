"""Sorting 64-bit keys by their top digits only, and finishing locally.

Once n well-spread keys are sorted by about log256(n) digits, few neighbours still tie on those.
Such neighbours form a *run*, and one more read puts each short run in order. A long run is listed,
and sorted as a segment. The idea is Stehle and Jacobsen's (SIGMOD 2017).

A sample taken beforehand says how many digits can be dropped with few keys in long runs. It decides
only the speed: the result is right whatever it says.
"""

from typing import Any, NamedTuple

from numba import cuda, int32, int64, uint32, uint64

from numba_scan.core.keys import KeyFormat
from numba_scan.cuda.block.digits import RAW_TYPES, Order, key_reader
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import (
    ballot,
    count_bits,
    leading_zeros,
    lowest_bit,
    multiply_high_64,
)
from numba_scan.cuda.ptx.memory import (
    atomic_reference,
    load,
    load_once_if,
    load_relaxed,
    registers,
    shared,
    store,
    store_relaxed,
)
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.ptx.words import reinterpret, shuffle
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.sort import parts as at
from numba_scan.cuda.sort.histogram import FEWEST_SAVED, MOST_DROPPED
from numba_scan.cuda.sort.lists import Lists, enlist
from numba_scan.cuda.sort.parts import Parts, register

THREADS = 256
LONGEST_SHORT = 32  # so that the ends of a short run lie within one word of head flags each
TABLES = MOST_DROPPED - FEWEST_SAVED + 1


class FinishSpec(NamedTuple):
    keys: KeyFormat
    value_size: int
    items: int

    @property
    def stride(self) -> int:
        """A block finishes the runs that start in this many keys, and reads a little further."""
        return THREADS * self.items - 2 * LONGEST_SHORT


class Finish(NamedTuple):
    keys: int = 0
    values: int = 0
    length: int = 0
    control: int = 0  # of the sort by the top digits
    capacity: int = 0  # long runs of up to so many keys are listed, and the others become parts
    lists: Lists = Lists()
    parts: Parts = Parts()


@device
def scramble(bits: uint64) -> uint64:
    """The finaliser of SplitMix64."""
    bits = (bits ^ bits >> uint64(30)) * uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> uint64(27)) * uint64(0x94D049BB133111EB)
    return bits ^ bits >> uint64(31)


def build_sample(keys: KeyFormat) -> Kernel:
    radix_key_of = key_reader(keys).radix_key_of

    @cuda.jit
    def sample_runs(
        source: int64, length: int64, order: Order, tables: int64, cells: int64, control: int64
    ) -> None:
        """Each thread draws a key, and counts it if an earlier draw had the same top digits.

        `tables` are zeroed hash tables of `cells` fingerprints each, which is a power of two.
        """
        draw = scramble(uint64(cuda.grid(1)) + uint64(1))
        ordinal = radix_key_of(
            load(source + 8 * int64(multiply_high_64(draw, length)), uint64), order
        )
        for table in unrolled(TABLES):
            dropped = FEWEST_SAVED + table
            hashed = scramble(ordinal >> uint64(8 * dropped))
            address = tables + 4 * (table * cells + (int64(hashed) & (cells - 1)))
            fingerprint = uint32(hashed >> uint64(32) | uint64(1))
            # If most keys are alike, all the threads would queue at one cell.
            is_repeat = (shuffle(fingerprint, 0) == fingerprint) & (thread_index() & 31 != 0)
            if not is_repeat:
                is_repeat = (
                    cuda.atomic.exch(atomic_reference(address, uint32), 0, fingerprint)
                    == fingerprint
                )
            repeats = ballot(is_repeat)
            if repeats and thread_index() & 31 == 0:
                total = atomic_reference(control + at.REPEATS + 8 * dropped, uint64)
                cuda.atomic.add(total, 0, count_bits(repeats))

    return Kernel(sample_runs, (0, 0, Order(), 0, 0, 0), THREADS)


@device
def run_around(slot: int32, heads: Any) -> Any:
    """The first slot of the run at `slot` and its length, which is too great if the run is long.

    `heads` has a bit for each slot that starts a run, with an empty word at either end.
    """
    word, lane = (slot >> 5) + 1, uint64(slot & 31)
    earlier, own, later = uint64(heads[word - 1]), uint64(heads[word]), uint64(heads[word + 1])
    behind = leading_zeros(uint32((own << uint64(32) | earlier) >> (lane + uint64(1))))
    ahead = lowest_bit(uint32((later << uint64(32) | own) >> (lane + uint64(1))))
    return int32(slot - behind), int32(behind + ahead + 1)


def build_finish(spec: FinishSpec) -> Kernel:
    ITEMS, STRIDE, SLOTS = spec.items, spec.stride, THREADS * spec.items
    VALUE, Value, HEAD_WORDS = spec.value_size, RAW_TYPES[spec.value_size or 1], SLOTS // 32 + 2
    radix_key_of = key_reader(spec.keys).radix_key_of

    # Other blocks reorder keys that this one reads, but only within runs. That leaves the top
    # digits at each position as they were, and those are all that it uses of such keys.

    @device
    def list_long_run(work: Finish, order: Order, shift: uint64, start: int64, top: uint64) -> None:
        """Find the run's end by doubling and then halving a step."""
        inside, step, doubling = start + LONGEST_SHORT, LONGEST_SHORT, True
        while step:
            probe = inside + step
            if probe < work.length and (
                radix_key_of(load_relaxed(work.keys + 8 * probe, uint64), order) >> shift == top
            ):
                inside = probe
            else:
                doubling = False
            step = step * 2 if doubling else step >> 1
        if inside + 1 - start > work.capacity:
            register(work.parts, start, inside + 1 - start)
        else:
            enlist(work.lists, start, inside + 1 - start)

    @device
    def finish_window(work: Finish, order: Order, shift: uint64, base: int64) -> None:
        """Slot s holds key `base + s`. Runs that start in slots 32 to `32 + STRIDE` are ours."""
        ordinals, heads, thread = shared(uint64, SLOTS), shared(uint32, HEAD_WORDS), thread_index()
        keys, ranks = registers(uint64, ITEMS), registers(int32, ITEMS)
        values = registers(Value, ITEMS)
        first_key, end = int32(max(-base, 0)), int32(min(work.length - base, SLOTS))
        for item in unrolled(ITEMS):
            slot = min(max(int32(item * THREADS + thread), first_key), int32(end - 1))
            keys[item] = load_relaxed(work.keys + 8 * (base + slot), uint64)
        for item in unrolled(ITEMS):
            ordinals[item * THREADS + thread] = radix_key_of(keys[item], order)
        if thread < 2:
            heads[thread * (HEAD_WORDS - 1)] = 0
        cuda.syncthreads()

        for item in unrolled(ITEMS):
            slot = int32(item * THREADS + thread)
            differs = (ordinals[slot] ^ ordinals[max(slot - 1, 0)]) >> shift != 0
            flags = ballot(differs | (slot == first_key) | (slot >= end))
            if thread & 31 == 0:
                heads[(slot >> 5) + 1] = flags
        cuda.syncthreads()

        for item in unrolled(ITEMS):
            slot = int32(item * THREADS + thread)
            first, length = run_around(slot, heads)
            rank = slot
            if length > 1 and LONGEST_SHORT <= first < LONGEST_SHORT + STRIDE:
                own = ordinals[slot]
                if length <= LONGEST_SHORT:
                    rank = other = first
                    while other < first + length:
                        theirs = ordinals[other]
                        rank = int32(rank + ((theirs < own) | ((theirs == own) & (other < slot))))
                        other = int32(other + 1)
                elif slot == first:
                    list_long_run(work, order, shift, base + slot, own >> shift)
            ranks[item] = rank
            if VALUE:
                address = work.values + (base + slot) * VALUE
                values[item] = load_once_if(rank != slot, address, reinterpret((0, 0), Value))
        cuda.syncthreads()

        for item in unrolled(ITEMS):
            if ranks[item] != int32(item * THREADS + thread):
                store_relaxed(work.keys + 8 * (base + ranks[item]), keys[item])
                if VALUE:
                    store(work.values + (base + ranks[item]) * VALUE, values[item])

    @cuda.jit
    def finish_runs(work: Finish, order: Order) -> None:
        dropped = load(work.control + at.DROPPED, int64)
        if dropped:
            for start in range(cuda.blockIdx.x * STRIDE, work.length, cuda.gridDim.x * STRIDE):
                finish_window(work, order, uint64(8 * dropped), start - LONGEST_SHORT)

    return Kernel(finish_runs, (Finish(), Order()), THREADS, 4)
