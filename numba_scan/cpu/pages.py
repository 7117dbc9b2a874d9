"""Has the calling thread fault a result's pages in, where that is slow for the other threads.

Linux keeps freed pages on the core that freed them, which is the caller's. Another core must draw
on pages that have long been free. A virtual machine may have given those back to its host, and
each then takes tens of times longer to touch. With many threads, that cost is shared, and their
faults in parallel are needed. With a few, one slow thread makes a scan slower than NumPy's.
"""

import contextlib
import ctypes
import functools
import mmap
from ctypes import c_size_t, c_void_p
from pathlib import Path

from numba_scan.core.layout import Layout

_BALLOONS = Path("/sys/bus/virtio/drivers/virtio_balloon")
_REPORTS_FREE_PAGES = 5  # VIRTIO_BALLOON_F_REPORTING
_MADV_POPULATE_WRITE = 23
_MOST_BYTES = 1 << 28  # a core keeps fewer, so a larger result gets slow pages on any thread


def are_claimed(nbytes: int, count: int) -> bool:
    """Whether `claim` acts on so many bytes, which `count` threads are to write."""
    return 1 < count < 4 and nbytes <= _MOST_BYTES and _host_takes_free_pages()


def claim(address: int, layout: Layout, count: int) -> None:
    """Make ready the pages of an array that `count` threads are to fill. No byte is changed."""
    if are_claimed(layout.nbytes, count):
        low, high = layout.extent()
        if high - low <= 1.5 * layout.nbytes:  # a sparser one may leave whole pages alone
            _populate(address + low - (address + low) % mmap.PAGESIZE, address + high)


def _populate(start: int, stop: int) -> None:
    """If this fails, as it does before Linux 5.14, each page is faulted in when it is written."""
    start = _first_absent(start, stop)  # to visit a page that is present takes time too
    if start < stop:
        _libc().madvise(c_void_p(start), c_size_t(stop - start), _MADV_POPULATE_WRITE)


def _first_absent(start: int, stop: int) -> int:
    """The address of the first page that is not in memory, or else one from `stop` on."""
    present = ctypes.create_string_buffer(-(-(stop - start) // mmap.PAGESIZE) + 1)
    _libc().mincore(c_void_p(start), c_size_t(stop - start), present)
    return start + len(present.value) * mmap.PAGESIZE  # `value` ends at the first zero


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


@functools.cache
def _host_takes_free_pages() -> bool:
    with contextlib.suppress(OSError):
        devices = _BALLOONS.glob("virtio*/features")  # a character for each bit
        return any(bits.read_text().startswith("1", _REPORTS_FREE_PAGES) for bits in devices)
    return False
