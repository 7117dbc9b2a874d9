"""`map`, on arrays with any strides. With no function it is a copy or a fill, with a cast."""

from collections.abc import Callable
from typing import Any, NamedTuple

from numba import cuda, int64

from numba_scan.core import cache
from numba_scan.core.dtypes import POSITIONS, DType
from numba_scan.cuda.arguments import Report, send
from numba_scan.cuda.dialect import dialect
from numba_scan.cuda.indexing import divide
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import advance, load_each, registers, store
from numba_scan.cuda.ptx.words import blend, reinterpret
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.operators import custom
from numba_scan.operators.casts import decoder, encoder, reader, stored_types
from numba_scan.operators.dialect import Compiled

THREADS, ITEMS = 256, 4


class MapSpec(NamedTuple):
    function: Callable[..., Any] | None
    sources: tuple[DType, ...]
    target: DType
    scalars: int  # a bit for each source that is one value, passed as its bits
    axes: int
    architecture: int
    reports: bool = False  # whether it only sends a report where the function is true

    def __repr__(self) -> str:
        """The disk cache knows the function by its name and its source."""
        function = self.function
        name = function and (function.__qualname__, cache.source_digest(function.__module__))
        return f"MapSpec{(name, *self[1:])}"


class Axis(NamedTuple):
    length: int
    target_stride: int
    source_strides: tuple[int, ...]


def _mapper(spec: MapSpec) -> Compiled:
    """Make the function from a stored element of each source to one of the target."""
    language = dialect(spec.architecture)
    if spec.function is None:
        cast = reader(spec.sources[0], spec.target, language)
        return language.chain(device(lambda only: only[0]), cast, encoder(spec.target, language))
    function, as_integer = device(spec.function), device(lambda position: int64(position))
    shown = [
        as_integer
        if x in POSITIONS
        else language.chain(decoder(x, language), custom.shown(x, language))
        for x in spec.sources
    ]
    return language.chain(
        language.each(shown),
        device(lambda values: function(*values)),
        custom.cast_back(spec.target, language),
        encoder(spec.target, language),
    )


def build(spec: MapSpec) -> Kernel:
    Source, result_of = stored_types(spec.sources), _mapper(spec)
    LAST_AXIS, SCALARS, REPORTS = spec.axes - 1, spec.scalars, spec.reports

    @cuda.jit
    def map_elements(
        target: int64, sources: Any, bits: Any, size: int64, axes: Any, report: Report
    ) -> None:
        """`axes` run from the innermost out."""
        first = int64(cuda.blockIdx.x) * (THREADS * ITEMS) + cuda.threadIdx.x
        values, addresses = registers(Source, ITEMS), registers(int64, ITEMS)
        for item in range(ITEMS):
            rest, to, at = min(first + item * THREADS, size - 1), target, sources
            for level in range(LAST_AXIS + 1):
                index = rest
                if level < LAST_AXIS:
                    rest, index = divide(rest, axes[level].length)
                to += index * axes[level].target_stride
                at = advance(at, axes[level].source_strides, index)
            # The compiler drops the loads that `blend` has no use for.
            values[item] = blend(load_each(at, Source), reinterpret(bits, Source), SCALARS)
            addresses[item] = to
        for item in range(ITEMS):
            if REPORTS:
                if result_of(values[item]):
                    send(report)
            elif first + item * THREADS < size:
                store(addresses[item], result_of(values[item]))

    zeros = (0,) * len(spec.sources)
    return Kernel(
        map_elements, (0, zeros, 2 * zeros, 0, (Axis(0, 0, zeros),) * spec.axes, Report()), THREADS
    )
