"""The kinds of step that a plan for a GPU has, besides a `HostCall`. Addresses may be symbolic.

They are plain data, so a plan can be read as well as run: to list its kernels, for example.
"""

import ctypes
import functools
import operator
import struct
from collections.abc import Callable, Hashable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from numba_scan.core.dtypes import FLOAT32, DType
from numba_scan.core.plan import SYMBOLIC
from numba_scan.cuda.runtime import player
from numba_scan.cuda.runtime.compiler import Builder
from numba_scan.operations.initial import cast_scalar


class Launch(NamedTuple):
    """The kernel `build(spec)`."""

    build: Builder
    spec: Hashable
    blocks: int
    arguments: list[int]


class Memset(NamedTuple):
    """Zeros."""

    address: int
    size: int


class Copy(NamedTuple):
    target: int
    source: int
    size: int
    direction: Literal["queued", "upload", "download"] = "queued"


class Scalars(NamedTuple):
    """Read numbers on the host, cast them with a check, and bind two kernel arguments for each.

    A value that travels as an argument needs no copy, and a CUDA graph can capture it.
    """

    addresses: tuple[int, ...]
    given: tuple[DType, ...]
    wanted: tuple[DType, ...]


class NumberWord(NamedTuple):
    """A kernel's argument that the player makes of Python's numbers, with no `Scalars` step."""

    bits: int  # those that are constant
    numbers: list[tuple[int, int]]  # the address and the cast of each


_DOUBLE, _INT = np.dtype(np.float64), np.dtype(np.int64)
_CASTS: dict[tuple[DType, DType], int] = {
    (_DOUBLE, _DOUBLE): player.AS_IT_IS,
    (_INT, _INT): player.AS_IT_IS,
    (_INT, _DOUBLE): player.INT_TO_DOUBLE,
    (_INT, FLOAT32): player.INT_TO_FLOAT,
    (_DOUBLE, FLOAT32): player.DOUBLE_TO_FLOAT,
}


def number_words(step: Scalars) -> list[NumberWord] | None:
    """The step's arguments, unless one of its casts needs a check or is not the player's."""
    numbers: list[list[tuple[int, int]]] = [[] for _ in step.wanted * 2]
    values, start = [], 0
    for address, given, wanted in zip(*step, strict=True):
        size, cast = wanted.itemsize, _CASTS.get((given, wanted))
        start += -start % min(size, 4)
        if address < SYMBOLIC:
            bits = ctypes.string_at(address, given.itemsize)
            values.append(cast_scalar(bits, given, wanted).tobytes())
        elif cast and start % size == 0:
            values.append(bytes(size))
            numbers[start // 8].append((address, cast + player.UPPER_HALF * (start % 8 == 4)))
        else:
            return None
        start += size
    return list(map(NumberWord, as_arguments(values), numbers))


@functools.lru_cache(256)
def scalar_reader(
    given: tuple[DType, ...], wanted: tuple[DType, ...]
) -> Callable[..., tuple[int, ...]]:
    """Make the function that does a `Scalars` step, given its addresses."""
    views = [(ctypes.c_char * dtype.itemsize).from_address for dtype in given]
    first, is_one = views[0], len(views) == 1

    @functools.lru_cache(16)  # most programs pass the same values again and again
    def convert(*values: bytes) -> tuple[int, ...]:
        return as_arguments([each.tobytes() for each in map(cast_scalar, values, given, wanted)])

    def read(*addresses: int) -> tuple[int, ...]:
        if is_one:
            return convert(first(addresses[0]).raw)
        return convert(*map(bytes, map(operator.call, views, addresses)))

    return read


def as_arguments(values: Sequence[bytes]) -> tuple[int, ...]:
    """Two integers for each value, laid out as `words.pack` lays out a tuple."""
    packed = b""
    for value in values:
        packed += bytes(-len(packed) % min(len(value), 4)) + value
    return struct.unpack(f"{2 * len(values)}q", packed.ljust(16 * len(values), b"\0"))
