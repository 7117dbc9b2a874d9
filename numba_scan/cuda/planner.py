"""The GPU back end: which algorithm does each operation of a `Planner`."""

from numba_scan.cuda.counts import plan as counts
from numba_scan.cuda.groups import compaction_plan, reduction_plan
from numba_scan.cuda.lexsort import plan as lexsorts
from numba_scan.cuda.move import copies
from numba_scan.cuda.move import plan as moves
from numba_scan.cuda.runtime.recorder import Recorder
from numba_scan.cuda.sample import plan as sampling
from numba_scan.cuda.scan import adjoint, head_flags
from numba_scan.cuda.scan import plan as scans
from numba_scan.cuda.search import plan as searches
from numba_scan.cuda.select import plan as selections
from numba_scan.cuda.select import quantile_plan
from numba_scan.cuda.sort import plan as sorts


class GpuPlanner(Recorder):
    copy = copies.copy
    map = copies.map_elements
    take = moves.take
    scatter = moves.scatter
    pad = moves.pad
    expand = counts.expand
    require = copies.require
    positions = scans.positions
    head_flags = head_flags.head_flags
    scan = scans.scan
    finish_adjoint = adjoint.finish_adjoint
    compact = compaction_plan.compact
    reduce = reduction_plan.reduce
    histogram = counts.histogram
    sort = sorts.sort
    lexsort = lexsorts.lexsort
    topk = selections.topk
    quantiles = quantile_plan.quantiles
    sample = sampling.sample
    search = searches.search
