"""JAX arrays, on the CPU or a GPU. Their memory is reached through DLPack."""

import functools
from contextvars import ContextVar
from typing import Any

import jax
import numpy as np

from numba_scan.core.dtypes import DType
from numba_scan.core.layout import Layout, Shape
from numba_scan.interop import dlpack
from numba_scan.interop.base import HOST, Adapter, Array, Pool
from numba_scan.interop.numpy import export_dtype

# While set, it collects the GPU arrays whose memory a call has borrowed from JAX.
BORROWED: ContextVar[list[Array] | None] = ContextVar("borrowed", default=None)


def _borrow(array: jax.Array, adapter: Adapter) -> Array:
    memory, borrowed = dlpack.describe(array, adapter), BORROWED.get()
    if borrowed is not None and memory.device != HOST:
        borrowed.append(memory)
    return memory


class Unfinished:
    """A new array that work on `stream` fills, unknown to JAX. `stream` is None on the host."""

    def __init__(self, memory: Array, stream: int | None) -> None:
        self._memory, self._stream = memory, stream
        self._array = memory.owner.array

    def finish(self) -> jax.Array:
        """Once the work is queued: an array on the same memory, whose users will wait for it."""
        if self._stream is None or not self._array.size:
            return self._array
        return jax.dlpack.from_dlpack(self)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()

    def __dlpack__(self, *, stream: int | None = None, **_: Any) -> Any:
        from numba_scan.interop import contexts

        with contexts.on_gpu(self._memory.device):
            contexts.follow(stream, self._stream or 0)
            return self._array.__dlpack__(stream=dlpack.DEFAULT_STREAM)


@functools.lru_cache(1024)
def _allocator(shape: Shape, dtype: DType, device: Any) -> Any:
    """A compiled function, since each call of one returns memory that no other array shares."""
    empty = getattr(jax.lax, "empty", jax.numpy.zeros)
    place = jax.sharding.SingleDeviceSharding(device)
    return jax.jit(lambda: empty(shape, dtype), out_shardings=place)


class JaxAdapter(Adapter):
    """Results depend on the device and on JAX's 64-bit mode, so each pair has its own adapter."""

    def __init__(self, device: Any = None, is_wide: bool = False) -> None:
        self._device, self._is_wide = device, is_wide

    def wrap(self, array: jax.Array) -> Array:
        if isinstance(array, jax.core.Tracer):
            raise TypeError(
                "numba_scan cannot be traced by jax.jit, jax.grad or jax.vmap; call it outside "
                "the traced function, or inside it through jax.pure_callback"
            )
        if len(array.devices()) != 1:
            raise TypeError(
                "cannot take a JAX array that is spread over several devices; "
                "move it to one with jax.device_put"
            )
        (device,) = array.devices()
        is_wide = jax.dtypes.canonicalize_dtype(np.int64) == np.int64
        described = _borrow(array, _adapter(device, is_wide))
        described.writable = False
        return described

    def empty(self, layout: Layout, device: int, pool: Pool | None) -> Array:
        """The result is in C order whatever `layout` says, since JAX has no other."""
        dtype = export_dtype(layout.dtype)
        if jax.dtypes.canonicalize_dtype(dtype) != dtype:
            raise TypeError(
                f"the result has dtype {dtype}, which JAX would narrow; "
                "set jax_enable_x64, or ask for a 32-bit result"
            )
        memory = _borrow(_allocator(layout.shape, dtype, self._device)(), self)
        owner = Unfinished(memory, None if pool is None or device == HOST else pool.stream)
        return Array(owner, self, memory.address, memory.layout, device)

    def frees_in_order(self, stream: int) -> bool:
        return False

    def widen(self, dtype: DType) -> DType:
        return np.dtype(f"{dtype.kind}4") if dtype.kind in "iu" and not self._is_wide else dtype


_adapter = functools.cache(JaxAdapter)
ADAPTER = JaxAdapter()
