"""The GPU back end: which algorithm does each operation of a `Planner`."""

import ctypes
import struct

from numba_scan.core.array import HOST, Array
from numba_scan.core.dtypes import is_supported
from numba_scan.cuda.copy import plan as copies
from numba_scan.cuda.groups import plan as groups
from numba_scan.cuda.runtime.recorder import Recorder
from numba_scan.cuda.scan import plan as scans
from numba_scan.cuda.scan import segments
from numba_scan.cuda.search import plan as searches
from numba_scan.cuda.select import plan as selections
from numba_scan.cuda.sort import plan as sorts


class GpuPlanner(Recorder):
    take = groups.take
    pad = groups.pad
    scatter = searches.scatter

    scan = scans.scan
    head_flags = segments.head_flags
    spread = segments.spread
    finish_adjoint = segments.finish_adjoint

    compact = groups.compact
    reduce = groups.reduce
    reduce_by_key = groups.reduce_by_key
    rank = searches.rank

    sort = sorts.sort
    sort_by_several = searches.sort_by_several
    sort_wide_rows = searches.sort_wide_rows
    topk = selections.topk
    quantiles = selections.quantiles
    search = searches.search

    def copy(self, target: Array, source: Array) -> None:
        if not target.layout.size:
            return
        if target.device == HOST:
            self._download(target, source)
        elif source.device != HOST:
            copies.copy(self, target, source)
        elif is_supported(target.layout.dtype) and _is_one_small_value(source):
            # The value travels as an argument of the launch, so a graph can capture it.
            size = source.layout.dtype.itemsize
            words = self.derive(2, _as_two_words, source.address, size)
            copies.fill(self, target, source.layout.dtype, words)
        else:
            self._upload(target, source)


def _is_one_small_value(array: Array) -> bool:
    dtype, _, strides = array.layout
    return not any(strides) and is_supported(dtype)


def _as_two_words(address: int, size: int) -> tuple[int, ...]:
    return struct.unpack("2q", (ctypes.c_char * size).from_address(address).raw.ljust(16, b"\0"))
