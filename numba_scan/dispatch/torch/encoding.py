"""A call as the arguments of an operator. Saved programs hold these, so they are a stored format.

Every operator takes its tensors, its symbolic integers, and JSON text that describes the rest:

    {"inputs": [{"tensor": 0}, 1.5, null, null], "options": {"op": "add", "axis": {"size": 0}, ...}}

Options go by name, and those at their defaults are left out. So a primitive may gain an option that
has a default, or further inputs that it can do without, and saved programs keep their meaning.
"""

import functools
import json
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from numba_scan.core import dtypes
from numba_scan.core.primitive import Primitive
from numba_scan.dispatch.torch.calls import Call, TracedNumber
from numba_scan.interop.torch import ADAPTER, _compat
from numba_scan.operators.snapshot import Snapshot

SCHEMA = "(Tensor[] tensors, SymInt[] sizes, str call) -> Tensor[]"

# Users' functions go by name, and so only last as long as the process. A trace keeps its own alive.
_FUNCTIONS: weakref.WeakValueDictionary[str, Snapshot] = weakref.WeakValueDictionary()
_TRACED_FUNCTIONS: set[Snapshot] = set()


class Arguments(NamedTuple):
    tensors: list[Tensor]
    sizes: list[int]
    call: str


def name_function(function: Snapshot, keep: bool) -> str:
    """The name holds a digest of all that it reads, so no cache of programs mixes two up."""
    _FUNCTIONS[repr(function)] = function
    if keep:
        _TRACED_FUNCTIONS.add(function)
    return repr(function)


def named_function(name: str) -> Snapshot:
    return _FUNCTIONS[name]


def encode(call: Call) -> Arguments:
    tensors: list[Tensor] = []
    sizes: list[Any] = []

    def describe(value: Any) -> Any:
        """Stands in for whatever JSON lacks."""
        if isinstance(value, Tensor):
            tensors.append(value)
            return {"tensor": len(tensors) - 1}
        if isinstance(value, TracedNumber):
            return {"number": describe(value.tensor)["tensor"]}
        if isinstance(value, torch.SymInt):
            sizes.append(value)
            return {"size": len(sizes) - 1}
        if isinstance(value, torch.SymFloat):
            return float(value)
        if isinstance(value, np.generic):
            return describe(value.item())
        if isinstance(value, complex):
            return {"complex": [value.real, value.imag]}
        if isinstance(value, tuple):
            return list(map(describe, value))
        if isinstance(value, Snapshot):
            return {"function": name_function(value, keep=_compat.is_traced())}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        return {"dtype": dtypes.name(ADAPTER.numpy_dtype(value))}

    inputs = describe(call.inputs)
    options = {name: describe(value) for name, value in call.options._asdict().items()}
    for name, default in call.options._field_defaults.items():
        if options[name] == describe(default):
            del options[name]
    text = {"inputs": inputs, "options": options, "device": call.device}
    return Arguments(tensors, sizes, json.dumps(text))


def decode(
    primitive: Primitive[Any], tensors: Sequence[Tensor], sizes: Sequence[int], text: str
) -> Call:
    call = _parse(text)
    inputs = tuple([_restore(value, tensors, sizes) for value in call["inputs"]])
    options = _options(primitive, text, sizes) if sizes else _constant_options(primitive, text, ())
    return Call(primitive, inputs, options, call["device"])


def _options(primitive: Primitive[Any], text: str, sizes: Sequence[int]) -> Any:
    given, known = _parse(text)["options"], primitive.options_type._fields  # type: ignore[attr-defined]
    if unknown := sorted(given.keys() - known):
        raise RuntimeError(
            f"this program calls {primitive.name} with {', '.join(unknown)}, which needs a newer "
            "numba_scan"
        )
    return primitive.options_type(**{name: _restore(given[name], (), sizes) for name in given})


_parse = functools.lru_cache(1024)(json.loads)
_constant_options = functools.lru_cache(1024)(_options)


def _restore(value: Any, tensors: Sequence[Tensor], sizes: Sequence[int]) -> Any:
    if isinstance(value, list):
        return tuple([_restore(each, tensors, sizes) for each in value])
    if not isinstance(value, dict):
        return value
    match next(iter(value.items())):
        case "tensor", index:
            return tensors[index]
        case "number", index:
            return TracedNumber(tensors[index])
        case "size", index:
            return sizes[index]
        case "complex", parts:
            return complex(*parts)
        case "dtype", name:
            return dtypes.BFLOAT16 if name == "bfloat16" else np.dtype(name)
        case "function", name if name in _FUNCTIONS:
            return _FUNCTIONS[name]
    raise RuntimeError(
        f"cannot restore {value}: a traced program that holds a Python function only runs in the "
        "process that traced it"
    )
