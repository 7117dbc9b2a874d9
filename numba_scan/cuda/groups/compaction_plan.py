"""Plans the launches of compactions."""

import numpy as np

from numba_scan.core import dtypes
from numba_scan.core.array import Array
from numba_scan.core.dtypes import DType
from numba_scan.core.problems import Compaction
from numba_scan.cuda.arguments import address_of, addresses_and_strides, vector
from numba_scan.cuda.groups import tuning
from numba_scan.cuda.groups.compaction import CompactionArrays, CompactionSpec
from numba_scan.cuda.runtime.recorder import Recorder
from numba_scan.cuda.scan import tuning as scan_tunings
from numba_scan.cuda.scan.launch import Grid, launch_tiles


def compact(plan: Recorder, job: Compaction) -> None:
    if not job.flags.size:
        plan.fill(job.length)
        return
    architecture = plan.gpu.architecture
    tuned = tuning.groups_tuning(architecture)
    flags, *sources = [readable(plan, array) for array in (job.flags, *job.sources)]
    spec = CompactionSpec(
        as_flags(flags.dtype),
        job.runs,
        job.equal_nan and dtypes.kind(flags.dtype) in "fcmM",
        tuple([_as_bits(source.dtype.itemsize) for source in sources]),
        job.length.dtype,
        flags.size >= 2**31,
        tuned.prefetches and flags.dtype.itemsize > 1,  # a few bytes arrive sooner unasked
        tuning.for_lookback(scan_tunings.scan_tuning(architecture), tuned, tuned.compaction_blocks),
        architecture,
    )
    window = min(spec.tuning.window, tuned.window // (2 if sources and not job.runs else 1))
    arrays = CompactionArrays(
        *addresses_and_strides(sources),
        addresses_and_strides(job.targets)[0],
        vector(flags),
        job.size,
        *map(address_of, (job.length, job.indices, job.counts, job.offsets)),
    )
    tiles = -(-flags.size // (32 * tuned.threads))
    launch_tiles(plan, spec, job.method, arrays, Grid(tiles, window))


def readable(plan: Recorder, array: Array) -> Array:
    if not dtypes.is_supported(dtypes.native(array.dtype)):
        raise TypeError(f"the GPU cannot take arrays of dtype {dtypes.name(array.dtype)}")
    return plan.readable(array)


def _as_bits(size: int) -> DType:
    """One dtype for all elements of a size that are only moved, so that they share a kernel."""
    return np.dtype("c16" if size == 16 else f"u{size}")


def as_flags(dtype: DType) -> DType:
    return _as_bits(dtype.itemsize) if dtype.kind in "iu" else dtype
