"""How operators and the steps of kernels are compiled for the CPU."""

from numba import float32, uint16, uint32

from numba_scan.core.host_compiler import has_features
from numba_scan.core.pointers import reinterpret
from numba_scan.core.reuse import inline_on_cpu as inline
from numba_scan.cpu.intrinsics import extend_half, extend_one_half, round_to_half
from numba_scan.operators.dialect import Dialect


def dialect(vectorised: bool) -> Dialect:
    """Without F16C, LLVM's own float16 conversions would call a library that is not there."""
    if not has_features("avx", "f16c"):
        return Dialect(inline, reinterpret, from_float16, to_float16)
    return Dialect(
        inline, reinterpret, extend_half if vectorised else extend_one_half, round_to_half
    )


_REBIAS = (127 - 15) << 23
_INFINITY = 0x7F800000
_SMALLEST_NORMAL = (127 - 14) << 23  # float16's, as the bits of a float32
_OVERFLOW = (127 + 16) << 23


@inline
def from_float16(bits: uint16) -> float32:
    magnitude = uint32(bits & 0x7FFF)
    wide = uint32((magnitude << 13) + _REBIAS)
    if magnitude >= 0x7C00:
        wide = uint32(wide | _INFINITY)
    if magnitude < 0x0400:
        wide = reinterpret(float32(magnitude) * float32(2.0**-24), uint32)
    return reinterpret(uint32(wide | (bits & 0x8000) << 16), float32)


@inline
def to_float16(value: float32) -> uint16:
    bits = reinterpret(value, uint32)
    magnitude = uint32(bits & 0x7FFFFFFF)
    narrow = uint16((magnitude - _REBIAS + 0xFFF + (magnitude >> 13 & 1)) >> 13)
    if magnitude < _SMALLEST_NORMAL:  # the last bit of 0.5 is worth 2**-24, so adding it rounds
        narrow = uint16(reinterpret(abs(value) + float32(0.5), uint32))
    if magnitude >= _OVERFLOW:
        narrow = uint16(0x7E00 if magnitude > _INFINITY else 0x7C00)
    return uint16(narrow | bits >> 16 & 0x8000)
