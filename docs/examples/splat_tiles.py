"""Gaussian splatting: list each screen tile's splats from front to back, with one sort."""

import numpy as np

from numba_scan import bincount, scan, sort_by_key

tile_count = 4
tiles = np.array([2, 0, 2, 3, 0, 2], np.uint64)  # one entry for each tile that a splat touches
splats = np.array([0, 1, 1, 1, 2, 3], np.int32)
depths = np.array([5.0, 2.5, 0.7, 9.0], np.float32)

# The bits of positive floats rise with their values, so the depth can be the key's low half.
keys = tiles << 32 | depths.view(np.uint32)[splats]
_, drawing_order = sort_by_key(keys, splats, bits=(0, 32 + (tile_count - 1).bit_length()))
starts = scan(bincount(tiles, length=tile_count), include_initial=True)

lists = [drawing_order[starts[tile] : starts[tile + 1]].tolist() for tile in range(tile_count)]
print(lists)
assert lists == [[2, 1], [], [1, 0, 3], [1]]
