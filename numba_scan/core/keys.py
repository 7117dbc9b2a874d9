"""How the keys of each dtype map to *radix keys*: unsigned integers that sort as the keys do.

Keys that tie, such as 0.0 and -0.0, have the same radix key, so the map cannot be undone. A sort
therefore moves each key's own bits, its *raw* form, and works out the radix key when it needs it:

    radix_key = ((monotone(raw, order.flip) ^ order.flip) >> order.low) & (2**order.width - 1)

Only `monotone` is compiled, once for each `KeyFormat`. Direction, signedness and `bits` are
run-time numbers.
"""

import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from numba import int32, int64, types, uint8, uint16, uint32, uint64

from numba_scan.core.dtypes import BFLOAT16, DType

Jit = Callable[[Callable[..., Any]], Any]

_UNSIGNED = {1: uint8, 2: uint16, 4: uint32, 8: uint64}
_INFINITY = {2: 0x7C00, 4: 0x7F80 << 16, 8: 0x7FF0 << 48}
_BFLOAT16_INFINITY = 0x7F80


class KeyFormat(NamedTuple):
    """What compiled code must know about the keys.

    A complex128 needs 128 bits, so it is sorted twice: as "minor", and then as "major".
    """

    family: Literal["integer", "float", "bfloat", "time", "complex", "minor", "major"]
    size: int  # in bytes
    # NaN comes last in both directions, unless this is set. It is only for real floats in
    # descending order, where PyTorch has NaN as the greatest key.
    nan_first: bool = False

    @property
    def raw_type(self) -> Any:
        """The Numba type of a key's bits: an unsigned integer, or two for 16 bytes."""
        return _UNSIGNED.get(self.size) or types.UniTuple(uint64, 2)

    @property
    def radix_type(self) -> Any:
        return uint32 if self.size <= 4 else uint64

    @property
    def infinity(self) -> int:
        """Its bits, if the keys are real floats."""
        return _BFLOAT16_INFINITY if self.family == "bfloat" else _INFINITY[self.size]

    @property
    def has_inverse(self) -> bool:
        """Whether `monotone` can be undone, at least for keys other than NaN and -0.0."""
        return self.family in ("integer", "float", "bfloat")


class KeyOrder(NamedTuple):
    format: KeyFormat
    flip: int  # the bits to invert: all when descending, and the sign bit of a signed integer
    low: int
    width: int  # of a radix key, in bits

    @property
    def last_raw(self) -> int:
        """The bits of a key whose radix key is all ones, which is what pads a tile."""
        ones = (1 << 8 * self.format.size) - 1
        if self.format.family == "integer":
            return ones ^ self.flip
        if self.format.nan_first:  # minus infinity
            return self.format.infinity | 1 << 8 * self.format.size - 1
        return 1 << 63 if self.format.family == "time" else ones


@functools.lru_cache(maxsize=1024)
def key_orders(
    dtype: DType,
    descending: bool = False,
    bits: tuple[int, int] | None = None,
    nan_first: bool = False,
) -> tuple[KeyOrder, ...]:
    """Stable sorts by each of these in turn give NumPy's order. Only complex128 has two."""
    size = dtype.itemsize
    width = min(8 * size, 64)
    flip = (1 << width) - 1 if descending else 0
    if bits is not None:
        return (KeyOrder(KeyFormat("integer", size), flip, bits[0], bits[1] - bits[0]),)
    if dtype.kind == "i":
        flip ^= 1 << width - 1
    families: Any = {"f": ["float"], "c": ["complex"], "m": ["time"], "M": ["time"]}
    families = ["bfloat"] if dtype == BFLOAT16 else families.get(dtype.kind, ["integer"])
    if size == 16:
        families = ["minor", "major"]
    return tuple(
        KeyOrder(KeyFormat(family, size, nan_first), flip, 0, width) for family in families
    )


def monotone_function(keys: KeyFormat, jit: Jit) -> Any:
    """Compile `monotone(raw, flip)`, whose result and `flip` are of `keys.radix_type`.

    It rises with the key. NaN and NaT give `~flip` to come last, or `flip` to come first.
    """
    RadixKey = keys.radix_type
    if keys.family == "integer":
        return jit(lambda raw, flip: RadixKey(raw))
    if keys.family == "time":
        return jit(_monotone_time)
    if keys.family in ("float", "bfloat"):
        is_nan, rising = _float_functions(keys.size, keys.infinity, jit)
        if keys.nan_first:
            LEAST = RadixKey(_subtracted(keys))
            return jit(lambda raw, flip: flip if is_nan(raw) else RadixKey(rising(raw) - LEAST))
        return jit(lambda raw, flip: RadixKey(~flip) if is_nan(raw) else rising(raw))
    words = _complex_words(keys.size // 2, jit)
    if keys.size == 16:
        WORD = int(keys.family == "minor")
        return jit(lambda raw, flip: words(raw[0], raw[1], flip)[WORD])

    def monotone(raw: uint64, flip: uint64) -> uint64:
        major, minor = words(uint32(raw), uint32(raw >> uint64(32)), uint32(flip))
        return uint64(major) << uint64(32) | uint64(minor)

    return jit(monotone)


def inverse_function(keys: KeyFormat, jit: Jit) -> Any:
    """Compile the inverse of `monotone`, if `keys.has_inverse`. It never gives NaN or -0.0."""
    Word, SIGN = keys.radix_type, 1 << 8 * keys.size - 1
    if keys.family not in ("float", "bfloat"):
        return jit(lambda monotone: monotone)
    LEAST = _subtracted(keys)

    def raw_of(monotone: Any) -> Any:
        rising = Word(monotone + Word(LEAST))
        return Word(rising ^ Word(SIGN)) if rising >= Word(SIGN) else Word(Word(0) - rising)

    return jit(raw_of)


def _subtracted(keys: KeyFormat) -> int:
    """Padding needs a radix key of all ones. If NaN is first, minus infinity is moved there."""
    return (1 << 8 * keys.size - 1) - keys.infinity if keys.nan_first else 0


def _monotone_time(raw: uint64, flip: uint64) -> uint64:
    # NaT is the least int64. Removing it leaves a free value at whichever end comes last.
    rising = raw ^ uint64(1 << 63)
    return rising if flip else rising - uint64(1)


def _float_functions(size: int, infinity: int, jit: Jit) -> tuple[Any, Any]:
    """`is_nan(raw)`, and `rising(raw)` for all other floats of `size` bytes."""
    Word, Signed = (uint64, int64) if size == 8 else (uint32, int32)
    SIGN, SPARE = 1 << 8 * size - 1, Word.bitwidth - 8 * size

    def is_nan(raw: Any) -> bool:
        return Word(Word(raw) << Word(SPARE + 1)) > Word(Word(infinity) << Word(SPARE + 1))

    def rising(raw: Any) -> Any:
        # The middle of the range, plus or minus the magnitude. The two zeros tie, and trailing
        # zero bits stay zero in negative numbers too, so their passes can be skipped.
        signed = Signed(Word(raw) << Word(SPARE))
        return Word(Word(Word(abs(signed)) >> Word(SPARE)) ^ (Word(~raw) & Word(SIGN)))

    return jit(is_nan), jit(rising)


def _complex_words(size: int, jit: Jit) -> Any:
    """`words(real, imaginary, flip)`: the more and the less significant half of `monotone`.

    NumPy's order is numbers, then x + NaN j by x, then NaN + y j by y, and then NaN + NaN j.
    """
    Word = _UNSIGNED[size]
    is_nan, rising = _float_functions(size, _INFINITY[size], jit)

    def words(real: Any, imaginary: Any, flip: Any) -> Any:
        last = Word(~flip)
        if is_nan(real):
            if is_nan(imaginary):
                return last, last
            return Word(last ^ Word(1)), rising(imaginary)
        if is_nan(imaginary):
            return Word(last ^ Word(2)), rising(real)
        return rising(real), rising(imaginary)

    return jit(words)
