"""Plans a large sort that may finish within blocks. buckets.py and sample.py explain it."""

import functools
import math

from numba_scan.cuda.block.keys import BINS, order_arguments
from numba_scan.cuda.runtime.recorder import Recorder
from numba_scan.cuda.sort.hybrid import buckets, sample
from numba_scan.cuda.sort.hybrid.buckets import Destinations
from numba_scan.cuda.sort.hybrid.sample import FEWEST_KEPT, FEWEST_SAVED, Keys, Limits
from numba_scan.cuda.sort.onesweep import plan as onesweep
from numba_scan.cuda.sort.onesweep.parts import LIST_COUNTS
from numba_scan.cuda.sort.short import plan as short
from numba_scan.cuda.sort.task import Task
from numba_scan.cuda.sort.tuning import SortTuning


def may_pay(tuning: SortTuning, task: Task) -> bool:
    """Whether well-spread keys would save enough passes. The GPU decides for the real ones."""
    (family, size, _), digits = task.order.format, order_arguments(task.order).digits
    if task.rows > 1 or size not in (4, 8) or task.length < tuning.hybrid_from[size == 8]:
        return False
    # With 32 bits, only the least that a block has to do is cheaper than the two passes saved, and
    # floats crowd their top 16 bits too much to save any.
    if size == 4 and (task.value_size or family != "integer"):
        return False
    return digits - _even_buckets(tuning, task)[0] >= FEWEST_SAVED


def sort(plan: Recorder, tuning: SortTuning, task: Task) -> None:
    """`task` has one row, and a target for its keys."""
    passes = onesweep.prepare(plan, tuning, task)
    keys = Keys(task.keys, task.length, order_arguments(task.order), passes.parts.control)
    interval = min(tuning.bucket_interval, short.capacity(tuning, task) // 2)
    draws = _sample(plan, task, keys)
    tiny, large = _fullest_bucket(tuning, task) / BINS, tuning.large_bucket * interval
    repeats = functools.partial(_repeats, draws, task.length)
    limits = Limits(
        tiny=repeats(tiny),
        ties=repeats(tiny * tuning.tied_share),
        large=repeats(large),
        lone=repeats(large * tuning.lone_bucket),
        dense=repeats(large * tuning.dense_bucket),
    )
    rules = passes.rules._replace(limits=limits)
    with plan.phase():
        buffers = onesweep.allocate_buffers(plan, task, passes)
        onesweep.launch(plan, tuning, task, passes._replace(rules=rules), buffers)
    _finish(plan, tuning, task, keys._replace(address=task.key_target), interval)


def _fullest_bucket(tuning: SortTuning, task: Task) -> float:
    """The most keys that a key's bucket may have on average."""
    return tuning.fullest_buckets[task.order.format.size == 8] * short.capacity(tuning, task)


def _even_buckets(tuning: SortTuning, task: Task) -> tuple[int, float]:
    """How many top digits uniformly random keys need, and how many keys a bucket then has."""
    kept, top_bits = FEWEST_KEPT, (task.order.width - 1) % 8 + 1
    keys = task.length / (2**top_bits * BINS ** (kept - 1))
    while keys > _fullest_bucket(tuning, task):
        kept, keys = kept + 1, keys / BINS
    return kept, keys


def _sample(plan: Recorder, task: Task, keys: Keys) -> int:
    """Launch the sample, and return its number of draws.

    With 8 √n draws, about 32 repeat for each key in the mean bucket, whatever n is.
    """
    blocks, levels = -(-8 * math.isqrt(task.length) // sample.THREADS), keys.order.digits
    draws = blocks * sample.THREADS
    slots = 1 << (4 * draws - 1).bit_length()
    with plan.phase():
        arguments = keys, plan.zeroed(4 * levels * slots), slots
        plan.launch(sample.build, task.order.format, levels * blocks, *arguments)
    return draws


def _repeats(draws: int, length: int, bucket: float) -> int:
    """How many draws repeat on average if each bucket has `bucket` keys."""
    buckets_hit = -math.expm1(-draws * bucket / length) * length / bucket
    return round(draws - buckets_hit)


def _usual_segment(tuning: SortTuning, task: Task, interval: int) -> int:
    """A length that nearly all listed segments stay under, so that blocks can be made to measure.

    Integers are often uniformly random. For other keys, only the small buckets can be foreseen.
    """
    if task.order.format.family != "integer":
        return 1 << interval.bit_length()
    bucket = _even_buckets(tuning, task)[1]
    segment = math.ceil(interval / bucket) * bucket
    return int(segment + 5 * math.sqrt(segment))


def _finish(plan: Recorder, tuning: SortTuning, task: Task, keys: Keys, interval: int) -> None:
    """Sort each bucket where it lies: within a block, or if it is too large by more passes."""
    whole = task.again_in_place(task.order)
    low_bits = 8 * (keys.order.digits - FEWEST_KEPT)
    low_digits = task.again_in_place(task.order._replace(width=low_bits))
    sparse_interval = interval // 8  # so short that buckets which are not dense seldom share one
    capacity, intervals = short.capacity(tuning, whole), -(-task.length // sparse_interval)
    passes = onesweep.prepare(plan, tuning, low_digits, capacity + 1)

    with plan.phase():
        counts = passes.parts.control + LIST_COUNTS
        lists = short.allocate_lists(
            plan, whole, counts, 2 * intervals, 1, _usual_segment(tuning, task, interval)
        )
        blocks = min(-(-intervals // buckets.THREADS), 8 * plan.gpu.multiprocessors)
        arguments = keys, interval, sparse_interval, Destinations(capacity, lists, passes.parts)
        plan.launch(buckets.build, task.order.format, blocks, *arguments)
        short.sort_listed(plan, tuning, whole, lists)
    buffers = onesweep.allocate_buffers(plan, low_digits, passes)
    onesweep.launch(plan, tuning, low_digits, passes, buffers)
