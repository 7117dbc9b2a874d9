"""The oldest frameworks that we work with. Beside an older one, all other arrays still work."""

import functools
import sys

OLDEST = {"torch": (2, 8), "jax": (0, 10)}


@functools.cache
def is_too_old(library: str) -> bool:
    """For a library that has been imported."""
    if library not in OLDEST:
        return False
    major, minor = sys.modules[library].__version__.split(".")[:2]
    return (int(major), int(minor)) < OLDEST[library]


def require(library: str) -> None:
    if is_too_old(library):
        oldest, installed = ".".join(map(str, OLDEST[library])), sys.modules[library].__version__
        raise RuntimeError(
            f"numba_scan needs {library} {oldest} or later for its arrays, but {installed} is "
            "installed; upgrade it, or pass NumPy or CuPy arrays"
        )
