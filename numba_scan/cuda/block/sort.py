"""A block of any number of warps sorts up to 16 keys a thread, by spreading them over bins.

There are as many bins as keys, and the map from keys to bins never falls. So one atomic add puts
each key among the few of its bin, and a short network finishes. A coarse histogram bends the map to
uneven keys. If a bin is crowded all the same, the block does a radix sort.
"""

from typing import Any, NamedTuple

from numba import cuda, int32, int64, uint8, uint32, uint64

from numba_scan.cuda.block.networks import transposition_sorter
from numba_scan.cuda.block.rank import take_rank
from numba_scan.cuda.block.reductions import block_minimizer, warp_adder, warp_minimizer
from numba_scan.cuda.block.scans import warp_inclusive_sum
from numba_scan.cuda.block.tagged import SortMemory, find_ties, tie_exchanger
from numba_scan.cuda.indexing import bit_length, thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import leading_zeros, lowest_bit, multiply_high
from numba_scan.cuda.ptx.memory import offset, registers, shared_add, shared_view
from numba_scan.cuda.ptx.unroll import unrolled

ITEMS = 16
# The counters of each thread. Odd numbers put neighbouring threads' strips in different banks.
_BINS, _COARSE_BINS = ITEMS + 1, 3
# A warp finishes its own slots in a frame that reaches this far beyond them on both sides.
_MARGIN = 32
_FRAME_ITEMS = ITEMS + 2 * _MARGIN // 32
_FULLEST_BIN = _MARGIN + 1  # that is sure to lie within the frame of each warp that it touches
# Shared memory holds the warps' partial results, the words, the coarse bins' counts and the keys.
# Until the words are spread, their memory holds the counts of the bins.
_WORDS_AT = 64 * 8 + 4 * _MARGIN


class Range(NamedTuple):
    """Where the block's keys lie."""

    least: Any
    span: Any  # the greatest key's distance from the least


def shared_bytes(threads: int, key_size: int) -> int:
    return _WORDS_AT + threads * (4 * (_BINS + _COARSE_BINS) + ITEMS * key_size)


def block_memory(Key: Any) -> Any:
    """Make `lay_out(pointer)`, which finds a `SortMemory` in `shared_bytes` of shared memory."""

    @device
    def lay_out(pointer: Any) -> SortMemory:
        keys = shared_view(pointer, _WORDS_AT + 4 * (_BINS + _COARSE_BINS) * cuda.blockDim.x, Key)
        origin_mask = uint32(uint32(-1) >> leading_zeros(ITEMS * cuda.blockDim.x - 1))
        return SortMemory(keys, shared_view(pointer, _WORDS_AT, uint32), origin_mask)

    return lay_out


@device
def slot_of(item: int64) -> int64:
    """The slot of the key that a thread hands in as its `item`."""
    return int32(thread_index() + (thread_index() >> 5) * 32 * (ITEMS - 1)) + 32 * item


@device
def _holds_key(item: int64, count: int32) -> bool:
    return int32(32 * item) < int32(count - slot_of(0))


@device
def index_of(slot: int32) -> int32:
    """Where a slot lies in the arrays."""
    return int32(slot)


@device
def _barrier() -> None:
    cuda.syncthreads()


@device
def _coarse_bins(memory: SortMemory) -> Any:
    return offset(memory.words, _BINS * cuda.blockDim.x)


@device
def _clear(counts: Any, items: int32) -> None:
    own = offset(counts, items * thread_index())
    for item in unrolled(_BINS):
        if item < items:
            own[item] = 0


def _count_scanner(items: int, keeps_counts: bool, architecture: int) -> Any:
    """Make `scan_counts(counts, memory)`, which returns the greatest count.

    It replaces each count by the sum of those before it or, if it `keeps_counts`, by that sum in
    the high 16 bits and the count in the low ones. It starts and ends with a barrier.
    """
    warp_total, warp_minimum = warp_adder(architecture), warp_minimizer(uint32, architecture)

    @device
    def scan_counts(counts: Any, memory: SortMemory) -> int32:
        lane, warp = thread_index() & 31, thread_index() >> 5
        own = offset(counts, items * thread_index())
        partials = shared_view(memory.words, -_WORDS_AT, uint32)
        cuda.syncthreads()
        total = greatest = uint32(0)
        for item in unrolled(items):
            total, greatest = uint32(total + own[item]), max(greatest, own[item])
        end = warp_inclusive_sum(total)
        inverted = uint32(0) if keeps_counts else warp_minimum(uint32(~greatest))
        if lane == 31:
            partials[warp], partials[warp + 32] = end, inverted
        cuda.syncthreads()
        other = min(lane, (cuda.blockDim.x >> 5) - 1)
        start = uint32(end - total + warp_total(partials[other] if lane < warp else uint32(0)))
        for item in unrolled(items):
            count = own[item]
            own[item] = (start << 16) + count if keeps_counts else start
            start = uint32(start + count)
        if not keeps_counts:
            inverted = warp_minimum(partials[other + 32])
        cuda.syncthreads()
        return int32(~inverted)

    return scan_counts


def _slot_estimators(Key: Any, architecture: int) -> tuple[Any, Any]:
    """Make two functions that estimate each key's slot in the sorted order.

    An estimate has 16 bits after the point. A slot with no key keeps its own.
    """
    scan_coarse, BITS = _count_scanner(_COARSE_BINS, True, architecture), Key.bitwidth

    @device
    def fraction_of(distance: Any, shift: int32) -> uint32:
        return uint32(Key(Key(distance) << Key(shift & BITS - 1)) >> Key(BITS - 32))

    @device
    def scale_keys(keys: Any, found: Range, limit: uint32, scaled: Any) -> None:
        """Map the keys' range linearly onto the numbers below `limit`, which is below 2^31."""
        shift = int32(BITS - bit_length(found.span))
        top = uint32((fraction_of(found.span, shift) >> 16 | 1 << 15) + 1)
        scale = uint32(uint32(limit) // top << 16)
        for item in unrolled(ITEMS):
            scaled[item] = multiply_high(fraction_of(keys[item] - found.least, shift), scale)

    @device
    def estimate_evenly(keys: Any, count: int32, found: Range, estimates: Any) -> None:
        scale_keys(keys, found, count << 16, estimates)
        for item in unrolled(ITEMS):
            estimates[item] = (
                estimates[item] if _holds_key(item, count) else uint32(slot_of(item) << 16)
            )

    @device
    def estimate_by_histogram(
        keys: Any, count: int32, found: Range, memory: Any, estimates: Any
    ) -> None:
        """Each coarse bin gets a slot for each of its keys, and shares them out over its width."""
        coarse, spare_bin = _coarse_bins(memory), uint32(_COARSE_BINS * cuda.blockDim.x - 1)
        scale_keys(
            keys, found, spare_bin << 19, estimates
        )  # coarse bins, with 19 bits after the point
        for item in unrolled(ITEMS):
            estimates[item] = (
                estimates[item] if _holds_key(item, count) else uint32(spare_bin << 19)
            )
            shared_add(coarse, estimates[item] >> 19, 1)
        scan_coarse(coarse, memory)
        for item in unrolled(ITEMS):
            entry = coarse[int32(estimates[item] >> 19)]
            estimate = uint32(
                (entry & 0xFFFF0000) + multiply_high(estimates[item] << 13, entry << 16)
            )
            estimates[item] = estimate if _holds_key(item, count) else uint32(slot_of(item) << 16)

    return estimate_evenly, estimate_by_histogram


@device
def _spread(words: Any, estimates: Any, memory: SortMemory) -> None:
    """Put each word in its bin. `memory.words` comes holding the bins' first slots."""
    for item in unrolled(ITEMS):
        estimates[item] = shared_add(memory.words, estimates[item] >> 16, 1)
    cuda.syncthreads()
    for item in unrolled(ITEMS):
        memory.words[int32(estimates[item])] = words[item]
    if thread_index() < _MARGIN:
        memory.words[thread_index() - _MARGIN] = 0
        memory.words[thread_index() + ITEMS * cuda.blockDim.x] = uint32(-1)
    cuda.syncthreads()


_transposition_sort = transposition_sorter(_FRAME_ITEMS)
_exchange_ties = tie_exchanger(index_of, _barrier)


@device
def _sort_bins(count: int32, fullest: int32, memory: SortMemory, keys_only: bool) -> None:
    """Each warp sorts the bins in its frame, and writes back its own slots."""
    within = int32(_FRAME_ITEMS * (thread_index() & 31) - _MARGIN)
    first = int32((thread_index() >> 5) * 32 * ITEMS + within)
    # Words move in pairs, since single ones at this stride would meet in the same banks.
    pairs, words = shared_view(memory.words, 4 * first, uint64), registers(uint32, _FRAME_ITEMS)
    for pair in unrolled(_FRAME_ITEMS // 2):
        words[2 * pair], words[2 * pair + 1] = pairs[pair], pairs[pair] >> uint64(32)
    _transposition_sort(words, fullest)
    cuda.syncthreads()
    for pair in unrolled(_FRAME_ITEMS // 2):
        if uint32(within + 2 * pair) < uint32(32 * ITEMS):
            pairs[pair] = uint64(words[2 * pair]) | uint64(words[2 * pair + 1]) << uint64(32)
    if keys_only:
        cuda.syncthreads()
        return
    # A lane looks after the ties in its warp's own slots, up to the last key.
    start = min(max(-within, 0), _FRAME_ITEMS)
    stop = min(max(min(32 * ITEMS - within, count - 1 - first), start), _FRAME_ITEMS)
    ties = uint32(find_ties(words, _FRAME_ITEMS, memory.origin_mask) & (1 << stop) - (1 << start))
    while cuda.syncthreads_or(_exchange_ties(memory, first, ties)):
        pass


def _radix_sorter(Key: Any, scan_bins: Any, architecture: int) -> Any:
    block_minima, WRAP = block_minimizer(uint32, architecture), Key.bitwidth - 1

    @device
    def radix_pass(least: Any, shift: int32, count: int32, memory: SortMemory) -> None:
        """Order the origins by 8 bits. The words' memory holds the counters meanwhile."""
        origins, ranks, counters = registers(uint32, ITEMS), registers(uint32, ITEMS), memory.words
        warp, stride = thread_index() >> 5, cuda.blockDim.x >> 5 | 1
        for item in unrolled(ITEMS):
            origins[item] = memory.words[slot_of(item)]
        cuda.syncthreads()
        _clear(counters, _BINS)
        cuda.syncthreads()
        for item in unrolled(ITEMS):
            distance = Key(memory.keys[int32(origins[item])] - least)
            digit = int32(uint8(distance >> Key(shift)) if _holds_key(item, count) else uint8(255))
            # Each warp has a counter for each digit. In this order, one scan gives their positions.
            counter = int32(digit * stride + warp)
            ranks[item] = (counter << 16) + take_rank(offset(counters, counter - digit), digit)
        scan_bins(counters, memory)
        for item in unrolled(ITEMS):
            ranks[item] = counters[int32(ranks[item] >> 16)] + (ranks[item] & 0xFFFF)
        cuda.syncthreads()
        for item in unrolled(ITEMS):
            memory.words[int32(ranks[item])] = origins[item]

    @device
    def radix_sort(least: Any, count: int32, memory: SortMemory, keys_only: bool) -> None:
        """Each pass starts at the lowest bit left that any key's distance from the least has."""
        partials, varying = shared_view(memory.words, -_WORDS_AT, uint32), uint64(0)
        for item in unrolled(ITEMS):
            memory.words[slot_of(item)] = slot_of(item)
            varying |= uint64(Key(memory.keys[slot_of(item)] - least))
        cuda.syncthreads()
        while True:
            lowest = uint32(lowest_bit(varying)), uint32(lowest_bit(varying >> uint64(32)))
            low, high = block_minima(*lowest, partials)
            if low + high == 64:
                break
            shift = int32(low if low < 32 else low + high) & WRAP
            radix_pass(least, int32(shift), count, memory)
            varying &= ~(uint64(255) << uint64(shift))
        if keys_only:
            for item in unrolled(ITEMS):
                memory.words[slot_of(item)] = memory.keys[int32(memory.words[slot_of(item)])]
        cuda.syncthreads()

    return radix_sort


def block_sorter(Key: Any, architecture: int, even_bits: int = 0) -> Any:
    """Make `sort_block(keys, count, memory, keys_only)`, a stable sort of unsigned integers.

    Slots from `count` on must repeat one of the keys. The memory must be idle since a barrier.
    It leaves tagged words in `memory.words`, or with `keys_only` the uint32 keys themselves, and
    ends with a barrier.

    Keys whose range takes at most `even_bits` are likely to be evenly spread, so they are first
    tried with no coarse histogram.
    """
    block_minima = block_minimizer(Key, architecture)
    scan_bins = _count_scanner(_BINS, False, architecture)
    estimate_evenly, estimate_by_histogram = _slot_estimators(Key, architecture)
    radix_sort = _radix_sorter(Key, scan_bins, architecture)

    @device
    def key_range(keys: Any, memory: SortMemory) -> Range:
        least = greatest = keys[0]
        for item in unrolled(ITEMS):
            least, greatest = min(least, keys[item]), max(greatest, keys[item])
        partials = shared_view(memory.words, -_WORDS_AT, Key)
        least, inverted = block_minima(least, Key(~greatest), partials)
        return Range(least, Key(Key(~inverted) - least))

    @device
    def count_bins(estimates: Any, memory: SortMemory) -> int32:
        """Find each bin's first slot, and return the number of keys in the fullest."""
        for item in unrolled(ITEMS):
            shared_add(memory.words, estimates[item] >> 16, 1)
        return scan_bins(memory.words, memory)

    @device
    def find_bins(
        keys: Any, count: int32, found: Range, memory: SortMemory, estimates: Any
    ) -> int32:
        """Estimate the keys' slots, and return how many the fullest bin has."""
        if found.span < Key(count // (_FULLEST_BIN + 1)):
            for item in unrolled(ITEMS):
                estimates[item] = 0  # left unset, they would hold their registers from the start
            return int32(_FULLEST_BIN + 1)  # at least, since the keys have so few values
        if even_bits and bit_length(found.span) <= even_bits:
            estimate_evenly(keys, count, found, estimates)
            fullest = count_bins(estimates, memory)
            if fullest <= _FULLEST_BIN:
                return fullest
            _clear(memory.words, _BINS)
            for item in unrolled(ITEMS):
                keys[item] = memory.keys[slot_of(item)]
        estimate_by_histogram(keys, count, found, memory, estimates)
        return count_bins(estimates, memory)

    @device
    def sort_block(keys: Any, count: int32, memory: SortMemory, keys_only: bool) -> None:
        estimates, words = registers(uint32, ITEMS), registers(uint32, ITEMS)
        for item in unrolled(ITEMS):
            memory.keys[slot_of(item)] = keys[item]
        _clear(memory.words, _BINS)
        _clear(_coarse_bins(memory), _COARSE_BINS)
        found = key_range(keys, memory)
        fullest = find_bins(keys, count, found, memory, estimates)
        if fullest > _FULLEST_BIN:
            radix_sort(found.least, count, memory, keys_only)
            return
        if keys_only:
            for item in unrolled(ITEMS):
                words[item] = memory.keys[slot_of(item)] if _holds_key(item, count) else Key(-1)
        else:
            # A key's summary is as much of its estimate as there is room for.
            spare = int32(leading_zeros(memory.origin_mask) - 16)
            for item in unrolled(ITEMS):
                summary = uint32(estimates[item] << (spare & 31)) & uint32(~memory.origin_mask)
                words[item] = uint32(summary) + slot_of(item)
        _spread(words, estimates, memory)
        _sort_bins(count, fullest, memory, keys_only)

    return sort_block
