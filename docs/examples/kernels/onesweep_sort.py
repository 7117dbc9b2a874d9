"""A radix sort of uint32 keys, which reads and writes each key once for each of its four bytes."""

import cupy as cp
from numba import cuda, int32, uint32

from numba_scan import block

THREADS, ITEMS, BLOCKS_PER_SM = 384, 20, 2
TILE = THREADS * ITEMS
PASSES, DIGITS = 4, 256

# A descriptor is one word, with a flag above a count. Zero means that nothing is published yet.
AGGREGATE, INCLUSIVE, COUNT_MASK = 1 << 30, 2 << 30, (1 << 30) - 1
SPIN_LIMIT = 256

scan_counts = block.scan(uint32, threads=DIGITS, exclusive=True)
rank_tile = block.rank(threads=THREADS, items=ITEMS, bits=8)


@cuda.jit(device=True, forceinline=True)
def digit_of(key, byte):
    return uint32(key >> uint32(8 * byte & 31)) & uint32(DIGITS - 1)


@cuda.jit
def count_digits(keys, histograms):
    """Sorting changes no count, so one reading of the keys serves all four passes."""
    thread = cuda.threadIdx.x
    counts = cuda.shared.array((PASSES, DIGITS), uint32)
    items = cuda.local.array(ITEMS, uint32)
    for byte in range(PASSES):
        counts[byte, thread] = 0
    cuda.syncthreads()
    step = DIGITS * ITEMS
    for start in range(cuda.blockIdx.x * step, len(keys), cuda.gridDim.x * step):
        count = block.load(keys, start, items)
        for item in block.unrolled(ITEMS):
            if block.position(items, item) < count:
                for byte in range(PASSES):
                    cuda.atomic.add(counts, (byte, digit_of(items[item], byte)), 1)
    cuda.syncthreads()
    for byte in range(PASSES):
        cuda.atomic.add(histograms, (byte, thread), counts[byte, thread])


@cuda.jit
def find_bins(histograms):
    """Replace each count by the position at which the keys with that digit begin."""
    items = cuda.local.array(1, uint32)
    block.load(histograms[cuda.blockIdx.x], 0, items)
    scan_counts(items)
    block.store(histograms[cuda.blockIdx.x], 0, items)


@cuda.jit(device=True, forceinline=True)
def publish(states, tile, digit, descriptor):
    """With a maximum, a late aggregate can never replace an inclusive prefix."""
    cuda.atomic.max(states, tile * DIGITS + digit, uint32(descriptor))


@cuda.jit(device=True, forceinline=True)
def count_stalled_tile(source, byte, tile, digit):
    """The fallback. A pass never writes to `source`, so this is safe at any time."""
    count = 0
    for index in range(tile * TILE, (tile + 1) * TILE):
        count += digit_of(source[index], byte) == digit
    return count


@cuda.jit(device=True, forceinline=True)
def look_back(states, source, byte, tile, digit):
    """How many keys with this digit lie in the tiles before `tile`."""
    prefix, other, polls = 0, tile - 1, 0
    while other >= 0:
        descriptor = block.load_relaxed(states, other * DIGITS + digit)
        if descriptor == 0:
            polls += 1
            if polls < SPIN_LIMIT:
                continue
            descriptor = uint32(AGGREGATE | count_stalled_tile(source, byte, other, digit))
            publish(states, other, digit, descriptor)
        prefix += descriptor & COUNT_MASK
        if descriptor & INCLUSIVE:
            break
        other, polls = other - 1, 0
    return prefix


@cuda.jit(launch_bounds=(THREADS, BLOCKS_PER_SM))
def onesweep(source, target, byte, bins, states):
    """One pass: a stable sort by one byte. Thread d looks after digit d."""
    tile, thread = cuda.blockIdx.x, uint32(cuda.threadIdx.x)
    keys, ranks = cuda.local.array(ITEMS, uint32), cuda.local.array(ITEMS, uint32)
    counts, starts = cuda.shared.array(DIGITS, int32), cuda.shared.array(DIGITS, int32)
    staged = cuda.shared.array(TILE, uint32)

    # Rank the tile's keys, and tell the later tiles how many have each digit.
    count = block.load(source, tile * TILE, keys)
    for item in block.unrolled(ITEMS):
        ranks[item] = digit_of(keys[item], byte)
    rank_tile(ranks, counts, starts, count)
    if thread < DIGITS:
        publish(states, tile, thread, AGGREGATE | counts[thread])

    # Sort the tile into shared memory, so that keys with the same digit are neighbours.
    for item in block.unrolled(ITEMS):
        staged[ranks[item]] = keys[item]

    # Find how far each digit's run must move, from `staged` to `target`.
    moves = cuda.shared.array(DIGITS, int32)
    if thread < DIGITS:
        prefix = look_back(states, source, byte, tile, thread)
        publish(states, tile, thread, INCLUSIVE | prefix + counts[thread])
        moves[thread] = bins[byte, thread] + prefix - starts[thread]
    cuda.syncthreads()

    # Neighbouring threads write neighbouring keys, which mostly go to neighbouring addresses.
    for item in block.unrolled(ITEMS):
        slot = int32(item * THREADS + thread)
        if slot < count:
            key = staged[slot]
            target[uint32(moves[digit_of(key, byte)] + slot)] = key


def sort(keys):
    """A sorted copy of fewer than 2**30 uint32 keys."""
    if len(keys) > COUNT_MASK:
        raise ValueError("a descriptor cannot count so many keys")
    tiles = -(-len(keys) // TILE)
    if not tiles:
        return keys.copy()
    bins = cp.zeros((PASSES, DIGITS), cp.uint32)
    count_digits[min(tiles, 2048), DIGITS](keys, bins)
    find_bins[PASSES, DIGITS](bins)
    buffers = cp.empty_like(keys), cp.empty_like(keys)
    for byte in range(PASSES):
        states = cp.zeros(tiles * DIGITS, cp.uint32)
        onesweep[tiles, THREADS](keys, buffers[byte % 2], byte, bins, states)
        keys = buffers[byte % 2]
    return keys


if __name__ == "__main__":
    keys = cp.random.randint(0, 2**32, 20_000, cp.uint32)
    ordered = sort(keys)
    assert (ordered == cp.sort(keys)).all()
    print(ordered[:3])
