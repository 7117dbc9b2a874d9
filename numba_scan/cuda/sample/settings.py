"""A row's settings. Each is read in the dtype that it has, so that no launch need cast it."""

from typing import Any, NamedTuple

import numpy as np
from numba import float32, float64, int32, int64

from numba_scan.core.array import HOST, Array
from numba_scan.core.layout import dense
from numba_scan.core.requirement import Requirement
from numba_scan.core.sampling import REQUIREMENTS, Settings
from numba_scan.cuda.arguments import Report, send
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import load
from numba_scan.cuda.ptx.words import reinterpret
from numba_scan.cuda.runtime.recorder import Recorder

_DTYPES = [np.dtype(name) for name in ("float32", "float64", "int32", "int64")]
_FLOAT32, _FLOAT64, _INT32, _INT64, _GIVEN = range(5)
_is_bad_uniform, _is_bad_temperature, _is_bad_top_k, _is_bad_top_p, _is_bad_min_p = (
    device(requirement.is_bad) for requirement in REQUIREMENTS
)


class Setting(NamedTuple):
    kind: int = 0
    address: int = 0  # or the bits of a float64 that is `_GIVEN` for all rows
    stride: int = 0
    report: Report = Report()


def as_argument(plan: Recorder, values: Array, requirement: Requirement) -> Setting:
    if values.device == HOST:  # it has been checked there
        return Setting(_GIVEN, plan.scalars([values], [_DTYPES[_FLOAT64]])[0])
    if values.dtype not in _DTYPES:
        values = plan.duplicate(values, dense(_DTYPES[_FLOAT64], values.shape))
    kind, report = _DTYPES.index(values.dtype), plan.report(requirement.fault)
    return Setting(kind, values.address, values.strides[0], report)


@device
def _read(setting: Setting, row: int64) -> float64:
    kind, address = setting.kind, setting.address + row * setting.stride
    if kind == _GIVEN:
        return reinterpret(setting.address, float64)
    if kind in (_FLOAT32, _INT32):
        word = load(address, int32)
        return float64(word) if kind == _INT32 else float64(reinterpret(word, float32))
    words = load(address, int64)
    return float64(words) if kind == _INT64 else reinterpret(words, float64)


@device
def _reported(setting: Setting, is_bad: bool) -> bool:
    if is_bad and setting.report.address:
        send(setting.report)
    return is_bad


@device
def read_settings(given: Any, row: int64) -> Any:
    """Returns them in float64, and whether any is bad."""
    uniform, temperature = _read(given.uniform, row), _read(given.temperature, row)
    top_k, top_p, min_p = _read(given.top_k, row), _read(given.top_p, row), _read(given.min_p, row)
    is_bad = _reported(given.uniform, _is_bad_uniform(uniform))
    is_bad |= _reported(given.temperature, _is_bad_temperature(temperature))
    is_bad |= _reported(given.top_k, _is_bad_top_k(top_k))
    is_bad |= _reported(given.top_p, _is_bad_top_p(top_p))
    is_bad |= _reported(given.min_p, _is_bad_min_p(min_p))
    return Settings(uniform, temperature, top_k, top_p, min_p), is_bad
