"""The errors that steer a call elsewhere, and warnings that point at the caller."""

import sys
import warnings


class UnsupportedInputError(TypeError):
    """The kernels cannot take an input. NumPy may, if the arrays are on the host."""


class GpuUnavailableError(RuntimeError):
    """The GPU failed a call on host arrays before anything was written. `__cause__` says why."""


class NoCompilerError(RuntimeError):
    """A GPU kernel is not in the cache, and this machine cannot compile it."""


class ContextResetError(RuntimeError):
    """The GPU was reset, as by `numba.cuda.close()`, so all plans for it are void."""


def needs_size(name: str) -> TypeError:
    return TypeError(
        f"the length of the result of {name} depends on the data, which a traced, batched or "
        "captured call cannot wait for; pass size="
    )


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line that called this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("numba_scan."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
