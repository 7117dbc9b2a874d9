"""Calls on JAX arrays. Importing this imports JAX."""

from collections.abc import Callable
from typing import Any

import jax

from numba_scan.interop import Array
from numba_scan.interop.jax import BORROWED, Unfinished


def call(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Make the call, and hand its results over to JAX."""
    if kwargs.get("out") is not None:
        raise TypeError("JAX arrays are immutable, so out= cannot be used; take the result")
    borrowed: list[Array] = []
    token = BORROWED.set(borrowed)
    try:
        # Inside `jax.jit`, a call on arrays that are not being traced happens at once.
        with jax.core.eval_context():
            result = _finish(function(*args, **kwargs))
            _hand_back(borrowed, result)
    finally:
        BORROWED.reset(token)
    return result


def _finish(result: Any) -> Any:
    if isinstance(result, tuple):
        return tuple(map(_finish, result))
    return result.finish() if isinstance(result, Unfinished) else result


def _hand_back(borrowed: list[Array], result: Any) -> None:
    """End the loans now, since JAX cannot donate or free an array that is on loan.

    The GPU may still be reading them. So JAX is first given work that uses them together with a
    result, which keeps it from reusing their memory until the result is ready.
    """
    results = [x for x in jax.tree.leaves(result) if isinstance(x, jax.Array) and x.size]
    if borrowed and results:
        _use(results[0], *[memory.owner.array for memory in borrowed if memory.layout.size])
        for memory in borrowed:
            memory.owner.release()


@jax.jit
def _use(*arrays: jax.Array) -> jax.Array:
    return jax.numpy.stack([array.ravel()[0] != 0 for array in arrays])
