"""The *winner* of a long strip: its least radix key."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import float32, int64

from numba_scan.core.dtypes import BFLOAT16
from numba_scan.core.keys import KeyFormat
from numba_scan.cuda.block.keys import radix_key_function
from numba_scan.cuda.dialect import dialect
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import least_number, least_or_nan
from numba_scan.cuda.ptx.memory import registers
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.ptx.words import reinterpret
from numba_scan.cuda.select import strips as reading
from numba_scan.cuda.select.strips import Row
from numba_scan.operators import casts


def winner_function(keys: KeyFormat, architecture: int) -> Callable[..., Any]:
    """Make `winner_of(row, start)`."""
    Raw, Key, STRIP = keys.raw_type, keys.radix_type, reading.long_strip_length(keys)
    load_raw, radix_key_of = reading.strip_loader(keys, STRIP), radix_key_function(keys)

    @device
    def least_of_keys(strip: Any, flip: int64) -> Any:
        least = Key(-1)
        for item in unrolled(STRIP):
            least = min(least, radix_key_of(Raw(strip[item]), flip))
        return least

    is_narrow_float = keys.family in ("float", "bfloat") and keys.size <= 4
    is_narrow_float &= architecture >= 80 or not keys.nan_first
    least_of = _least_of_floats(keys, architecture) if is_narrow_float else least_of_keys

    @device
    def winner_of(row: Row, start: int64) -> Any:
        strip = registers(Key, STRIP)
        load_raw(row, start, strip)
        if not row.is_encoded:
            return least_of(strip, row.flip)
        least = Key(-1)
        for item in unrolled(STRIP):
            least = min(least, strip[item])
        return least

    return winner_of


def _least_of_floats(keys: KeyFormat, architecture: int) -> Callable[..., Any]:
    """The GPU's own minimum can put NaN last or first, so only the winner needs a radix key."""
    Raw, STRIP = keys.raw_type, reading.long_strip_length(keys)
    radix_key_of = radix_key_function(keys)
    dtype = BFLOAT16 if keys.family == "bfloat" else np.dtype(f"f{keys.size}")
    language, Stored = dialect(architecture), float32 if keys.size == 4 else Raw
    decode, encode = casts.reader(dtype, dtype, language), casts.writer(dtype, dtype, language)
    lesser, LAST = (least_or_nan, np.inf) if keys.nan_first else (least_number, np.nan)

    @device
    def least_of_floats(strip: Any, flip: int64) -> Any:
        sign, least = float32(-1 if flip else 1), float32(LAST)
        for item in unrolled(STRIP):
            least = lesser(least, decode(reinterpret(Raw(strip[item]), Stored)) * sign)
        return radix_key_of(reinterpret(encode(least * sign), Raw), flip)

    return least_of_floats
