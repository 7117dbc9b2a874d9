"""Plans the launches that take the tiles of a scan, a compaction or a reduction through it."""

import functools
from typing import Any, NamedTuple

from numba_scan.core.problems import Method
from numba_scan.cuda.ptx.words import word_count
from numba_scan.cuda.runtime.compiler import Resized
from numba_scan.cuda.runtime.recorder import Recorder
from numba_scan.cuda.scan import kernel, two_pass
from numba_scan.cuda.scan.tile import Control, TileSpec
from numba_scan.cuda.scan.tile_state import TileStates, tile_state_bytes

_WIDEST_LOOKBACK = 16  # words of state, beyond which polling costs more than a second read


class Grid(NamedTuple):
    tiles: int  # in each column
    window: int  # of the look-back
    columns: int = 1
    blocks: int = 0  # or 0 for one to each tile
    resident_bytes: int = 0  # the shared memory that holds a resident tile


def takes_two_passes(spec: Any, method: Method, tiles: int) -> bool:
    if tiles == 1 or method == "lookback":
        return False
    return method == "two_pass" or _carried_words(spec)[0] > _WIDEST_LOOKBACK


def launch_tiles(
    plan: Recorder, spec: Any, method: Method, arrays: Any, grid: Grid, in_place: bool = False
) -> None:
    tiles, window, columns, blocks, resident_bytes = grid
    words, spare_words = _carried_words(spec)
    size = tile_state_bytes(words, tiles, columns, spare_words)
    address, epoch = plan.tile_states(size) if size else (0, 0)
    states = TileStates(address, epoch, tiles, columns)
    sized = Resized(spec, spec.tuning.threads, resident_bytes) if resident_bytes else spec
    arguments = blocks or tiles, arrays, Control(states, window, int(in_place))
    if not takes_two_passes(spec, method, tiles):
        plan.launch(kernel.build, sized, *arguments)
        return
    plan.launch(two_pass.build_reduce, sized, *arguments)
    if tiles > two_pass.SPACING:
        plan.launch(two_pass.build_fold, spec, columns, states)
    plan.launch(two_pass.build_scan, sized, *arguments)


@functools.lru_cache(256)
def _carried_words(spec: TileSpec) -> tuple[int, int]:
    """Those of a value in a tile descriptor, and how many of them an inclusive prefix lacks."""
    carrying = spec.algebra().carrying
    return word_count(carrying.Carry), carrying.spare_words
