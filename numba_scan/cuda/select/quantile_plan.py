"""Plans quantiles on the GPU: select or sort, and then interpolate."""

from collections.abc import Sequence
from typing import Any

from numba_scan.core.array import Array
from numba_scan.core.dtypes import INDEX
from numba_scan.core.problems import Quantiles, Sort
from numba_scan.cuda.arguments import address_of
from numba_scan.cuda.runtime.recorder import Recorder
from numba_scan.cuda.select import interpolate, rank
from numba_scan.cuda.select import tuning as tunings
from numba_scan.cuda.select.fractions import as_argument, float_bits
from numba_scan.cuda.select.interpolate import BATCH, Columns, RaggedPair, Table
from numba_scan.cuda.select.plan import find_rank, rows_of
from numba_scan.cuda.sort.short.segments import Segments
from numba_scan.operations import ragged


def quantiles(plan: Recorder, job: Quantiles) -> None:
    tuning, (rows, length) = tunings.select_tuning(plan.gpu.architecture), job.keys.shape
    searches = [rank.Search(rank=wanted) for wanted in job.lower_ranks]
    searches += [rank.Search(fraction=as_argument(each)) for each in job.fractions]
    most_ranks = tuning.most_ranks if length > tuning.block_length else 1
    selects = len(searches) <= most_ranks and length >= tuning.shortest_selected
    selects &= job.keys.dtype.kind != "c" and not job.offsets  # complex NaNs have many radix keys

    with plan.phase():
        if selects:
            table = _select(plan, tuning, job, searches)
        else:
            keys, indices, offsets = ragged.sorted_rows(plan, job)
            segments = Segments(0, rows, length)
            if offsets:
                segments = Segments(
                    offsets.address, offsets.size - 1, keys.size, offsets.dtype.itemsize
                )
            table = Table(keys.address, address_of(indices), segments.number, length)
            table = table._replace(skips_nan=int(job.skips_nan), segments=segments)
        # Where in the table each quantile's lower key is. The upper one follows it.
        columns = {x: rank.PICKS * n if selects else x for n, x in enumerate(job.lower_ranks)}
        pairs: list[Any] = [
            RaggedPair(search.fraction, rank.PICKS * number)
            for number, search in enumerate(searches[: len(job.fractions)])
        ]
        for pair in job.pairs:
            shift = columns[pair.lower] - pair.lower
            pairs.append(Columns(pair.near + shift, pair.far + shift, float_bits(pair.weight)))
        _interpolate(plan, job, table, pairs)


def _select(
    plan: Recorder, tuning: tunings.SelectTuning, job: Quantiles, searches: Sequence[rank.Search]
) -> Table:
    whole, width = Sort(job.keys, job.method), rank.PICKS * len(searches)
    rows = rows_of(whole)
    spec = rank.RankSpec(whole.orders[0].format, tuning.rank_shape, job.skips_nan)
    picks, indices = (plan.empty(dtype, rows.total, width) for dtype in (job.keys.dtype, INDEX))
    for number, search in enumerate(searches):
        keys, at = (x.sliced(1, rank.PICKS * number, 1).address for x in (picks, indices))
        find_rank(plan, tuning, spec, rows, search._replace(picks=keys, indices=at, width=width))
    return Table(picks.address, indices.address, rows.total, width, are_picks=1)


def _interpolate(plan: Recorder, job: Quantiles, table: Table, pairs: Sequence[Any]) -> None:
    types = job.keys.dtype, job.target.dtype
    spec = interpolate.InterpolateSpec(
        *types, job.formula, bool(job.fractions), plan.gpu.architecture
    )
    for first in range(0, len(pairs), BATCH):
        batch = pairs[first : first + BATCH]
        targets: list[Array | None] = [job.target, job.indices, job.weights]
        addresses = [address_of(x and x.sliced(0, first, len(batch))) for x in targets]
        total, spare = len(batch) * table.rows, [batch[0]] * (BATCH - len(batch))
        blocks = -(-total // interpolate.THREADS)
        plan.launch(interpolate.build, spec, blocks, table, *addresses, total, *batch, *spare)
