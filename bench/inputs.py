"""Seeded inputs, made where they are used. `xp` is NumPy or CuPy."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

Shape = int | tuple[int, ...]


def show(shape: Shape) -> str:
    """A size or a shape as the tables print it."""
    if isinstance(shape, tuple):
        return f"({', '.join(map(show, shape))})"
    return f"2^{shape.bit_length() - 1}" if shape > 8192 and shape.bit_count() == 1 else str(shape)


@dataclass
class Maker:
    xp: Any
    seed: int
    most_elements: int  # larger shapes are cut down to this

    def __post_init__(self) -> None:
        self.xp.random.seed(self.seed)

    def _fit(self, shape: Shape) -> tuple[int, ...]:
        sizes = [shape] if isinstance(shape, int) else list(shape)
        while math.prod(sizes) > self.most_elements:
            sizes[sizes.index(max(sizes))] //= 2
        return tuple(sizes)

    def bits(self, dtype: str, shape: Shape) -> Any:
        """An array whose every bit is random."""
        shape = self._fit(shape)
        count = math.prod(shape)
        words = -(-count * np.dtype(dtype).itemsize // 4)
        random = self.xp.random.randint(0, 2**32, words, dtype="uint32")
        return random.view(dtype)[:count].reshape(shape)

    def uniform(self, dtype: str, shape: Shape) -> Any:
        """Integers over their whole range, and floats between -1 and 1."""
        if dtype == "bool":
            return self.bits("int8", shape) < 0
        if dtype == "float16":  # small enough for a sum of 2^28 to stay finite
            return (self.uniform("float32", shape) / 16).astype(dtype)
        if dtype.startswith("complex"):
            shape = self._fit(shape)
            pairs = self.uniform(np.finfo(dtype).dtype.name, (*shape[:-1], 2 * shape[-1]))
            return pairs.view(dtype)
        if dtype.startswith("float"):
            width = 8 * np.dtype(dtype).itemsize
            return self.bits(f"int{width}", shape).astype(dtype) * 2.0 ** (1 - width)
        return self.bits(dtype, shape)

    def fractions(self, shape: Shape) -> Any:
        """float32 in [0, 1)."""
        return (self.bits("uint32", shape) >> 8).astype("float32") * 2.0**-24

    def normal(self, dtype: str, shape: Shape) -> Any:
        wide = "float64" if dtype == "float64" else "float32"
        rng = self.xp.random.default_rng(self.seed)
        return rng.standard_normal(self._fit(shape), wide).astype(dtype, copy=False)

    def walk(self, size: int) -> Any:
        """A float32 random walk, whose running maximum keeps changing."""
        return self.xp.cumsum(self.uniform("float32", size))

    def keys(self, spread: str, dtype: str, shape: Shape) -> Any:
        """Sort keys with one of the distributions below."""
        keys = self.uniform(dtype, shape)
        match spread:
            case "uniform":
                pass
            case "normal":
                keys = self.normal(dtype, shape)
            case "skewed":  # one bit in eight is set
                keys &= self.uniform(dtype, shape)
                keys &= self.uniform(dtype, shape)
            case "below 2^20":
                keys &= 2**20 - 1
            case "within 2^19 of zero":
                keys >>= 8 * keys.itemsize - 20
            case "16 values":
                keys = self._drawn_from(self.uniform(dtype, 16), shape)
            case "all equal":
                keys.fill(0x12345678)
            case "clustered":  # about 4,096 keys share each top half
                tops = self._drawn_from(self.uniform(dtype, 2**16), shape)
                keys >>= 4 * keys.itemsize
                keys ^= tops
            case "sorted":
                keys.sort()
            case "reversed":
                keys.sort()
                keys = keys[::-1].copy()
            case _:
                raise ValueError(f"unknown distribution {spread!r}")
        return keys

    def _drawn_from(self, values: Any, shape: Shape) -> Any:
        return values.take(self.bits("int32", shape) % values.size)

    def offsets(self, size: int, length: int | None) -> Any:
        """int32 boundaries of segments of one length, or with None, of a power-law mix."""
        xp = self.xp
        if length is None:  # a share 1/k of the segments has at least k elements
            lengths = xp.minimum(1 / (1 - self.fractions(size // 4)), size // 16)
            ends = xp.cumsum(lengths.astype("int64"))
            inner = ends[ends < size].astype("int32")
        else:
            inner = xp.arange(min(length, size), size, length, dtype="int32")
        return xp.concatenate([xp.zeros(1, "int32"), inner, xp.full(1, size, "int32")])


def show_segments(length: int | None) -> str:
    return "power-law segments" if length is None else f"segments of {length:,}"
