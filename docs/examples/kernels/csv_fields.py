"""Where each field of a CSV file ends, in one pass. A comma or newline in quotes ends none."""

import cupy as cp
import numpy as np
from numba import cuda, int32

from numba_scan import block

THREADS, ITEMS = 256, 8
TILE = THREADS * ITEMS
QUOTE, COMMA, NEWLINE = b'",\n'

# A stretch of text is summed up by whether it has an odd number of quotes, and by how many fields
# end in it if it begins outside quotes, and if it begins inside.
SUMMARY, EMPTY = (int32, int32, int32), (0, 0, 0)


def join(left, right):
    odd, outside, inside = left
    if odd:
        return odd ^ right[0], outside + right[2], inside + right[1]
    return right[0], outside + right[1], inside + right[2]


scan_tile = block.scan(SUMMARY, join, threads=THREADS, items=ITEMS)


@cuda.jit(device=True, forceinline=True)
def scan_text(tile, text, chars, summaries):
    count = block.load(text, tile * TILE, chars)
    odd, outside, inside = summaries
    for item in block.unrolled(ITEMS):
        odd[item] = chars[item] == QUOTE
        outside[item] = chars[item] == COMMA or chars[item] == NEWLINE
        inside[item] = 0
    return scan_tile(summaries, count)


@cuda.jit(device=True, forceinline=True)
def sum_up_stalled_tile(tile, text):
    chars, fields = cuda.local.array(ITEMS, int32), cuda.local.array((3, ITEMS), int32)
    return scan_text(tile, text, chars, (fields[0], fields[1], fields[2]))


look_back = block.lookback(SUMMARY, join, threads=THREADS, fallback=sum_up_stalled_tile)
join_on_device = cuda.jit(join, device=True)


@cuda.jit
def find_fields(text, ends, total, states):
    tile = cuda.blockIdx.x
    chars, fields = cuda.local.array(ITEMS, int32), cuda.local.array((3, ITEMS), int32)
    aggregate = scan_text(tile, text, chars, (fields[0], fields[1], fields[2]))
    prefix = look_back(states, tile, aggregate, EMPTY, text)
    for item in block.unrolled(ITEMS):
        summary = fields[0, item], fields[1, item], fields[2, item]
        is_quoted, ended, _ = join_on_device(prefix, summary)
        if not is_quoted and (chars[item] == COMMA or chars[item] == NEWLINE):
            ends[ended - 1] = tile * TILE + block.position(chars, item)
    if tile == cuda.gridDim.x - 1 and cuda.threadIdx.x == 0:
        total[0] = join_on_device(prefix, aggregate)[1]


def field_ends(text):
    """The positions of the commas and newlines that end fields, in fewer than 2**31 bytes."""
    ends, total = cp.empty(len(text), cp.int32), cp.zeros(1, cp.int32)
    tiles = -(-len(text) // TILE)
    if tiles:
        find_fields[tiles, THREADS](text, ends, total, look_back.new_states(tiles, cp))
    return ends[: int(total[0])]


if __name__ == "__main__":
    ends = field_ends(cp.asarray(np.frombuffer(b'a,"b,""c""",d\n', np.uint8)))
    assert ends.tolist() == [1, 11, 13]
    print(ends)
