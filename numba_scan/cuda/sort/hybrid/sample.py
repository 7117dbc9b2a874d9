"""The sample that decides how many low digits a large sort leaves to the block sort.

Keys that tie on all but their d lowest digits form a *bucket* of *level* d. The sample draws keys
at random, and for each level counts the *repeats*: the draws that hit the bucket of an earlier one.
Their number grows with the size of the mean key's bucket. It decides only the speed of a sort.
"""

from typing import NamedTuple

from numba import cuda, int32, int64, uint32, uint64

from numba_scan.core.keys import KeyFormat
from numba_scan.cuda.block.keys import Order, key_reader
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import multiply_high_64
from numba_scan.cuda.ptx.memory import atomic_reference, load, store
from numba_scan.cuda.ptx.words import shuffle
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.sort.onesweep import parts as at

THREADS = 256
FEWEST_KEPT = 2  # digits at the top
FEWEST_SAVED = 2  # passes, since finishing within blocks costs more than one


class Keys(NamedTuple):
    address: int = 0
    length: int = 0
    order: Order = Order()
    control: int = 0  # the control block of the passes over all of them


class Limits(NamedTuple):
    """The number of repeats that buckets of each size in the tuning would give."""

    tiny: int = -1  # a 256th of the most that a block should get. -1 means that there is no sample.
    ties: int = 0
    large: int = 0
    lone: int = 0
    dense: int = 0


@device
def scramble(bits: uint64) -> uint64:
    """The finaliser of SplitMix64."""
    bits = (bits ^ bits >> uint64(30)) * uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> uint64(27)) * uint64(0x94D049BB133111EB)
    return bits ^ bits >> uint64(31)


def build(key_format: KeyFormat) -> Kernel:
    Raw, KEY = key_format.raw_type, key_format.size
    radix_key_of = key_reader(key_format).radix_key_of

    @cuda.jit
    def count_repeats(keys: Keys, tables: int64, slots: int64) -> None:
        """Each level has its own blocks, and a zeroed hash table of `slots` fingerprints.

        `slots` is a power of two. All levels make the same draws.
        """
        level, block = cuda.blockIdx.x % keys.order.digits, cuda.blockIdx.x // keys.order.digits
        draw = scramble(uint64(block * THREADS + thread_index() + 1))
        raw = load(keys.address + KEY * int64(multiply_high_64(draw, keys.length)), Raw)
        bucket = scramble(uint64(radix_key_of(raw, keys.order)) >> uint64(8 * level))

        slot = atomic_reference(tables + 4 * (level * slots + (int64(bucket) & slots - 1)), uint32)
        fingerprint = uint32(bucket >> uint64(32) | uint64(1))
        # If most keys are alike, this spares all the threads from queueing at one slot.
        is_repeat = (shuffle(fingerprint, 0) == fingerprint) & (thread_index() & 31 != 0)
        if not is_repeat:
            is_repeat = cuda.atomic.exch(slot, 0, fingerprint) == fingerprint
        repeats = cuda.syncthreads_count(int32(is_repeat))
        if repeats and thread_index() == 0:
            total = atomic_reference(keys.control + at.REPEATS + 8 * level, uint64)
            cuda.atomic.add(total, 0, repeats)

    return Kernel(count_repeats, (Keys(), 0, 0), THREADS)


@device
def repeats_at(control: int64, level: int64) -> int64:
    return load(control + at.REPEATS + 8 * level, int64)


@device
def drop_digits(control: int64, digits: int64, varying: int64, limits: Limits) -> int64:
    """Choose how many low digits to drop, note that in the control block, and return it.

    `varying` has a bit for each digit index at which the keys differ.
    """
    if limits.tiny < 0:
        return 0
    saved = dropped = 0
    for level in range(1, digits - FEWEST_KEPT + 1):
        saved += varying >> (level - 1) & 1
        # The highest digit that varies must stay, because it stands for all those above it.
        if saved < FEWEST_SAVED or not varying >> level:
            continue
        can_afford_more = saved > FEWEST_SAVED
        # If the next digit down cuts the buckets into tiny ones, they fit a block. The block sort
        # is fast if few keys still tie on the digit after that. Equal keys slow it down less.
        ties = repeats_at(control, level - 2) - can_afford_more * repeats_at(control, 0)
        is_spread = repeats_at(control, level - 1) <= limits.tiny and ties <= limits.ties
        # Buckets are dense if their keys are just as spread out when several share a block.
        # Otherwise they are clusters with gaps between, and each must be worth a block of its own.
        are_dense = repeats_at(control, level) >= limits.dense
        are_dense &= repeats_at(control, level + 1) >= limits.large
        go_alone = can_afford_more and repeats_at(control, level) >= limits.lone
        if is_spread and (are_dense or go_alone):
            dropped = level
            store(control + at.DROPPED, dropped)
            store(control + at.ARE_DENSE, int64(are_dense))
    return dropped
