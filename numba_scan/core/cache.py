"""Compiled kernels on disk. The cache is disposable: whatever is wrong with it means a miss.

Behind the user's own folder lies a read-only one in the package, which a wheel may have filled.
"""

import contextlib
import functools
import hashlib
import logging
import os
import re
import stat
import sys
import tempfile
import time
import zlib
from collections.abc import Callable
from pathlib import Path

_DIGEST_BYTES = hashlib.sha256().digest_size
_IMPORT = re.compile(r"from (numba_scan[\w.]*) import (?:\(([^)]*)\)|(.*))")
_PACKAGE = Path(__file__).parents[1]
SHIPPED = _PACKAGE / "kernels"
# Entries are for this user alone, as they may hold an operator and all that it reads, and a failure
# to write is no error. Neither holds while the cache is being filled ahead, as for a container.
is_filled_ahead = False
_LOGGER = logging.getLogger("numba_scan")
# The source is read on import, because a process that outlives an upgrade still runs the old code.
_SOURCES = {
    ".".join(parts).removesuffix(".__init__"): path.read_text("utf-8")
    for path in _PACKAGE.rglob("*.py")
    for parts in [path.relative_to(_PACKAGE.parent).with_suffix("").parts]
}


def directory() -> Path:
    chosen = os.environ.get("NUMBA_SCAN_CACHE_DIR")
    if chosen:
        return Path(chosen)
    base = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME")
    return Path(base or os.path.expanduser("~/.cache")) / "numba_scan"


@functools.cache
def source_digest(*modules: str) -> str:
    """A digest of these modules of the package, and of all that they import from it."""
    found, pending = set(), list(modules)
    while pending:
        name = pending.pop()
        if name in _SOURCES and name not in found:
            found.add(name)
            for package, in_brackets, on_the_line in _IMPORT.findall(_SOURCES[name]):
                members = re.findall(r"\w+", in_brackets + on_the_line)
                pending += [package, *(f"{package}.{member}" for member in members)]
    return hashlib.sha256("".join(_SOURCES[name] for name in sorted(found)).encode()).hexdigest()


def _file_name(key: str) -> str:
    return f"{hashlib.sha256(key.encode()).hexdigest()[:40]}.kernel"


def _seal(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


def _is_trusted(status: os.stat_result) -> bool:
    """Whether only this user or root can have written a file. Entries are run as machine code."""
    if sys.platform == "win32":  # which has no such bits, and keeps each user's folder private
        return True
    others_may_write = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return status.st_uid in (os.geteuid(), 0) and not others_may_write


def read(key: str) -> bytes | None:
    """What `write` stored under `key`, unless it is absent, damaged or open to another user."""
    for folder in directory(), SHIPPED:
        # The file that is checked is the one that is read.
        with contextlib.suppress(OSError), (folder / _file_name(key)).open("rb") as file:
            if folder is SHIPPED or _is_trusted(os.fstat(file.fileno())):
                seal, compressed = file.read(_DIGEST_BYTES), file.read()
                if seal == _seal(key, compressed):
                    return zlib.decompress(compressed)
    return None


def write(key: str, payload: bytes) -> None:
    """Store `payload`, if the disk allows. Readers see all of it or none."""
    path, compressed = directory() / _file_name(key), zlib.compress(payload)
    with contextlib.nullcontext() if is_filled_ahead else contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        handle, partial = tempfile.mkstemp(dir=path.parent, suffix=".partial")
        try:
            with open(handle, "wb") as file:
                file.write(_seal(key, compressed) + compressed)
            os.chmod(partial, 0o644 if is_filled_ahead else 0o600)
            os.replace(partial, path)
        finally:
            Path(partial).unlink(missing_ok=True)


def log_compilation(build: Callable[..., object], target: str, started: float) -> None:
    """`started` is from `time.perf_counter`."""
    name = f"{build.__module__.removeprefix('numba_scan.')}.{build.__name__}"
    _LOGGER.info("compiled %s for %s in %.1f s", name, target, time.perf_counter() - started)
