"""Plans a sort by several keys."""

from collections.abc import Sequence

import numpy as np

from numba_scan.core.array import Array
from numba_scan.core.keys import KeyOrder, key_orders
from numba_scan.core.problems import Key, Method
from numba_scan.cuda.block.keys import order_arguments
from numba_scan.cuda.lexsort import packing, wide_rows
from numba_scan.cuda.runtime.recorder import Recorder
from numba_scan.operations.lexsort import bits_of

_LEAST_SHARE = 1 << 14  # of the keys whose range one block finds


def lexsort(
    plan: Recorder, keys: Sequence[Key], method: Method, order: Array, is_begun: bool
) -> None:
    """Packs the keys into just the bits that their ranges need, and sorts by each word of those."""
    if len(keys[0].array.shape) == 3:
        _merge_wide_rows(plan, keys[0].array, order)
        return
    orders = [(x, each) for x, descending in keys for each in key_orders(x.dtype, descending)]
    fields, formats = _find_ranges(plan, orders), tuple([each.format for _, each in orders])
    bits, blocks = bits_of(keys), -(-order.size // (packing.THREADS * packing.ITEMS))
    words = plan.empty(np.dtype("u4" if bits <= 32 else "u8"), *order.shape)
    for first_bit in range(0, bits, 64):
        spec = packing.PackSpec(formats, words.dtype.itemsize, order.dtype.itemsize * is_begun)
        target = packing.Words(words.address, words.size, first_bit, order.address, order.shape[1])
        plan.launch(packing.build_pack, spec, blocks, target, fields)
        plan.sort(Key(words).sort(method, order, is_begun))
        is_begun = True


def _find_ranges(
    plan: Recorder, keys: Sequence[tuple[Array, KeyOrder]]
) -> tuple[packing.Field, ...]:
    ranges, fields = plan.zeroed(packing.RANGE_BYTES * len(keys)), []
    for number, (array, order) in enumerate(keys):
        own_range, count = ranges + packing.RANGE_BYTES * number, array.size
        fields.append(packing.Field(array.address, own_range, order_arguments(order)))
        share = -(-count // (8 * plan.gpu.multiprocessors * _LEAST_SHARE)) * _LEAST_SHARE
        plan.launch(packing.build_range, order.format, -(-count // share), fields[-1], count, share)
    return tuple(fields)


def _merge_wide_rows(plan: Recorder, keys: Array, order: Array) -> None:
    table = wide_rows.Table(keys.address, *keys.shape[1:])
    rounds, blocks = max((table.rows - 1).bit_length(), 1), -(-table.rows // wide_rows.WARPS)
    with plan.phase():
        # The rounds write to these in turn, so that the last one writes to `order`.
        buffers, source = (plan.scratch(order.nbytes), order.address), 0
        for number in range(rounds):
            merge = wide_rows.Round(source, buffers[(rounds - number) % 2], 1 << number)
            plan.launch(wide_rows.build, keys.dtype, blocks, table, merge)
            source = merge.target
