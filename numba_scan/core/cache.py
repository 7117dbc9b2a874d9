"""Compiled kernels on disk. The cache is disposable: whatever is wrong with it means a miss."""

import contextlib
import functools
import hashlib
import os
import re
import stat
import sys
import tempfile
from pathlib import Path

_DIGEST_BYTES = hashlib.sha256().digest_size
_IMPORT = re.compile(r"from (numba_scan[\w.]*) import (?:\(([^)]*)\)|(.*))")
_PACKAGE = Path(__file__).parents[1]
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


def _path(key: str) -> Path:
    return directory() / f"{hashlib.sha256(key.encode()).hexdigest()[:40]}.kernel"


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
    try:
        with _path(key).open("rb") as file:  # the file that is checked is the one that is read
            if not _is_trusted(os.fstat(file.fileno())):
                return None
            content = file.read()
    except OSError:
        return None
    seal, payload = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
    return payload if seal == _seal(key, payload) else None


def write(key: str, payload: bytes) -> None:
    """Store `payload` for this user alone, if the disk allows. Readers see all of it or none."""
    path = _path(key)
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        handle, partial = tempfile.mkstemp(dir=path.parent, suffix=".partial")
        try:
            with open(handle, "wb") as file:
                file.write(_seal(key, payload) + payload)
            os.replace(partial, path)
        finally:
            Path(partial).unlink(missing_ok=True)
