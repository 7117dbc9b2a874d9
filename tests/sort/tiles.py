"""A tuning with which a few hundred keys fill several tiles, for the interpreter."""

from numba_scan.cuda.sort.onesweep.tile import TileShape

TILE = 512  # keys in a tile, and the most that one block sorts

SMALL = {
    "shapes": (
        (4, 0, TileShape(256, 2, 2, prefetch_tiles=1)),
        (16, 16, TileShape(256, 2, 2, value_group=1, prefetch_tiles=1, whole_sectors=True)),
    ),
    "small_shape": TileShape(256, 2, 2, value_group=1),
    "window": 2,
    "spin_limit": 4,
    "small_keys_per_sm": 0,
    "histogram_threads": (256, 256),
    "histogram_copies": (2, 2),
    "longest_in_warp": 128,
    "longest_in_block": TILE,
    "listed_threads": 64,
    "merges_per_digit": 0,
    "counting_from": (600, 600),
    "hybrid_from": (3000, 3000),
    "bucket_interval": 64,
}
