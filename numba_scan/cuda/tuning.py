"""What the tunings of all algorithms share: facts about the hardware, and fault injection."""

from typing import NamedTuple

SECTOR_BYTES = 32  # the unit in which L2 is read and written


class Hardware(NamedTuple):
    """What a multiprocessor of one architecture has."""

    threads: int
    shared_bytes: int  # the most that one block may use
    starts_early: bool = False  # whether it has programmatic dependent launch


_HARDWARE = {
    75: Hardware(1024, 64 << 10),
    80: Hardware(2048, 163 << 10),
    86: Hardware(1536, 99 << 10),
    90: Hardware(2048, 227 << 10, starts_early=True),
    100: Hardware(2048, 227 << 10, starts_early=True),
    120: Hardware(1536, 99 << 10, starts_early=True),
}
ARCHITECTURES = tuple(_HARDWARE)


def hardware(architecture: int) -> Hardware:
    """An architecture that is not listed gets the limits that all since sm_80 meet."""
    return _HARDWARE.get(architecture, _HARDWARE[86])


class FaultInjection(NamedTuple):
    """Trouble that a look-back kernel is compiled to make for itself, to exercise the fallback."""

    stall_every: int = 0  # one tile in this many stalls until another block falls back for it
    reverse: bool = False  # the first block takes the last tile
    counter: int = 0  # the address of a uint64 that counts the fallbacks taken
    stall_polls: int = 1 << 14  # when a stall ends anyway, since that need never happen
