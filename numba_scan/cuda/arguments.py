"""Kernel arguments that many algorithms take."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from numba import int64

from numba_scan.core.array import Array
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import advance, store


class Vector(NamedTuple):
    """A one-dimensional array."""

    address: int = 0
    stride: int = 0
    length: int = 0


class Lines(NamedTuple):
    """Arrays of shape (outer, length, inner). Each field has an entry for each array."""

    addresses: tuple[int, ...]
    # The strides, in bytes.
    outer: tuple[int, ...]
    along: tuple[int, ...]
    inner: tuple[int, ...]


class Report(NamedTuple):
    """Where a kernel stores which code if its input is bad. A later call raises the error."""

    address: int = 0
    code: int = 0


def vector(array: Array) -> Vector:
    return Vector(array.address, array.strides[0], array.shape[0])


def lines(*arrays: Array) -> Lines:
    rows = [(address, *layout.strides) for address, layout, _ in arrays]
    return Lines._make(zip(*rows))  # noqa: B905 - `_make` checks, and `strict` is slow


def no_lines(count: int = 1) -> Lines:
    return Lines(*[(0,) * count] * 4)


def address_of(array: Array | None) -> int:
    return array.address if array else 0


def addresses_and_strides(arrays: Sequence[Array]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Of one-dimensional arrays. A kernel cannot take an empty tuple, so no arrays give one 0."""
    pairs = [(array.address, array.strides[0]) for array in arrays] or [(0, 0)]
    addresses, strides = zip(*pairs, strict=True)
    return addresses, strides


@device
def element(arrays: Lines, outer: int64, along: int64, inner: int64) -> Any:
    """The addresses of one element of each array."""
    addresses = advance(advance(arrays.addresses, arrays.outer, outer), arrays.along, along)
    return advance(addresses, arrays.inner, inner)


@device
def send(report: Report) -> None:
    store(report.address, report.code)
