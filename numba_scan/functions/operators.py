"""The arguments `op` and `transform`: each becomes a name, or a snapshot of a user's function."""

import sys
from functools import partial
from typing import Any

import numpy as np

from numba_scan.dispatch import resolved
from numba_scan.operators.builtin import UFUNCS
from numba_scan.operators.snapshot import Snapshot, snapshot

_NAMES = {key: name for name, ufunc in UFUNCS.items() for key in (name, ufunc)}
_ALIASES = {"mul": "multiply"}


def resolve_op(op: Any) -> str | Snapshot:
    """The name of a built-in operator, or a snapshot of the user's function."""
    if isinstance(op, (str, np.ufunc)):
        if op not in _NAMES:
            raise ValueError(
                f"op must be one of {', '.join(UFUNCS)}, or a Python function, not {op!r}"
            )
        return _NAMES[op]
    if not (callable(op) or isinstance(op, Snapshot)):
        raise TypeError(f"op must be a name, a NumPy ufunc or a function, not {type(op).__name__}")
    return resolved(_name_or_snapshot, op)


def _name_or_snapshot(op: Any) -> str | Snapshot:
    """Python's `operator.add` and the frameworks' own functions stand for built-in operators."""
    name = getattr(op, "__name__", "")
    if (own := _ALIASES.get(name, name)) in UFUNCS:
        libraries = map(sys.modules.get, ("operator", "torch", "jax.numpy", "jax.lax", "cupy"))
        if any(getattr(library, name, None) is op for library in libraries):
            return own
    return snapshot(op)


def resolve_transform(transform: Any) -> Snapshot | None:
    if transform is None:
        return None
    if not callable(transform):
        raise TypeError(f"transform must be a function, not {type(transform).__name__}")
    return resolved(_transform_snapshot, transform)


def _transform_snapshot(transform: Any) -> Snapshot:
    is_library_function = not (hasattr(transform, "__code__") or isinstance(transform, partial))
    return snapshot((lambda x: transform(x)) if is_library_function else transform)
