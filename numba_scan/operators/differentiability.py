"""Refuses a user's function that we cannot differentiate, and says where it is at fault."""

import functools
import linecache
import re
from pathlib import Path

import numba
import numpy as np

from numba_scan.core import cache, dtypes
from numba_scan.core.reuse import inline_on_cpu
from numba_scan.core.rules import NoDerivativeError
from numba_scan.operators import custom
from numba_scan.operators.casts import stored_types, working_type
from numba_scan.operators.derivative import Step, jacobian_finder
from numba_scan.operators.dialect import Dialect
from numba_scan.operators.snapshot import Snapshot

_LIBRARIES = Path(__file__).parents[1], Path(numba.__file__).parent
# The ways in which Numba's report names an operation.
_CAUSES = (
    r">>> (\w+)\(",
    r"(?:Unknown attribute|Untyped global name) '(\w+)'",
    r"Casting \S+.* to (\w+)",
    r"(\w+) has no signature",
)


@functools.lru_cache(256)
def check(step: Step) -> None:
    """Compile the step for duals. That takes a second or so, and a success is kept on disk."""
    key = repr((cache.source_digest(__name__), numba.__version__, step))
    if cache.read(key) is not None:
        return
    own = [tuple(map(dtypes.accumulated, of)) for of in (step.results, step.arrays)]
    step = step._replace(results=own[0], arrays=own[1])  # so no 16-bit float needs a dialect
    dialect = Dialect(inline_on_cpu, None, None, None)
    element = stored_types((*step.results, *step.arrays, np.dtype(bool)))
    try:
        jacobian_finder(step, dialect).compile((element,))
    except numba.NumbaError as error:
        if step.function:  # a function that does not compile at all gets the usual error
            _compile_plainly(step, step.function, dialect)
        raise NoDerivativeError(_explained(str(error))) from None
    cache.write(key, b"differentiable")


def _compile_plainly(step: Step, function: Snapshot, dialect: Dialect) -> None:
    tuples = len(step.results) > 1 or (step.tuples and not step.transform)
    State = numba.types.Tuple([working_type(dtype) for dtype in step.results])
    with custom.short_errors(function):
        custom.combiner(function, step.results, tuples, dialect).compile((State, State))


def _explained(report: str) -> str:
    """Numba's report starts with the innermost failure, and then lists the calls that led to it."""
    report = re.sub(r"\x1b\[\d*m", "", report)
    causes = [found for pattern in _CAUSES if (found := re.search(pattern, report))]
    cause = min(causes, key=re.Match.start)[1] if causes else "the operation"
    for path, number in re.findall(r'File "(.*)", line (\d+)', report):
        if not any(map(Path(path).resolve().is_relative_to, _LIBRARIES)):
            line = linecache.getline(path, int(number)).strip()
            cause += f" on line {number} of {Path(path).name}" + (f" (`{line}`)" if line else "")
            break
    return (
        f"cannot differentiate {cause}. An operator or a transform that needs a derivative may use "
        "arithmetic, comparisons, and most functions of math, cmath and NumPy on single numbers"
    )
