"""The operators of the sweep, with inputs on which every grouping gives the same result."""

import numpy as np

from numba_scan.operators.builtin import UFUNCS
from tests.sweep.stage import BFLOAT16, kind

OPERATORS = [*UFUNCS, "custom", "tuple"]
_KINDS = {"add": "biufcm", "multiply": "biufc", "logaddexp": "f", "tuple": "iuf"}
_KINDS |= {name: "biu" if "bit" in name else "biufc" for name in UFUNCS if "_" in name}
WIDER = {"b": "int32", "i": "int64", "u": "uint64", "f": "float64", "c": "complex128"}


def latest(left, right):
    """The last element that is not zero. Swapping the operands would show."""
    return right if right != 0 else left


def compose(left, right):
    """Maps x -> scale * x + shift, of which the left one is applied first."""
    return left[0] * right[0], left[1] * right[0] + right[1]


def cube(value):
    return value * value * value


def clash(case):
    """Mixes that NumPy or our manual does not allow."""
    family = case.dtype and kind(np.dtype(case.dtype))
    return bool(
        (family and family not in _KINDS.get(case.op, "biufcmM"))
        or (case.cast == "wider" and (family in ("m", "M") or "logical" in (case.op or "")))
        or (case.cast == "transform" and (family in ("b", "m", "M") or case.op == "tuple"))
    )


class Operation:
    """An operator on one dtype. Its values are tuples of arrays, in an exact type."""

    def __init__(self, name, dtype, cast):
        self.name, self.source, self.cast = name, np.dtype(dtype), cast
        self.count = 2 if name == "tuple" else 1
        self.op = {"custom": latest, "tuple": compose}.get(name, name)
        self.options, family = {}, kind(self.source)
        self.dtype = self.source
        if cast == "transform":
            self.options["transform"] = cube
            self.dtype = np.dtype(WIDER[family]) if family in "iu" else self.source
        if cast == "wider":
            self.dtype = np.dtype(WIDER[family])
            self.options["dtype"] = self.returned((self.dtype,) * self.count)
        elif name.startswith("logical"):
            self.dtype = np.dtype(bool)
        elif name in ("add", "multiply") and family in "biu":
            self.dtype = np.dtype("u8" if family == "u" else "i8")
        self.exact = np.dtype("f8") if kind(self.dtype) == "f" else self.dtype
        self.tolerance = 0
        if name == "logaddexp":
            self.tolerance = {2: 2e-2, 4: 2e-5, 8: 1e-11}[self.dtype.itemsize]
            self.tolerance = max(self.tolerance, 2e-5 * (cast == "transform"))

    def returned(self, parts):
        """One array or a tuple, as the public functions take and return them."""
        return tuple(parts) if self.count > 1 else parts[0]

    def sample(self, rng, shape, dtype=None):
        """Elements that keep changing the result, far into a long row."""
        dtype, name = dtype or self.source, self.name
        small, signs = rng.integers(-3, 4, shape), rng.choice([-1, 1], shape)
        is_rare = rng.random(shape) < 4 / (max(shape, default=0) + 8)
        if name == "tuple":
            parts = [signs, small]
        elif name == "multiply":
            parts = [
                signs if kind(dtype) in "fc" else (2 * small + 1) * (dtype.kind != "b" or ~is_rare)
            ]
        elif name in ("maximum", "minimum", "fmax", "fmin"):
            walk = np.cumsum(small).reshape(shape)
            parts = [walk % 3 == 0 if dtype.kind == "b" else walk % 37 - 9 + 9 * small * is_rare]
        elif name.endswith("and"):
            parts = [np.where(is_rare, 0 if "logical" in name else ~(1 << small + 3), -1)]
        else:
            parts = [small * is_rare if name.endswith("_or") or name == "custom" else small]
        if dtype.kind == "c":
            parts = [parts[0] * rng.choice([1, 1j], shape)]
        if kind(dtype) == "f" and name in ("fmax", "fmin"):
            parts = [np.where(rng.random(shape) < 0.2, np.nan, parts[0])]
        return tuple(np.asarray(part).astype(dtype) for part in parts)

    def operands(self, arrays):
        if self.cast == "transform":
            wide = np.dtype(WIDER[kind(self.source)])
            arrays = [cube(array.astype(wide)) for array in arrays]
        return tuple(array.astype(self.dtype).astype(self.exact) for array in arrays)

    def combine(self, left, right):
        if self.name == "tuple":
            return compose(left, right)
        if self.name == "custom":
            return (np.where(right[0] != np.zeros((), self.exact), right[0], left[0]),)
        return (UFUNCS[self.name](left[0], right[0]),)

    def identity(self):
        """As the manual gives it. A custom operator has none."""
        upward, family = "max" in self.name, kind(self.dtype)
        if UFUNCS[self.name].identity is not None:
            value = np.array(UFUNCS[self.name].identity)
        elif family in "fc":
            value = np.nan if self.name[0] == "f" else -np.inf if upward else np.inf
            value = np.array(complex(value, value) if family == "c" else value)
        elif family in "mM":  # the least int64 is NaT
            value = np.array(-(2**63) if self.name[0] == "f" else (2**63 - 1) * (-1) ** upward)
        else:
            limits = (
                (0, 1) if family == "b" else (np.iinfo(self.dtype).min, np.iinfo(self.dtype).max)
            )
            value = np.array(limits[not upward], self.dtype)
        return (value.astype(self.exact),)

    def initial(self, rng, shape):
        """An `initial` argument, and its exact values. With the shape (), it stays on the host."""
        parts = self.sample(rng, shape, self.dtype)
        exact = tuple(part.astype(self.exact) for part in parts)
        if not shape:
            parts = [float(part) if self.dtype == BFLOAT16 else part[()] for part in parts]
        return self.returned(parts), exact

    def results(self, values):
        return self.returned([part.astype(self.dtype) for part in values])


def running(combine, values, heads):
    """The inclusive scan along the last axis, which starts afresh where `heads` is true."""
    places = np.arange(len(heads))
    behind = places - np.maximum.accumulate(places * heads)  # the elements before, in the segment
    values, step = tuple(np.array(part) for part in values), 1
    while step <= behind.max(initial=0):
        joined = combine([v[..., :-step] for v in values], [v[..., step:] for v in values])
        for part, new in zip(values, joined, strict=True):
            np.copyto(part[..., step:], new, where=behind[step:] >= step)
        step *= 2
    return values


def cut(rng, length, may_be_empty):
    """Offsets with segments of every scale, some of which start at multiples of 32."""
    scale = length ** rng.random()
    bounds = rng.integers(0, length + 1, min(int(length / scale), 5000) + 1)
    bounds = np.sort([0, *bounds, *bounds[::3] // 32 * 32, length])
    return bounds if may_be_empty else np.unique(bounds)


def keys_of(rng, offsets):
    """Keys whose runs are these segments, none of which is empty."""
    labels = np.cumsum(rng.integers(1, 3, len(offsets) - 1)) % 3
    return np.repeat(labels, np.diff(offsets)).astype(np.int32)
